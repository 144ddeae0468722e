import BusbarClient
import BusbarDaemon
import BusbarJSON

extension Flag {
    static let csv = Flag("--csv", help: "Print CSV, with a column for each value in the states.")
    fileprivate static let prefix = Flag("--prefix", "TEXT", help: "Only keys that start with this.")
    fileprivate static let condition = Flag(
        "--where", "PATH=VALUE", help: "Only states with this value there. Also !=, <, <=, > and >=.",
        isRepeatable: true)
    fileprivate static let sort = Flag("--sort", "PATH", help: "Sort by this value. --sort=-PATH is descending.")
    fileprivate static let by = Flag("--by", "PATH", help: "Count each value at this path.")
}

extension Subcommand {
    static let list = client(
        "list", "PLUGIN", summary: "Lists a plugin's entities.", flags: [.prefix, .condition, .sort, .limit, .csv]
    ) { input, client, output in
        var query = try input.query()
        if let sort = input[.sort] {
            query["order"] = .string(sort.hasPrefix("-") ? String(sort.dropFirst()) : sort)
            query["descending"] = .bool(sort.hasPrefix("-"))
        }
        let verb = input.has(.condition) || input.has(.sort) ? "find" : "list"
        guard try input.wantsCSV() else {
            return try await client.printPages(
                verb, query, items: "entities", columns: ["key", "version", "state"], input, output
            ) {
                [$0.cell("key"), $0.cell("version"), ($0["state"] ?? .null).description]
            }
        }
        var table = CSV(columns: ["key", "version"])
        try await client.pages(verb, query, items: "entities", limit: try input.number(.limit)) { page in
            for entity in page { table.add([entity["key"], entity["version"]], state: entity["state"]) }
        }
        table.print(to: output)
    }

    static let count = client(
        "count", "PLUGIN", summary: "Counts a plugin's entities.", flags: [.prefix, .condition, .by]
    ) { input, client, output in
        var query = try input.query()
        query["by"] = input[.by].map(JSON.string)
        let result = try await client.bus("count", query)
        guard !output.isJSON else { return output.json([result]) }
        guard let groups = result["groups"]?.array, !groups.isEmpty else { return output.line(result.cell("count")) }
        let rows = groups.map { [$0.cell("count"), ($0["value"] ?? .null).description] }
        output.line(
            output.table(["COUNT", "VALUE"], rows) + "\n" + output.paint("\(result.cell("count")) in all", .dim))
    }
}

extension Input {
    private static let operators = [("!=", "ne"), ("<=", "lte"), (">=", "gte"), ("=", "eq"), ("<", "lt"), (">", "gt")]

    func wantsCSV() throws(Exit) -> Bool {
        guard !has(.csv) || !has(.json) else { throw misuse("--csv and --json exclude each other.") }
        return has(.csv)
    }

    fileprivate func query() throws(Exit) -> JSON {
        var query: JSON = ["plugin": .string(operands[0]), "prefix": .string(self[.prefix] ?? "")]
        for text in all(.condition) {
            let (path, name, value) = try condition(text)
            var conditions = query["where"] ?? [:]
            var tests = conditions[path] ?? [:]
            guard tests[name] == nil else { throw misuse("--where compares \(path.quoted) twice in the same way.") }
            tests[name] = value
            conditions[path] = tests
            query["where"] = conditions
        }
        return query
    }

    private func condition(_ text: String) throws(Exit) -> (path: String, operator: String, value: JSON) {
        let bytes = Bytes(text)
        for start in bytes.indices.dropFirst() {
            guard let (sign, name) = Self.operators.first(where: { bytes.slice(from: start).hasPrefix(Bytes($0.0)) })
            else { continue }
            var (path, value) = (bytes.slice(0..<start).string[...], bytes.slice(from: start + sign.count).string[...])
            guard !["=", "<", ">"].contains(value.prefix(1)) else {
                throw misuse(
                    "--where \(text.quoted) has no such operator. A value that starts with =, < or > needs JSON's quotes."
                )
            }
            // Spaces count as part of a value, unless they stand on both sides of the operator.
            if path.hasSuffix(" ") { value = value.drop { $0 == " " } }
            while path.hasSuffix(" ") { path.removeLast() }
            return (String(path), name, (try? JSON(parsing: String(value))) ?? .string(String(value)))
        }
        throw misuse("--where \(text.quoted) must be a path, one of = != < <= > >=, and a value.")
    }
}
