import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// The bus commands about timers and parked follow-ups.
extension Engine {
    /// Performs one of those that store their outcome.
    func operate(_ command: BusCommand, _ arguments: Arguments, for job: Job) throws {
        try requireWritable()
        if job.request.id.isEmpty { (job.ticket, job.request.id) = minter.mint() }
        var record = record(.operation, of: job, result: "{}")
        var writes: [RowWrite] = []
        switch command {
        case .schedule:
            let (send, due, every) = try schedule(in: arguments, for: job.client)
            writes = try followUps.schedule(send, due: due, every: every, for: job, at: time)
            record.result = (["due": .string(Timestamp(milliseconds: due).description)] as JSON).raw.text
        case .unschedule:
            let (name, owner) = (
                try arguments.requiredString("name", .label), try arguments.string("client", .label) ?? job.client.name
            )
            guard job.client.isAdmin || owner == job.client.name else {
                throw job.client.forbidden("remove another client's schedule")
            }
            writes = try followUps.unschedule(name, of: owner)
            guard !writes.isEmpty else { throw Fault(.notFound, "There is no schedule \(name.string.quoted).") }
        case .retry:
            writes = followUps.retry(try followUps.parked(id: arguments.requiredString("id")), at: time)
        default:
            followUps.discard(try followUps.parked(id: arguments.requiredString("id")), at: time)
        }
        append(record, writes: writes, for: job)
    }

    /// Reads a schedule, and checks its command as if the client had sent it.
    private func schedule(in arguments: Arguments, for client: Client) throws -> (Outgoing, due: Int64, every: Int64) {
        let command = try arguments.command("command")
        var send = Outgoing(
            command: command.text, key: try arguments.requiredString("key", .key),
            data: try arguments.value("data", .object) ?? .emptyObject)
        (send.name, send.client) = (try arguments.requiredString("name", .label), client.name)
        let longest = Int64(Milliseconds.longest)
        let (at, delay) = (try arguments.time("at"), try arguments.integer("after_ms", in: 0...longest))
        let every = try arguments.integer("every_ms", in: 1...longest) ?? 0
        guard let moment = at ?? delay.map({ time + .milliseconds($0) }), at == nil || delay == nil else {
            throw Fault(.badData, "data must have either at or after_ms.")
        }

        guard !command.isBusCommand else { throw arguments.fault("command", "must not be a bus command") }
        guard client.maySend(command) else { throw client.forbidden("send \(command)") }
        guard let plugin = bus.registry[command.plugin], plugin.offers(command.name) else {
            throw bus.registry.unknown(command)
        }
        guard !plugin.isSecret(command.name) else {
            throw arguments.fault("command", "is secret, and so cannot be stored")
        }
        try Fault.rejectRepeats(in: send.data)
        if case .swift(let host) = plugin.service {
            do {
                try host.check(EncodedCommand(name: command.name, data: send.data, state: nil), bus.coders)
            } catch {
                throw Fault(.badData, "data." + error.cause.description)
            }
        }
        return (send, Timers.due(moment), every)
    }

    /// The result of `bus.timers` or `bus.parked`. A page's `next` is the id of its last entry.
    func page(of table: Table, _ arguments: Arguments) throws -> Bytes {
        let limit = try arguments.limit()
        var start = table == .parked ? table.range.lowerBound : Ticket.firstTimer.key(in: table)
        if let after = try arguments.string("after") {
            guard let ticket = Ticket(id: after) else {
                throw arguments.fault("after", "must be the next of an earlier page")
            }
            start = max(start, ticket.key(in: table).successor)
        }
        var result = Buffer()
        var (count, last, isCutShort) = (0, Bytes(), false)
        result.append(table == .parked ? #"{"parked":["# : #"{"timers":["#)
        try ledger.rows.scanFollowUps(start..<table.range.upperBound) { followUp in
            isCutShort = count == limit || result.count >= Limit.pageBytes
            guard !isCutShort else { return false }
            (count, last) = (count + 1, followUp.id)
            result.append(entry: followUp, isParked: table == .parked)
            return true
        }
        result.append("]")
        if isCutShort { result.member("next", string: last) } else { result.member("next", json: "null") }
        result.append("}")
        return result.bytes()
    }
}

extension Buffer {
    fileprivate mutating func append(entry followUp: FollowUp, isParked: Bool) {
        element()
        append("{")
        member("id", string: followUp.id)
        if !followUp.name.isEmpty { member("name", string: followUp.name) }
        member("command", string: followUp.command)
        member("key", string: followUp.key)
        if followUp.ticket.isTimer { member("due", time: Timestamp(milliseconds: followUp.ticket.due)) }
        if followUp.everyMilliseconds > 0 { member("every_ms", integer: followUp.everyMilliseconds) }
        if followUp.isSchedule, !followUp.client.isEmpty { member("client", string: followUp.client) }
        if isParked {
            member("data", json: followUp.data)
            member("attempts", integer: followUp.attempts)
            member("error", json: followUp.error)
            if !followUp.detail.isEmpty { member("detail", string: followUp.detail) }
        }
        append("}")
    }
}
