import BusbarClient
import BusbarJSON

extension Flag {
    static let limit = Flag("--limit", "COUNT", help: "Print at most this many.")
    fileprivate static let at = Flag("--at", "TIME", help: "As it was at this time, or so long ago, such as 2h.")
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
            if output.isJSON {
                output.json(page)
            } else {
                rows += page.map(row ?? { item in columns.map { $0 == "due" ? item.localTime($0) : item.cell($0) } })
            }
        }
        if !output.isJSON, try input.number(.limit) != 0 {
            output.line(rows.isEmpty ? "There are none." : output.table(columns.map { $0.uppercased() }, rows))
        }
    }
}

extension Input {
    var entity: JSON { ["plugin": .string(operands[0]), "key": .string(operands[1])] }
    fileprivate var id: JSON { ["id": .string(operands[0]), "client": self[.owner].map(JSON.string) ?? .null] }
}

extension Subcommand {
    static let get = client("get", "PLUGIN KEY", summary: "Prints an entity's state.", flags: [.raw, .at]) {
        input, client, output in
        var query = input.entity
        if input.has(.raw) { query["raw"] = true }
        query["at"] = try input.time(.at).map { .string($0.description) }
        let result = try await client.bus("get", query)
        guard !output.isJSON else { return output.json([result]) }
        guard result["version"] != 0 else {
            return output.line("There \(input.has(.at) ? "was" : "is") no such entity.")
        }
        let form = result["state_version"].map { ", state_version \($0)" } ?? ""
        output.line(
            output.paint("version \(result.cell("version"))\(form)", .dim) + "\n"
                + output.indented(result["state"] ?? .null))
        if let view = result["view"] { output.line(output.paint("view", .dim) + "\n" + output.indented(view)) }
    }

    static let status = client("status", "ID", summary: "Tells what became of a command.", flags: [.owner]) {
        input, client, output in
        let result = try await client.bus("status", input.id)
        guard !output.isJSON else { return output.json([result]) }
        output.line(result["parked"] == true ? output.paint("parked", .red) : result.cell("status"))
        guard let reply = result["reply"] else { return }
        output.line(
            reply["error"].map { output.paint("refused (\($0.cell("reason"))): \($0.cell("message"))", .red) }
                ?? output.reply(reply))
    }

    static let trace = client(
        "trace", "ID", summary: "Draws the flow that a command belongs to, and those that its timers began.",
        flags: [.owner]
    ) { input, client, output in
        let result = try await client.bus("trace", input.id)
        guard !output.isJSON else { return output.json([result]) }
        var flows: [String: JSON] = [:]
        var unread = result.firedTimers[...]
        while flows.count < (result["stuck"] == true ? 100 : 20), let id = unread.popFirst() {
            do { flows[id] = try await client.bus("trace", ["id": .string(id)]) } catch let error as BusError
                where error.code == .notFound
            {
                continue
            }
            unread += flows[id]?.firedTimers ?? []
        }
        output.line(output.tree(result, timersFlows: flows))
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
