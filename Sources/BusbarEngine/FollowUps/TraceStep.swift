import BusbarJSON
import BusbarProtocol
import BusbarStore

/// One step of a trace.
struct TraceStep {
    private var id: Bytes
    private var command: Bytes
    private var key: Bytes
    private var cause = Bytes()
    private var status: Bytes = "pending"
    private var seq: Int64 = 0
    private var error = Bytes()
    private var time: Timestamp?
    private var wait: (cause: FollowUpScheduler.Wait, attempts: Int64)?
    /// Set if the command goes by another name for clients.
    private var shownCommand: Bytes?

    init(_ location: CommandLocation, scheduler: FollowUpScheduler, clock: BusClock) {
        switch location {
        case .running(let request):
            (id, command, key) = (request.id, request.command.text, request.key)
        case .unfinished(let followUp, let isParked):
            (id, command, key, cause) = (followUp.id, followUp.command, followUp.key, followUp.cause)
            (status, error) = (isParked ? "parked" : "pending", followUp.error)
            if !isParked, !followUp.ticket.isTimer || followUp.ticket.due <= clock.milliseconds(for: followUp.ticket) {
                wait = (scheduler.wait(of: followUp), followUp.attempts)
            }
        case .recorded(_, let record):
            (id, command, key, cause) = (record.id, record.command, record.key, record.cause)
            (seq, time) = (record.madeSeq, record.time)
            if record.isStep { cause = id.slice(0..<(id.lastIndex(of: UInt8(ascii: "#")) ?? 0)) }
            if record.commandName != command { shownCommand = record.commandName }
            switch record.kind {
            case .refusal: status = "refused"
            case .discard: status = "discarded"
            case .gaveUp: status = "gave_up"
            case .success, .operation, .repair, .erasure, .snapshot, .batch, .housekeeping: status = "done"
            }
            if status != "done" { error = record.result }
        }
    }

    /// Appends nothing if the client may not read the step's entity.
    func append(
        for client: Client, timers: [FlowTracer.Timer], scheduler: FollowUpScheduler, clock: BusClock,
        to steps: inout Buffer
    ) {
        let name = CommandName(trusted: command)
        guard name.isBusCommand || client.mayRead(plugin: name.plugin, key: key) else { return }
        steps.element()
        steps.append("{")
        steps.member("id", string: id)
        if !cause.isEmpty { steps.member("cause", string: cause) }
        steps.member("command", string: shownCommand ?? command)
        if shownCommand != nil { steps.member("plugin", string: name.plugin) }
        steps.member("key", string: key)
        steps.member("status", string: status)
        if seq != 0 { steps.member("seq", integer: seq) }
        if let time { steps.member("time", time: time) }
        if let wait { steps.appendWait(wait.cause, attempts: wait.attempts) }
        if !error.isEmpty { steps.member("error", json: error) }
        let shown = timers.filter { client.mayRead(plugin: $0.set.plugin, key: $0.set.key) }
        if !shown.isEmpty {
            steps.member("timers", json: "[")
            for timer in shown { Self.append(timer, scheduler: scheduler, clock: clock, to: &steps) }
            steps.append("]")
        }
        steps.append("}")
    }

    private static func append(
        _ timer: FlowTracer.Timer, scheduler: FollowUpScheduler, clock: BusClock, to list: inout Buffer
    ) {
        let ticket = timer.set.ticket
        let step = timer.location.map { TraceStep($0, scheduler: scheduler, clock: clock) }
        let isSet = step?.status == "pending" && step?.wait == nil
        list.element()
        list.append("{")
        list.member("id", string: timer.set.id)
        list.member("command", string: timer.set.command)
        list.member("key", string: timer.set.key)
        list.member("status", string: isSet ? "set" : step?.status ?? "cancelled")
        if case .unfinished = timer.location { list.member("due", time: clock.dueTime(of: ticket)) }
        if let wait = step?.wait { list.appendWait(wait.cause, attempts: wait.attempts) }
        if let error = step?.error, !error.isEmpty { list.member("error", json: error) }
        list.append("}")
    }
}
