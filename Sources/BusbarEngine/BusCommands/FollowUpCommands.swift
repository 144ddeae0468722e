import BusbarCron
import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// `bus.schedule`, `bus.unschedule`, `bus.retry` and `bus.discard`, each of which stores its outcome under its id.
struct FollowUpCommands {
    let runtime: EngineRuntime
    let followUps: FollowUps
    let groups: Groups
    let replies: OutcomeReplies

    func schedule(_ call: BusCall, _ arguments: Arguments) throws {
        let command = try arguments.command("command")
        var send = Outgoing(
            command: command.text, key: try arguments.requiredString("key", .key),
            data: try arguments.value("data", .object) ?? .emptyObject)
        send.name = try arguments.requiredString("name", .label)
        send.client = call.client.name
        var repeating = FollowUpPlanner.Repetition()
        repeating.every = try arguments.integer("every_ms", in: 1...Int64(Milliseconds.longest)) ?? 0
        let upcoming = try firings(in: arguments, into: &repeating)
        let start = try upcoming.first.map { .at($0) } ?? Self.start(in: arguments)
        try check(command, data: send.data, from: call.client, in: arguments)
        let warning = try warning(about: command)
        try record(call) { id in
            let plan = try followUps.planner.schedule(
                send, start: start, repeating: repeating, cause: id, meta: call.request.meta)
            var result: JSON = ["due": .string(runtime.clock.dueTime(of: plan.ticket).description)]
            if !upcoming.isEmpty { result["upcoming"] = .array(upcoming.map { .string($0.description) }) }
            result["warning"] = warning.map(JSON.string)
            return (result, plan.transitions)
        }
    }

    func unschedule(_ call: BusCall, _ arguments: Arguments) throws {
        let name = try arguments.requiredString("name", .label)
        let owner = try arguments.string("client", .label) ?? call.client.name
        guard call.client.isAdmin || owner == call.client.name else {
            throw call.client.forbidden("remove another client's schedule")
        }
        let transitions = try followUps.planner.unschedule(name, of: owner)
        guard !transitions.isEmpty else { throw Fault(.notFound, "There is no schedule \(name.string.quoted).") }
        try record(call) { _ in ([:], transitions) }
    }

    func retry(_ call: BusCall, _ arguments: Arguments) throws {
        let id = try arguments.requiredString("id")
        if let position = try groups.unpark(id: id, skipping: false) { return try finish(call, after: position) }
        guard case (let parked, true)? = try followUps.store.unfinished(id: id) else {
            throw Fault(.notFound, "Nothing is parked under the id \(id.string.quoted).")
        }
        try record(call) { _ in ([:], followUps.planner.retry(parked)) }
    }

    func discard(_ call: BusCall, _ arguments: Arguments) throws {
        let id = try arguments.requiredString("id")
        if let position = try groups.unpark(id: id, skipping: true) { return try finish(call, after: position) }
        guard let (followUp, isParked) = try followUps.store.unfinished(id: id) else {
            throw Fault(.notFound, "No follow-up or timer that is yet to finish has the id \(id.string.quoted).")
        }
        guard !followUps.scheduler.hasBegun(followUp.ticket) else {
            throw Fault(.busy, "A use case or a worker has begun this follow-up, so it cannot be discarded now.")
        }
        try finish(call, after: followUps.discard(followUp, isParked: isParked))
    }

    /// Answers a command whose work is in the record at that position.
    private func finish(_ call: BusCall, after position: Int64) throws {
        call.pending.noteRecord(at: position)
        try record(call) { _ in ([:], []) }
    }

    /// Appends the command's record and answers. `plan` is given the command's id.
    private func record(_ call: BusCall, plan: (Bytes) throws -> (result: JSON, transitions: [FollowUpTransition]))
        throws
    {
        let transaction = runtime.ledger.begin()
        let position = transaction.position
        let request = call.request
        let id = call.outcomeID(in: runtime)
        let (result, transitions) = try plan(id)
        let record = Record(
            .operation, time: runtime.clock.time, command: request.command.text, key: request.key, id: id,
            client: call.client.name, data: request.data.text, meta: request.meta, result: result.raw.text)
        followUps.append(record, with: transaction, transitions)
        call.pending.name(id)
        replies.answer(call.pending, as: call.client, with: record, at: position, isDuplicate: false)
    }

    /// A command that the workers have not announced is no error, since a later release may have it by then.
    private func warning(about command: CommandName) throws -> String? {
        guard runtime.context.catalog[command.plugin]?.workers != nil else { return nil }
        let announced = try AnnouncedCommands(runtime: runtime).commands(of: command.plugin).map {
            "\(command.plugin).\($0.name)"
        }
        guard !announced.isEmpty, !announced.contains(command.description) else { return nil }
        return "The workers have not announced \(command).\(command.description.suggestion(among: announced))"
    }

    /// The first firings, if the schedule has a cron expression.
    private func firings(in arguments: Arguments, into repeating: inout FollowUpPlanner.Repetition) throws(Fault)
        -> [Timestamp]
    {
        let name = try arguments.string("zone")
        guard let text = try arguments.string("cron") else {
            guard name == nil else { throw arguments.fault("zone", "needs a cron beside it") }
            return []
        }
        for other in ["every_ms", "after_ms"] as [Bytes] where try arguments.value(other) != nil {
            throw arguments.fault("cron", "cannot stand beside \(other)")
        }
        let expression: CronExpression
        do { expression = try CronExpression(text.string) } catch { throw arguments.fault("cron", error.predicate) }
        (repeating.cron, repeating.zone) = (text, name ?? "UTC")
        guard let zone = Zone(named: repeating.zone.string) else {
            throw arguments.fault(
                "zone", #"must be a name in the system's time zone database, such as "Europe/Berlin""#)
        }
        let from = try arguments.time("at") ?? runtime.clock.time
        let upcoming = Cron(expression, in: zone).upcoming(from: max((from + .microseconds(999)).milliseconds, 1))
        guard !upcoming.isEmpty else { throw arguments.fault("cron", "never fires") }
        return upcoming
    }

    private static func start(in arguments: Arguments) throws(Fault) -> FollowUpPlanner.Start {
        switch (try arguments.time("at"), try arguments.integer("after_ms", in: 0...Int64(Milliseconds.longest))) {
        case (let time?, nil): return .at(time)
        case (nil, let delay?): return .after(.milliseconds(delay))
        default: throw Fault(.badData, "data must have either at or after_ms, or a cron.")
        }
    }

    /// Checks a schedule's command as if the client had sent it.
    private func check(_ command: CommandName, data: RawJSON, from client: Client, in arguments: Arguments)
        throws(Fault)
    {
        guard !command.isBusCommand else { throw arguments.fault("command", "must not be a bus command") }
        try client.requireRight(toSend: command)
        let plugin = try runtime.context.catalog.requireOffered(command)
        guard !plugin.isSecret(command) else { throw arguments.fault("command", "is secret, and so cannot be stored") }
        try Fault.rejectRepeats(in: data)
        guard case .swift(let host) = plugin.service else { return }
        do {
            try host.check(EncodedCommand(name: command.name, data: data, state: nil), runtime.context.coders)
        } catch {
            throw Fault(.badData, "data." + error.cause.description)
        }
    }
}
