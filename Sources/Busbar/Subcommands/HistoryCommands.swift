import BusbarClient
import BusbarJSON

extension Flag {
    fileprivate static let all = Flag("--all", help: "Refusals too, and commands that changed nothing.")
    fileprivate static let since = Flag("--since", "TIME", help: "From this time on, or from so long ago, such as 2h.")
    fileprivate static let until = Flag("--until", "TIME", help: "Up to this time, or up to so long ago.")
    fileprivate static let after = Flag("--after", "SEQ", help: "Start after this change, rather than at the head.")
    fileprivate static let consumer = Flag(
        "--consumer", "NAME", help: "Start where this consumer left off, and have the daemon remember its place.")
    fileprivate static let sparse = Flag("--sparse", help: "Start with the oldest change that retention has left.")
    fileprivate static let untilHead = Flag("--until-head", help: "End at the change that is the latest now.")
}

extension Subcommand {
    static let history = client(
        "history", "PLUGIN KEY", summary: "Prints an entity's changes, newest first.",
        flags: [.all, .since, .until, .limit, .csv]
    ) { input, client, output in
        var query = input.entity
        query["all"] = .bool(input.has(.all))
        query["since"] = try input.time(.since).map { .string($0.description) }
        query["until"] = try input.time(.until).map { .string($0.description) }
        var table = try input.wantsCSV() ? CSV(columns: HistoryPrinter.columns) : nil
        var printer = HistoryPrinter(output: output)
        try await client.pages(
            "history", query, items: input.has(.all) ? "entries" : "changes", cursor: "before",
            limit: try input.number(.limit)
        ) { page in
            guard table != nil || !output.isJSON else { return output.json(page) }
            for entry in page {
                if table == nil {
                    printer.add(entry)
                } else {
                    table?.add(HistoryPrinter.cells(entry), state: entry["state"])
                }
            }
        }
        if let table { return table.print(to: output) }
        guard !output.isJSON, !printer.finish() else { return }
        let when = input.has(.since) || input.has(.until) ? " from that time" : ""
        output.line(
            input.has(.all)
                ? "Nothing of this entity is retained\(when)."
                : "No change of this entity is retained\(when). --all shows its refusals too.")
    }

    static let watch = client(
        "watch", "[TOPIC...]", summary: "Follows the changes whose topic starts so, without loss.",
        flags: [.after, .since, .consumer, .sparse, .untilHead]
    ) { input, client, output in
        let (after, since, consumer) = (try input.number(.after), try input.time(.since), input[.consumer])
        guard !input.has(.sparse) || since == nil && after == nil && consumer == nil else {
            throw input.misuse("--sparse cannot stand beside --after, --since or --consumer.")
        }
        guard since == nil || after == nil && consumer == nil else {
            throw input.misuse("--since cannot stand beside --after or --consumer.")
        }
        guard !input.has(.untilHead) || [Flag.after, .since, .consumer, .sparse].contains(where: input.has) else {
            throw input.misuse("--until-head needs a start: --after 0, --since, --consumer or --sparse.")
        }
        let topics = input.operands.isEmpty ? [""] : input.operands
        output.endWithReader()
        // Following waits out any outage, so a daemon that is not there at all must be noticed first.
        var probe: JSON = ["limit": 1, "topic": .array(topics.map(JSON.string))]
        probe["after"] = after.map { JSON($0) }
        probe["consumer"] = consumer.map(JSON.string)
        let first = try await client.bus("changes", probe)
        try await client.warnOfUnknownPlugins(in: topics, output)
        let start =
            consumer.map(Changes.Start.consumer) ?? since.map { .since($0.date) }
            ?? (input.has(.sparse) ? .oldest : nil)
            ?? .after(after ?? first["head"]?.int ?? 0, store: first["store"]?.string, term: first["term"]?.string)
        for try await change in client.follow(topics: topics, from: start, untilHead: input.has(.untilHead)) {
            if output.isJSON { output.json([change.json]) } else { output.line(output.change(change.json)) }
            if consumer != nil, change.endsPage { await output.awaitDelivery() }
        }
    }
}

extension BusClient {
    func warnOfUnknownPlugins(in topics: [String], _ output: Output) async throws {
        let plugins = try await (bus("describe")["plugins"]?.array ?? []).map { $0.cell("name") }
        for topic in topics where !plugins.contains(where: { $0.hasPrefix(topic) || topic.hasPrefix($0 + "/") }) {
            let name = String(topic.prefix { $0 != "/" })
            output.note("warning: There is no plugin \(name.quoted).\(name.suggestion(among: plugins))")
        }
    }
}

/// Prints a history for people. A change is shown against the one before it, which comes later.
private struct HistoryPrinter {
    let output: Output
    /// The last change, and the other entries since.
    private var held: [JSON] = []
    private var hasPrinted = false

    static let columns = ["time", "seq", "command", "id", "outcome", "reason", "message", "data", "notices"]

    init(output: Output) {
        self.output = output
    }

    static func cells(_ entry: JSON) -> [JSON?] {
        ["time", "seq", "command", "id"].map { entry[$0] } + [
            entry["erased"] == true ? "erased" : entry["outcome"] ?? (entry["state"] == .null ? "deleted" : "changed"),
            entry["error"]?["reason"], entry["error"]?["message"], entry["data"],
            entry["notices"] == [] ? nil : entry["notices"],
        ]
    }

    mutating func add(_ entry: JSON) {
        if entry["seq"] != nil || held.first?["seq"] == nil { flush(before: entry) }
        held.append(entry)
    }

    /// Returns whether there was anything.
    mutating func finish() -> Bool {
        flush(before: nil)
        return hasPrinted
    }

    private mutating func flush(before older: JSON?) {
        for entry in exchange(&held, with: []) {
            let previous = entry["prev"] == 0 ? .null : entry["prev"] == older?["seq"] ? older?["state"] : nil
            output.line(entry["seq"] == nil ? output.outcome(entry) : output.difference(entry, previous: previous))
            hasPrinted = true
        }
    }
}
