import BusbarClient
import BusbarDaemon
import BusbarProtocol

extension Flag {
    fileprivate static let at = Flag("--at", "TIME", help: "When to run it, in RFC 3339.")
    fileprivate static let delay = Flag("--after", "DURATION", help: "How long from now to run it.")
    fileprivate static let every = Flag("--every", "DURATION", help: "Run it again at this interval.")
    fileprivate static let cron = Flag(
        "--cron", "EXPRESSION", help: #"Run it at these times, such as "30 6 * * mon-fri"."#)
    fileprivate static let zone = Flag(
        "--zone", "NAME", help: "The time zone of --cron, such as Europe/Berlin. Default: UTC.")
    fileprivate static let group = Flag("--group", help: "NAME is a consumer group.")
    fileprivate static let link = Flag("--link", help: "NAME is a link, which then copies whichever bus it reaches.")
    fileprivate static let all = Flag("--all", help: "Retry all that is parked.")
    fileprivate static let command = Flag(
        "--command", "NAME", help: "With --all, only the follow-ups with this command.")
}

extension Subcommand {
    static let timers = client("timers", summary: "Lists the timers and schedules, soonest first.", flags: [.limit]) {
        input, client, output in
        try await client.printPages(
            "timers", items: "timers", columns: ["due", "command", "key", "name", "repeats", "id"], input, output
        ) { timer in
            let firings = timer.firings(in: timer.cell("zone"))
            let cron = timer["cron"].map { _ in
                "\(timer.cell("cron")) in \(timer.cell("zone")), then \(firings.dropFirst().first ?? "never")"
            }
            let interval = timer["every_ms"]?.int.map { "every \(Quantity.text(.milliseconds($0)))" }
            return [firings.first ?? timer.localTime("due")] + ["command", "key", "name"].map(timer.cell) + [
                cron ?? interval ?? "", timer.cell("id"),
            ]
        }
    }

    static let pending = client(
        "pending", summary: "Lists the unfinished follow-ups, and what each waits for.", flags: [.limit]
    ) {
        input, client, output in
        try await client.printPages(
            "pending", items: "pending", columns: ["id", "command", "key", "attempts", "waits_for", "behind"], input,
            output)
    }

    static let parked = client(
        "parked", summary: "Lists the follow-ups, and the groups' changes, that wait for an operator.", flags: [.limit]
    ) {
        input, client, output in
        try await client.printPages(
            "parked", items: "parked", columns: ["id", "command", "key", "attempts", "holding", "error"], input, output
        ) {
            let change = $0["group"] == nil ? "" : "seq \($0.cell("seq")) in the group \($0.cell("group")): "
            return ["id", "command", "key", "attempts", "holding"].map($0.cell) + [change + $0.cause]
        }
    }

    static let schedule = client(
        "schedule", "NAME COMMAND KEY [JSON | NAME=VALUE...]",
        summary: "Has a command run later, once or again and again.", flags: [.at, .delay, .every, .cron, .zone]
    ) { input, client, output in
        let every = try input.duration(.every)
        let delay = try input.duration(.delay) ?? (input.has(.at) ? nil : every)
        guard !input.has(.cron) || every == nil && delay == nil else {
            throw input.misuse("--cron cannot stand beside --after or --every.")
        }
        guard input.has(.cron) || !input.has(.zone) else { throw input.misuse("--zone needs --cron.") }
        guard input.has(.cron) || input.has(.at) == (delay == nil) else {
            throw input.misuse("Say when, with either --at or --after, or with --cron.")
        }
        var data: JSON = ["data": JSON(try input.data(from: input.operands.dropFirst(3)))]
        for (name, operand) in zip(["name", "command", "key"], input.operands) { data[name] = .string(operand) }
        data["at"] = input[.at].map(JSON.string)
        data["after_ms"] = delay.map { JSON($0.milliseconds) }
        data["every_ms"] = every.map { JSON($0.milliseconds) }
        data["cron"] = input[.cron].map(JSON.string)
        data["zone"] = input[.zone].map(JSON.string)
        let result = try await client.bus("schedule", data)
        if output.isJSON {
            output.json([result])
        } else if input.has(.cron) {
            let zone = input[.zone] ?? "UTC"
            output.line(
                (["The next firings, in \(output.paint(zone)):"] + result.firings(in: zone)).joined(separator: "\n  "))
        } else {
            output.line("Due at \(result.localTime("due")).")
        }
        if let warning = result["warning"]?.string { output.note("warning: \(warning)") }
    }

    static let unschedule = simple(
        "unschedule", "NAME", as: "name", summary: "Removes a schedule.", flags: [.owner], done: "Removed.")

    static let retry = client(
        "retry", "[ID]", summary: "Gives a parked follow-up a fresh start.", flags: [.all, .command]
    ) { input, client, output in
        guard input.has(.all) == input.operands.isEmpty, input.has(.all) || !input.has(.command) else {
            throw input.misuse("Give either an ID, or --all with or without --command.")
        }
        if let id = input.operands.first {
            let result = try await client.bus("retry", ["id": .string(id)])
            return output.isJSON ? output.json([result]) : output.line("It will run again.")
        }
        let command = try input.value(.command, CommandName.expectation) { CommandName(Bytes($0))?.description }
        let count = try await client.retryAll(command: command)
        if output.isJSON { output.json([["retried": JSON(count)]]) } else { output.line("\(count) will run again.") }
    }

    static let discard = simple(
        "discard", "ID", as: "id", summary: "Drops a follow-up or timer for good, and tells its sender.",
        done: "Discarded.")

    static let forget = client(
        "forget", "NAME", summary: "Forgets a consumer or a group, and frees its backlog; or a link's home.",
        flags: [.owner, .group, .link]
    ) { input, client, output in
        var data: JSON = [
            input.has(.link) ? "link" : input.has(.group) ? "group" : "consumer": .string(input.operands[0])
        ]
        data["client"] = input[.owner].map(JSON.string)
        let result = try await client.bus("forget", data)
        if output.isJSON { output.json([result]) } else { output.line("Forgotten.") }
    }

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

extension BusClient {
    /// Retries what is parked now, and not what is parked again meanwhile. Returns how many that were.
    fileprivate func retryAll(command: String?) async throws -> Int {
        var ids: [JSON] = []
        try await pages("parked", [:], items: "parked", limit: nil) { page in
            ids += page.filter { command == nil || $0["command"]?.string == command }.compactMap { $0["id"] }
        }
        var count = 0
        for start in stride(from: 0, to: ids.count, by: 500) {
            let calls = ids[start...].prefix(500).map {
                submit((["command": "bus.retry", "data": ["id": $0]] as JSON).raw)
            }
            for call in calls {
                do {
                    _ = try await call.reply
                    count += 1
                } catch let error as BusError where error.code == .notFound {
                    continue
                }
            }
        }
        return count
    }
}
