import BusbarClient

extension Flag {
    static let limit = Flag("--limit", "COUNT", help: "Print at most this many.")
    fileprivate static let prefix = Flag("--prefix", "TEXT", help: "Only keys that start with this.")
    fileprivate static let after = Flag("--after", "SEQ", help: "Start after this change, rather than at the head.")
    fileprivate static let consumer = Flag(
        "--consumer", "NAME", help: "Start where this consumer left off, and have the daemon remember its place.")
    static let owner = Flag("--client", "NAME", help: "The client whose it is. For admins.")
    fileprivate static let raw = Flag(
        "--raw", help: "The whole state, with what its view hides. It needs the right to repair.")
    fileprivate static let graph = Flag("--graph", help: "Print the routes as a Mermaid flowchart.")
}

extension BusClient {
    /// Passes on each page of a bus command's `items`, up to `limit` items in all.
    func pages(
        _ verb: String, _ data: JSON, items: String, cursor: String = "after", limit: Int?, _ body: ([JSON]) -> Void
    ) async throws {
        var (query, left) = (data, limit ?? .max)
        while left > 0, query[cursor] != .null {
            query["limit"] = JSON(min(left, 1000))
            let page = try await bus(verb, query)
            body(page[items]?.array ?? [])
            left -= page[items]?.array?.count ?? 0
            query[cursor] = page["next"] ?? .null
        }
    }

    /// Prints each item as JSON, or all of them as a table of `columns`.
    func printPages(
        _ verb: String, _ data: JSON = [:], items: String, columns: [String], _ input: Input, _ output: Output,
        row: ((JSON) -> [String])? = nil
    ) async throws {
        var rows: [[String]] = []
        try await pages(verb, data, items: items, limit: try input.number(.limit)) { page in
            if output.isJSON { output.json(page) } else { rows += page.map(row ?? { columns.map($0.cell) }) }
        }
        if !output.isJSON {
            output.line(rows.isEmpty ? "There are none." : output.table(columns.map { $0.uppercased() }, rows))
        }
    }
}

extension Input {
    var entity: JSON { ["plugin": .string(operands[0]), "key": .string(operands[1])] }
    fileprivate var id: JSON { ["id": .string(operands[0]), "client": self[.owner].map(JSON.string) ?? .null] }
}

extension Subcommand {
    static let get = client("get", "PLUGIN KEY", summary: "Prints an entity's state.", flags: [.raw]) {
        input, client, output in
        var query = input.entity
        if input.has(.raw) { query["raw"] = true }
        let result = try await client.bus("get", query)
        guard !output.isJSON else { return output.json([result]) }
        guard result["version"] != 0 else { return output.line("There is no such entity.") }
        let form = result["state_version"].map { ", state_version \($0)" } ?? ""
        output.line(
            output.paint("version \(result.cell("version"))\(form)", .dim) + "\n"
                + output.indented(result["state"] ?? .null))
        if let view = result["view"] { output.line(output.paint("view", .dim) + "\n" + output.indented(view)) }
    }

    static let list = client("list", "PLUGIN", summary: "Lists a plugin's entities.", flags: [.prefix, .limit]) {
        input, client, output in
        let data: JSON = ["plugin": .string(input.operands[0]), "prefix": .string(input[.prefix] ?? "")]
        try await client.printPages(
            "list", data, items: "entities", columns: ["key", "version", "state"], input, output
        ) {
            [$0.cell("key"), $0.cell("version"), ($0["state"] ?? .null).description]
        }
    }

    static let history = client(
        "history", "PLUGIN KEY", summary: "Prints an entity's changes, newest first.", flags: [.limit]
    ) { input, client, output in
        // A change is shown against the one before it, which comes after it.
        var newer: JSON?
        try await client.pages(
            "history", input.entity, items: "changes", cursor: "before", limit: try input.number(.limit)
        ) { page in
            guard !output.isJSON else { return output.json(page) }
            for change in page {
                if let newer { output.line(output.difference(newer, previous: change["state"])) }
                newer = change
            }
        }
        guard !output.isJSON else { return }
        output.line(
            newer.map { output.difference($0, previous: $0["prev"] == 0 ? .null : nil) }
                ?? "No change of this entity is retained.")
    }

    static let watch = client(
        "watch", "[TOPIC]", summary: "Follows the changes whose topic starts so, without loss.",
        flags: [.after, .consumer]
    ) { input, client, output in
        let after = try input.number(.after)
        let consumer = input[.consumer]
        output.endWithReader()
        // Following waits out any outage, so a daemon that is not there at all must be noticed first.
        let first = try await client.bus(
            "changes",
            ["limit": 1, "after": after.map { JSON($0) } ?? .null, "consumer": consumer.map(JSON.string) ?? .null])
        let start =
            consumer.map(Changes.Start.consumer)
            ?? .after(after ?? first["head"]?.int ?? 0, store: first["store"]?.string, term: first["term"]?.string)
        for try await change in client.follow(input.operands.first ?? "", from: start) {
            if output.isJSON { output.json([change.json]) } else { output.line(output.change(change.json)) }
            if consumer != nil, change.endsPage { try await output.awaitDelivery() }
        }
    }

    static let status = client("status", "ID", summary: "Tells what became of a command.", flags: [.owner]) {
        input, client, output in
        let result = try await client.bus("status", input.id)
        guard !output.isJSON else { return output.json([result]) }
        output.line(result.cell("status"))
        guard let reply = result["reply"] else { return }
        output.line(
            reply["error"].map { output.paint("refused (\($0.cell("reason"))): \($0.cell("message"))", .red) }
                ?? output.reply(reply))
    }

    static let trace = client("trace", "ID", summary: "Draws the flow that a command belongs to.", flags: [.owner]) {
        input, client, output in
        let result = try await client.bus("trace", input.id)
        if output.isJSON { output.json([result]) } else { output.line(output.tree(result)) }
    }

    static let describe = client(
        "describe", summary: "Lists the plugins, their commands and the routes.", flags: [.graph]
    ) { input, client, output in
        let result = try await client.bus("describe")
        let (plugins, routes) = (result["plugins"]?.array ?? [], result["routes"]?.array ?? [])
        if input.has(.graph) {
            // Nodes go by number, since a plugin may be named like one of Mermaid's own words.
            let names = plugins.map { $0.cell("name") } + routes.map { $0.cell("to") }
            let node = { (name: String) in "p\(names.firstIndex(of: name) ?? 0)[\"\(name.printable)\"]" }
            let edges = routes.map {
                let arrow = $0["on"] == "refusal" ? "-. refusal .->" : "-->"
                return "    \(node($0.cell("from"))) \(arrow) \(node($0.cell("to")))"
            }
            return output.line((["flowchart LR"] + edges).joined(separator: "\n"))
        }
        guard !output.isJSON else { return output.json([result]) }
        let rows = plugins.flatMap { plugin in
            let commands = (plugin["commands"]?.array ?? []).map { command in
                let required = command["schema"]?["required"]?.array ?? []
                let arguments = (command["schema"]?["properties"]?.members ?? []).map {
                    $0.name + (required.contains(.string($0.name)) ? "" : "?")
                }
                return [
                    "\(plugin.cell("name")).\(command.cell("name"))", arguments.joined(separator: ", "),
                    command.cell("summary"),
                ]
            }
            return commands.isEmpty && plugin["served_by"] == "workers"
                ? [["\(plugin.cell("name")).*", "", "Served by workers."]] : commands
        }
        output.line(output.table(["COMMAND", "ARGUMENTS", "SUMMARY"], rows))
        if !routes.isEmpty {
            output.line("\n" + output.table(["FROM", "TO", "ON"], routes.map { ["from", "to", "on"].map($0.cell) }))
        }
    }
}
