import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// `bus.schedule`, `bus.unschedule`, `bus.retry` and `bus.discard`, each of which stores its outcome under its id.
struct FollowUpCommands {
    let runtime: EngineRuntime
    let followUps: FollowUps
    let replies: OutcomeReplies

    func schedule(_ call: BusCall, _ arguments: Arguments) throws {
        let command = try arguments.command("command")
        var send = Outgoing(
            command: command.text, key: try arguments.requiredString("key", .key),
            data: try arguments.value("data", .object) ?? .emptyObject)
        send.name = try arguments.requiredString("name", .label)
        send.client = call.client.name
        let start = try Self.start(in: arguments)
        let every = try arguments.integer("every_ms", in: 1...Int64(Milliseconds.longest)) ?? 0
        try check(command, data: send.data, from: call.client, in: arguments)
        let warning = try warning(about: command)
        try record(call) { id in
            let plan = try followUps.planner.schedule(
                send, start: start, every: every, cause: id, meta: call.request.meta)
            var result: JSON = ["due": .string(runtime.clock.dueTime(of: plan.ticket).description)]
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
        guard case (let parked, true)? = try followUps.store.unfinished(id: id) else {
            throw Fault(.notFound, "Nothing is parked under the id \(id.string.quoted).")
        }
        try record(call) { _ in ([:], followUps.planner.retry(parked)) }
    }

    func discard(_ call: BusCall, _ arguments: Arguments) throws {
        let id = try arguments.requiredString("id")
        guard let (followUp, isParked) = try followUps.store.unfinished(id: id) else {
            throw Fault(.notFound, "No follow-up or timer that is yet to finish has the id \(id.string.quoted).")
        }
        guard !followUps.scheduler.hasBegun(followUp.ticket) else {
            throw Fault(.busy, "A use case or a worker has begun this follow-up, so it cannot be discarded now.")
        }
        call.pending.noteRecord(at: try followUps.discard(followUp, isParked: isParked))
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
        guard runtime.context.catalog[command.plugin]?.isSwift == false else { return nil }
        let announced = try AnnouncedCommands(runtime: runtime).commands(of: command.plugin).map {
            "\(command.plugin).\($0.name)"
        }
        guard !announced.isEmpty, !announced.contains(command.description) else { return nil }
        return "The workers have not announced \(command).\(command.description.suggestion(among: announced))"
    }

    private static func start(in arguments: Arguments) throws(Fault) -> FollowUpPlanner.Start {
        switch (try arguments.time("at"), try arguments.integer("after_ms", in: 0...Int64(Milliseconds.longest))) {
        case (let time?, nil): return .at(time)
        case (nil, let delay?): return .after(.milliseconds(delay))
        default: throw Fault(.badData, "data must have either at or after_ms.")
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
