import BusbarClient
import BusbarDaemon

extension Flag {
    fileprivate static let at = Flag("--at", "TIME", help: "When to run it, in RFC 3339.")
    fileprivate static let delay = Flag("--after", "DURATION", help: "How long from now to run it.")
    fileprivate static let every = Flag("--every", "DURATION", help: "Run it again at this interval.")
}

extension Subcommand {
    static let timers = client("timers", summary: "Lists the timers and schedules, soonest first.", flags: [.limit]) {
        input, client, output in
        try await client.printPages(
            "timers", items: "timers", columns: ["due", "command", "key", "name", "every_ms", "id"], input, output)
    }

    static let parked = client("parked", summary: "Lists the follow-ups that wait for an operator.", flags: [.limit]) {
        input, client, output in
        try await client.printPages(
            "parked", items: "parked", columns: ["id", "command", "key", "attempts", "error"], input, output
        ) {
            ["id", "command", "key", "attempts"].map($0.cell) + [
                $0["detail"]?.string ?? $0["error"]?.cell("message") ?? ""
            ]
        }
    }

    static let schedule = client(
        "schedule", "NAME COMMAND KEY [JSON | NAME=VALUE...]",
        summary: "Has a command run later, once or again and again.", flags: [.at, .delay, .every]
    ) { input, client, output in
        let every = try input.duration(.every)
        let delay = try input.duration(.delay) ?? (input.has(.at) ? nil : every)
        guard input.has(.at) == (delay == nil) else { throw input.misuse("Say when, with either --at or --after.") }
        var data: JSON = ["data": JSON(try input.data(from: input.operands.dropFirst(3)))]
        for (name, operand) in zip(["name", "command", "key"], input.operands) { data[name] = .string(operand) }
        data["at"] = input[.at].map(JSON.string)
        data["after_ms"] = delay.map { JSON($0.milliseconds) }
        data["every_ms"] = every.map { JSON($0.milliseconds) }
        let result = try await client.bus("schedule", data)
        if output.isJSON { output.json([result]) } else { output.line("Due at \(result.cell("due")).") }
    }

    static let unschedule = simple(
        "unschedule", "NAME", as: "name", summary: "Removes a schedule.", flags: [.owner], done: "Removed.")
    static let retry = simple(
        "retry", "ID", as: "id", summary: "Gives a parked follow-up a fresh start.", done: "It will run again.")
    static let discard = simple(
        "discard", "ID", as: "id", summary: "Drops a parked follow-up for good.", done: "Discarded.")
    static let forget = simple(
        "forget", "CONSUMER", as: "consumer", summary: "Forgets a consumer, and frees its backlog.", flags: [.owner],
        done: "Forgotten.")

    static let reload = client("reload", summary: "Has the daemon read its configuration again.") { _, client, output in
        let result = try await client.bus("reload")
        guard !output.isJSON else { return output.json([result]) }
        output.line("Reloaded.")
        let stale = (result["needs_restart"]?.array ?? []).compactMap(\.string)
        if !stale.isEmpty {
            output.line(output.paint("These change only at a restart: \(stale.joined(separator: ", ")).", .yellow))
        }
    }

    /// A bus command of one argument and no result.
    private static func simple(
        _ verb: String, _ operand: String, as argument: String, summary: String, flags: [Flag] = [], done: String
    ) -> Subcommand {
        client(verb, operand, summary: summary, flags: flags) { input, client, output in
            var data: JSON = [argument: .string(input.operands[0])]
            data["client"] = input[.owner].map(JSON.string)
            let result = try await client.bus(verb, data)
            if output.isJSON { output.json([result]) } else { output.line(done) }
        }
    }
}
