import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Where a command is.
enum CommandLocation {
    case running(Request)
    case unfinished(FollowUp, isParked: Bool)
    case recorded(position: Int64, Record)
}

/// Follows a flow from its first command, through the follow-ups that each record wrote.
struct FlowTracer {
    let ledger: Ledger
    let followUps: FollowUps

    /// A flow can have more follow-ups waiting than it may ever run. A trace ends after this many steps.
    private static let stepLimit = 2 * Limit.flowSteps

    /// Finds a command whose id the daemon made.
    func locate(_ ticket: Ticket, id: Bytes) throws(StoreError) -> CommandLocation? {
        if try ledger.rows.value(at: ticket.key(in: .endings)) == nil {
            for table in [Table.followUps, .parked] {
                guard let followUp = try ledger.rows.followUp(ticket, in: table), followUp.id == id else { continue }
                return .unfinished(followUp, isParked: table == .parked)
            }
        }
        return try ledger.record(of: ticket, id: id).map(CommandLocation.recorded)
    }

    /// The flow that a command belongs to, a generation at a time. If its first command is pruned, what is left of it.
    func trace(from found: CommandLocation, for client: Client) throws(StoreError) -> Bytes {
        let flow: Int64 =
            switch found {
            case .running: 0
            case .unfinished(let followUp, _): followUp.flowPosition
            case .recorded(let position, let record): record.flowPosition == 0 ? position : record.flowPosition
            }
        var queue = Queue<CommandLocation>()
        queue.append(try ledger.journal.record(at: flow).map { .recorded(position: flow, $0) } ?? found)
        var isSettled = followUps.flows.isSettled(flow)
        var count = 1
        var steps = Buffer()
        steps.append("[")
        while let location = queue.popFirst() {
            Step(location, wait: followUps.scheduler.wait).append(for: client, to: &steps)
            guard case .recorded(let position, let record) = location else {
                isSettled = false
                continue
            }
            for write in try record.writes() where write.key.first == Table.followUps.rawValue && count < Self.stepLimit
            {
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
            if count == Self.stepLimit { result.member("truncated", json: "true") }
            result.append("}")
        }
    }
}

/// One step of a trace.
private struct Step {
    var id: Bytes
    var command: Bytes
    var key: Bytes
    var cause = Bytes()
    var status: Bytes = "pending"
    var seq: Int64 = 0
    var error = Bytes()
    var time: Timestamp?
    var wait: (cause: FollowUpScheduler.Wait, attempts: Int64)?
    /// Set if the command goes by another name for clients.
    var shownCommand: Bytes?

    func append(for client: Client, to steps: inout Buffer) {
        let name = CommandName(trusted: command)
        guard name.isBusCommand || client.mayRead(plugin: name.plugin, key: key) else { return }
        steps.element()
        steps.append("{")
        steps.member("id", string: id)
        if !cause.isEmpty { steps.member("cause", string: cause) }
        steps.member("command", string: shownCommand ?? command)
        steps.member("key", string: key)
        steps.member("status", string: status)
        if seq != 0 { steps.member("seq", integer: seq) }
        if let time { steps.member("time", time: time) }
        if let wait { steps.appendWait(wait.cause, attempts: wait.attempts) }
        if !error.isEmpty { steps.member("error", json: error) }
        steps.append("}")
    }
}

extension Step {
    init(_ location: CommandLocation, wait waitOf: (FollowUp) -> FollowUpScheduler.Wait) {
        switch location {
        case .running(let request):
            self.init(id: request.id, command: request.command.text, key: request.key)
        case .unfinished(let followUp, let isParked):
            self.init(
                id: followUp.id, command: followUp.command, key: followUp.key, cause: followUp.cause,
                status: isParked ? "parked" : "pending", error: followUp.error)
            if !isParked, !followUp.ticket.isTimer { wait = (waitOf(followUp), followUp.attempts) }
        case .recorded(_, let record):
            self.init(id: record.id, command: record.command, key: record.key, cause: record.cause, seq: record.seq)
            time = record.time
            shownCommand = record.commandName
            switch record.kind {
            case .refusal: status = "refused"
            case .discard: status = "discarded"
            case .gaveUp: status = "gave_up"
            case .success, .operation, .repair, .housekeeping: status = "done"
            }
            if status != "done" { error = record.result }
        }
    }
}
