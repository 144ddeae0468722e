import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Answers requests from the records of their outcomes, and keeps those that wait for their flow to settle.
final class OutcomeReplies {
    private final class FlowWaiter {
        let request: PendingRequest
        var record: Record
        /// The record's position, which names the flow.
        let position: Int64
        let isDuplicate: Bool
        var deadline: DeadlineQueue.Alarm?

        init(request: PendingRequest, record: Record, position: Int64, isDuplicate: Bool) {
            self.request = request
            self.record = record
            self.position = position
            self.isDuplicate = isDuplicate
        }
    }

    private let runtime: EngineRuntime
    private let gate: ReplyGate
    private let followUps: FollowUps
    private var waiters: [Int64: [FlowWaiter]] = [:]

    init(runtime: EngineRuntime, gate: ReplyGate, followUps: FollowUps) {
        self.runtime = runtime
        self.gate = gate
        self.followUps = followUps
    }

    /// `reader` has the rights of the request's sender as they are now.
    @inline(__always)
    func answer(
        _ request: PendingRequest, as reader: Client, with record: borrowing Record, at position: Int64,
        isDuplicate: Bool
    ) {
        request.noteRecord(at: position)
        if isDuplicate { runtime.context.statistics.countDuplicate() }
        guard !request.waitsForFlow else {
            return awaitFlow(
                FlowWaiter(request: request, record: record.detached(), position: position, isDuplicate: isDuplicate))
        }
        gate.answer(request, error: RecordReader.error(of: record)) {
            RecordReader.appendReply(of: record, for: reader, isDuplicate: isDuplicate, to: &$0)
        }
    }

    /// Answers a command that ran on another bus, with its flow there if it waited for that.
    func answer(
        _ request: PendingRequest, with record: borrowing Record, at position: Int64, isDuplicate: Bool, flow: Bytes?
    ) {
        let reader = (try? runtime.context.client(of: request.caller)) ?? .nobody
        request.noteRecord(at: position)
        // The flow may tell of any of the home's entities.
        let shown = request.waitsForFlow ? flow.map { reader.readsEverything ? $0 : Self.withoutSteps($0) } : nil
        gate.answer(request) {
            RecordReader.appendReply(of: record, for: reader, isDuplicate: isDuplicate, flow: shown, to: &$0)
        }
    }

    private static func withoutSteps(_ flow: Bytes) -> Bytes {
        var json = JSON(RawJSON(trusted: flow))
        json["steps"] = []
        return json.raw.text
    }

    func answerStoppedFlows() {
        for flow in followUps.takeStoppedFlows() {
            for waiter in waiters.removeValue(forKey: flow) ?? [] { answer(waiter) }
        }
    }

    func didErase(plugin: Bytes, key: Bytes) {
        for waiter in waiters.values.joined() where waiter.record.key == key && waiter.record.plugin == plugin {
            waiter.record = waiter.record.blank
        }
    }

    /// Answers all that wait, with their flows as they stand.
    func answerAll() {
        for waiter in takeAll() { answer(waiter) }
    }

    func removeAll() -> [PendingRequest] { takeAll().map(\.request) }

    private func takeAll() -> [FlowWaiter] { exchange(&waiters, with: [:]).sorted { $0.key < $1.key }.flatMap(\.value) }

    private func awaitFlow(_ waiter: FlowWaiter) {
        guard !waiter.request.isOverdrawn, followUps.watch(flow: waiter.position) else { return answer(waiter) }
        let record = waiter.record
        waiter.request.charge(bytes: record.view.count + record.hidden.count + record.result.count)
        waiters[waiter.position, default: []].append(waiter)
        waiter.deadline = runtime.deadlines.after(Limit.flowWait) { [unowned self] in
            // They all wait equally long, so the first in the list is the first whose time is up.
            let first = waiters[waiter.position]?.removeFirst()
            precondition(first === waiter, "Waiters time out in the order that they came.")
            if waiters[waiter.position]?.isEmpty == true { waiters[waiter.position] = nil }
            answer(waiter)
        }
    }

    private func answer(_ waiter: FlowWaiter) {
        runtime.deadlines.cancel(waiter.deadline.take())
        let reader = runtime.context.reader(waiter.request.caller)
        let tracer = FlowTracer(ledger: runtime.ledger, followUps: followUps)
        do {
            let flow = try tracer.trace(from: .recorded(position: waiter.position, waiter.record), for: reader)
            let record = try RecordReader(ledger: runtime.ledger).answerable(
                waiter.record, at: waiter.position, for: reader)
            gate.answer(waiter.request, error: RecordReader.error(of: record)) {
                RecordReader.appendReply(
                    of: record, for: reader, isDuplicate: waiter.isDuplicate, flow: flow, to: &$0)
            }
        } catch {
            gate.fail(waiter.request, runtime.context.fault(for: error, in: "Tracing a flow"))
        }
    }
}
