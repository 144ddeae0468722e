import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// Sends each `bus.*` command to its code, and has the short ones.
extension Engine {
    func perform(_ command: BusCommand, for job: Job) throws {
        if command.storesItsOutcome, try answerIfRepeated(job) { return }
        let arguments = try Arguments(job.request.data, known: command.arguments)
        if let expires = job.request.expires, expires < time { throw Fault.expired(expires) }
        func answerAtOnce(_ result: JSON) {
            outbox.answerAtOnce(job) { $0.appendReply(id: job.request.id) { $0.append(value: result) } }
        }
        switch command {
        case .ping:
            answerAtOnce(
                .ping(
                    store: ledger.identity.store, head: ledger.journal.synced.seq, role: "leader",
                    idsSince: ledger.idsSince))
        case .reload: answerAtOnce(try bus.environment.reload())
        case .describe: outbox.answer(job, result: try bus.describe(announced: catalog).raw.text)
        case .stats: outbox.answer(job, result: stats.raw.text)
        case .get: outbox.answer(job, result: try get(arguments, for: job.client))
        case .list: outbox.answer(job, result: try list(arguments, for: job.client))
        case .history: outbox.answer(job, result: try history(arguments, for: job.client))
        case .status: outbox.answer(job, result: try status(arguments, for: job.client))
        case .trace: outbox.answer(job, result: try trace(arguments, for: job.client))
        case .timers: outbox.answer(job, result: try page(of: .followUps, arguments))
        case .parked: outbox.answer(job, result: try page(of: .parked, arguments))
        case .changes: try changes(arguments, for: job)
        case .forget: try forget(arguments, for: job)
        case .work: try work(arguments, for: job)
        case .schedule, .unschedule, .retry, .discard: try operate(command, arguments, for: job)
        }
    }

    var stats: JSON {
        var stats = bus.stats
        let head = ledger.journal.synced.seq
        let places = consumers.places.sorted { $0.key < $1.key }
        stats["role"] = "leader"
        stats["pending"] = JSON(followUps.pending)
        stats["timers"] = JSON(followUps.timers.count)
        stats["parked"] = JSON(followUps.parked)
        stats["consumers"] = .object(JSON.Object(places.map { ($0.key.string, JSON($0.value)) }))
        stats["consumer_lag"] = .object(JSON.Object(places.map { ($0.key.string, JSON(max(head - $0.value, 0))) }))
        stats["workers"] = desk.stats
        stats["store"] = .string(ledger.identity.store.string)
        stats["head"] = JSON(head)
        stats["oldest"] = JSON(ledger.journal.pruned.seq + 1)
        stats["journal_bytes"] = JSON(ledger.journal.size)
        stats["disk_full"] = .bool(phase == .full)
        return stats
    }

    // MARK: The feed

    private func changes(_ arguments: Arguments, for job: Job) throws {
        let consumer = try arguments.string("consumer", .label)
        let (topic, limit, wait) = (
            try arguments.string("topic") ?? Bytes(), try arguments.limit(), try arguments.wait()
        )
        let after =
            try arguments.integer("after") ?? consumer.flatMap { consumers.places[$0] } ?? ledger.journal.pruned.seq
        if let store = try arguments.string("store"), store != ledger.identity.store {
            throw Fault.otherStore("This is the store \(ledger.identity.store), with another history.")
        }
        guard after <= ledger.journal.synced.seq else {
            throw Fault.otherStore("The head is \(ledger.journal.synced.seq), so seq \(after) is from another history.")
        }
        try feed.requireRetained(after: after)
        if let consumer, consumers.places[consumer] != after {
            guard job.client.readsAnything else {
                throw job.client.forbidden("move a consumer, since it may read nothing")
            }
            try requireWritable()
            try consumers.move(consumer, to: after, at: time)
        }
        feed.read(Feed.Poll(job: job, after: after, topic: topic, limit: limit, isHeld: consumer != nil), wait: wait)
    }

    private func forget(_ arguments: Arguments, for job: Job) throws {
        let consumer = try arguments.requiredString("consumer", .label)
        guard job.client.readsAnything || job.client.isAdmin else { throw job.client.forbidden("forget a consumer") }
        try requireWritable()
        try consumers.forget(consumer, at: time)
        outbox.answer(job, result: "{}")
    }

    // MARK: Workers

    private func work(_ arguments: Arguments, for job: Job) throws {
        let name = try arguments.requiredString("plugin")
        guard job.client.mayWork(on: name) else { throw job.client.forbidden("work on \(name.string.quoted)") }
        let plugin = try bus.registry.require(name)
        guard plugin.workers != nil else {
            throw Fault(.notFound, "Workers do not serve the plugin \(name). Declare [workers.\(name)] and reload.")
        }
        let (limit, wait) = (try arguments.limit(default: 1, atLeast: 0), try arguments.wait())
        let reports = try arguments.value("done", .array)
        guard reports?.elements.dropFirst(Limit.pageItems).contains(where: { _ in true }) != true else {
            throw Fault(.tooLarge, "data.done has more than the limit of \(Limit.pageItems) reports.")
        }
        if let commands = try arguments.value("commands", .array)?.compacted() {
            guard commands.text.count <= Limit.bodyBytes,
                (try? RawJSON(validating: commands.text, depthLimit: Limit.nesting)) != nil
            else {
                throw Fault(
                    .tooLarge, "data.commands is past the limit of \(Limit.bodyBytes) bytes or \(Limit.nesting) levels."
                )
            }
            _ = try Self.descriptions(in: commands)
            let key = Table.catalogs.key(name)
            if phase == .serving, try ledger.rows.value(at: key) != commands.text {
                ledger.write([.put(key, commands.text)], at: time)
            }
        }
        desk.receive(job, for: plugin, limit: limit, wait: wait, reports: reports)
        bus.lighten(job)
    }

    /// The commands that a plugin's workers last announced.
    func catalog(of plugin: Bytes) throws -> [CommandDescription] {
        try ledger.rows.value(at: Table.catalogs.key(plugin)).map { try Self.descriptions(in: RawJSON(trusted: $0)) }
            ?? []
    }

    private static func descriptions(in commands: RawJSON) throws -> [CommandDescription] {
        try commands.elements.enumerated().map { index, entry in
            let command = try Arguments(entry, at: "data.commands[\(index)]", known: ["name", "summary", "schema"])
            return CommandDescription(
                name: try command.requiredString("name", .commandName),
                summary: try command.string("summary")?.string ?? "",
                schema: try command.value("schema", .object).map(JSON.init) ?? ["type": "object"])
        }
    }
}
