import BusbarJSON
import BusbarProtocol
import BusbarStore

/// `bus.status` and `bus.trace`.
extension Engine {
    enum Whereabouts {
        case running(Job)
        case unfinished(FollowUp, isParked: Bool)
        case recorded(Int64, Record)
    }

    /// A flow can have more follow-ups waiting than it may ever run. A trace ends after this many steps.
    private static let traceSteps = 2 * Limit.flowSteps

    func status(_ arguments: Arguments, for client: Client) throws -> Bytes {
        switch try locate(arguments, for: client) {
        case nil: #"{"status":"unknown"}"#
        case .running, .unfinished: #"{"status":"running"}"#
        case .recorded(_, let record) where record.kind == .discard: #"{"status":"done"}"#
        case .recorded(_, let record):
            Buffer.build { result in
                result.append(#"{"status":"done","reply":"#)
                result.appendReply(record, for: client)
                result.append("}")
            }
        }
    }

    func trace(_ arguments: Arguments, for client: Client) throws -> Bytes {
        guard let found = try locate(arguments, for: client) else {
            throw Fault(
                .notFound,
                "No flow has the id \(try arguments.requiredString("id").string.quoted), or it is no longer stored.")
        }
        return try trace(from: found, for: client)
    }

    private func locate(_ arguments: Arguments, for client: Client) throws -> Whereabouts? {
        let id = try arguments.requiredString("id")
        let owner = try arguments.string("client") ?? client.name
        guard client.isAdmin || owner == client.name else { throw client.forbidden("ask about another client's ids") }
        if let job = schedule.job(id: id, client: owner) {
            return client.isAdmin || job.client.name == owner ? .running(job) : nil
        }
        guard id.isDaemonID else {
            return try ledger.record(id: id, client: owner).map(Whereabouts.recorded)
        }
        let found = try Ticket(id: id).flatMap { try locate($0, id: id) }
        if case .recorded(_, let record) = found, record.client == owner, record.cause.isEmpty { return found }
        return client.isAdmin ? found : nil
    }

    private func locate(_ ticket: Ticket, id: Bytes) throws(StoreError) -> Whereabouts? {
        var position = ticket.position
        if let ending = try ledger.rows.value(at: ticket.key(in: .endings)) {
            var reader = BinaryReader(ending)
            position = try reader.number()
        } else {
            for table in [Table.followUps, .parked] {
                guard let followUp = try ledger.rows.followUp(ticket, in: table), followUp.id == id else { continue }
                return .unfinished(followUp, isParked: table == .parked)
            }
        }
        guard let record = try ledger.journal.record(at: position), record.id == id else { return nil }
        return .recorded(position, record)
    }

    /// The flow that a command belongs to, a generation at a time. If its first command is pruned, what is left of it.
    func trace(from found: Whereabouts, for client: Client) throws(StoreError) -> Bytes {
        let flow: Int64 =
            switch found {
            case .running: 0
            case .unfinished(let followUp, _): followUp.flowPosition
            case .recorded(let position, let record): record.flowPosition == 0 ? position : record.flowPosition
            }
        var queue = Queue<Whereabouts>()
        queue.append(try ledger.journal.record(at: flow).map { .recorded(flow, $0) } ?? found)
        var isSettled = followUps.flows.isSettled(flow)
        var count = 1
        var steps = Buffer()
        steps.append("[")
        while let step = queue.popFirst() {
            steps.append(step: step, for: client)
            guard case .recorded(let position, let record) = step else {
                isSettled = false
                continue
            }
            for write in try record.writes()
            where write.key.first == Table.followUps.rawValue && count < Self.traceSteps {
                guard let row = write.value, case let child = try FollowUp(key: write.key, value: row),
                    !child.ticket.isTimer, child.ticket.position == position,
                    let next = try locate(child.ticket, id: child.id)
                else { continue }
                queue.append(next)
                count += 1
            }
        }
        steps.append("]")
        return Buffer.build { result in
            result.append(isSettled ? #"{"settled":true"# : #"{"settled":false"#)
            steps.lend { result.member("steps", json: $0) }
            if count == Self.traceSteps { result.member("truncated", json: "true") }
            result.append("}")
        }
    }
}

extension Buffer {
    fileprivate mutating func append(step: Engine.Whereabouts, for client: Client) {
        var (id, cause, command, key, error) = (Bytes(), Bytes(), Bytes(), Bytes(), Bytes())
        var (status, seq): (Bytes, Int64) = ("pending", 0)
        switch step {
        case .running(let job):
            (id, command, key) = (job.request.id, job.request.command.text, job.request.key)
        case .unfinished(let followUp, let isParked):
            (id, cause, command, key, error) = (
                followUp.id, followUp.cause, followUp.command, followUp.key, followUp.error
            )
            if isParked { status = "parked" }
        case .recorded(_, let record):
            (id, cause, command, key, seq) = (record.id, record.cause, record.command, record.key, record.seq)
            status = record.kind == .refusal ? "refused" : record.kind == .discard ? "discarded" : "done"
            if status != "done" { error = record.result }
        }
        let name = CommandName(trusted: command)
        guard name.isBusCommand || client.mayRead(plugin: name.plugin, key: key) else { return }
        element()
        append("{")
        member("id", string: id)
        if !cause.isEmpty { member("cause", string: cause) }
        member("command", string: command)
        member("key", string: key)
        member("status", string: status)
        if seq != 0 { member("seq", integer: seq) }
        if !error.isEmpty { member("error", json: error) }
        append("}")
    }
}
