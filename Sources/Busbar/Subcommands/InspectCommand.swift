import BusbarClient
import BusbarJSON

extension Subcommand {
    static let inspect = client(
        "inspect", "PLUGIN KEY", summary: "Shows an entity's state, what waits or is parked, and what has failed."
    ) { input, client, output in
        let result = try await client.bus("inspect", input.entity)
        guard !output.isJSON else { return output.json([result]) }
        var query = input.entity
        query["all"] = true
        query["limit"] = 5
        let latest = try await client.bus("history", query)["entries"]?.array ?? []
        output.line(Inspection(result: result, latest: latest, input: input, output: output).text)
    }
}

/// An entity's story on one screen, with the worst first.
private struct Inspection {
    let result: JSON
    let latest: [JSON]
    let input: Input
    let output: Output

    private static let rowsShown = 10

    var text: String {
        let name = output.paint("\(input.operands[0])/\(input.operands[1])", .bold)
        let waiting =
            result["waiting"] == 0
            ? "" : "  " + output.paint("commands waiting or running: \(result.cell("waiting"))", .yellow)
        let state =
            result["version"] == 0
            ? "\(name) does not exist.\(waiting)"
            : "\(name)  \(output.paint("version \(result.cell("version"))", .dim))\(waiting)\n\(output.indented(result["state"] ?? .null))"
        let parked = result["parked"]?.array ?? []
        let sections = [
            section("Parked", .red, parked, ["ID", "COMMAND", "KEY", "FROM", "HOLDING", "ERROR"]) {
                [$0.cell("id")] + Self.route($0) + [$0.cell("holding"), $0.cause]
            }.map {
                $0 + "\n"
                    + output.paint("Mend the cause and run \(input.application.name) retry ID, or discard ID.", .dim)
            },
            section("Pending", .yellow, result["pending"]?.array, ["ID", "COMMAND", "KEY", "FROM", "WAITS FOR"]) {
                [$0.cell("id")] + Self.route($0) + [$0.wait ?? ""]
            },
            section("Timers", .bold, result["timers"]?.array, ["DUE", "COMMAND", "KEY", "FROM", "NAME", "WAITS FOR"]) {
                [$0.localTime("due")] + Self.route($0) + [$0.cell("name"), $0.wait ?? ""]
            },
            section("Failures", .red, result["failures"]?.array, ["TIME", "COMMAND", "CODE", "ERROR"]) {
                [$0.localTime("time"), $0.cell("command"), $0["error"]?.cell("code") ?? "", $0.cause]
            },
            section("Latest commands", .bold, latest, ["TIME", "COMMAND", "OUTCOME"]) { entry in
                let refusal = entry["error"].map { "refused (\($0.cell("reason"))): \($0.cell("message"))" }
                return [
                    entry.localTime("time"), entry.cell("command"),
                    refusal ?? entry["seq"].map { "seq \($0)" } ?? "unchanged",
                ]
            },
        ]
        return ([state] + sections.compactMap(\.self)).joined(separator: "\n\n")
    }

    private func section(
        _ title: String, _ style: Output.Style, _ items: [JSON]?, _ header: [String], row: (JSON) -> [String]
    ) -> String? {
        guard let items, !items.isEmpty else { return nil }
        let more = items.count > Self.rowsShown ? "\n" + output.paint("There are more, which --json shows.", .dim) : ""
        return output.paint(title, style) + "\n" + output.table(header, items.prefix(Self.rowsShown).map(row)) + more
    }

    private static func route(_ item: JSON) -> [String] {
        [
            item.cell("command"), item.cell("key"),
            item["from"].map { "\($0.cell("plugin"))/\($0.cell("key"))" } ?? item["group"].map { _ in
                "seq \(item.cell("seq")) in the group \(item.cell("group"))"
            } ?? "a schedule",
        ]
    }
}
