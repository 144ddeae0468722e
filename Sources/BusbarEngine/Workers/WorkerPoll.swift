import BusbarJSON
import BusbarProtocol

/// A `bus.work` request that has not been answered.
final class WorkerPoll {
    let request: PendingRequest
    let worker: WorkerRoster.Identity
    let limit: Int
    private let deadlines: DeadlineQueue
    private let didChange: () -> Void
    private var stale: [JSON] = []
    private var rejected: [JSON] = []
    /// Its reports whose commands have not yet ended.
    private var openReports = 0
    /// The end of its wait for tasks, while that lasts.
    private var waitEnd: DeadlineQueue.Alarm?

    /// `didChange` is called when it may have become ready to be answered.
    init(
        _ request: PendingRequest, from worker: WorkerRoster.Identity, limit: Int, wait: Duration,
        deadlines: DeadlineQueue, didChange: @escaping () -> Void
    ) {
        self.request = request
        self.worker = worker
        self.limit = limit
        self.deadlines = deadlines
        self.didChange = didChange
        if wait > .zero, limit > 0 { waitEnd = deadlines.after(wait) { [self] in stopWaiting() } }
    }

    var isWaiting: Bool { waitEnd != nil }
    var hasOpenReports: Bool { openReports > 0 }

    func stopWaiting() {
        deadlines.cancel(waitEnd.take())
        didChange()
    }

    func noteStale(_ token: Bytes) { stale.append(.string(token.string)) }

    func noteRejected(_ token: Bytes?, _ fault: Fault) {
        rejected.append(["task": token.map { .string($0.string) } ?? .null, "error": fault.json])
        stopWaiting()
    }

    func beginReport() { openReports += 1 }

    func endReport(under token: Bytes, _ ending: CommandEnding) {
        precondition(openReports > 0, "A report ended twice.")
        openReports -= 1
        switch ending {
        case .recorded(let position): request.noteRecord(at: position)
        case .cancelled: noteStale(token)
        case .failed: break
        }
        if openReports == 0 { didChange() }
    }

    /// The result, with the tasks that `appendTasks` adds.
    func result(lease: Duration?, isSuperseded: Bool, appendTasks: (inout Buffer) -> Void) -> Bytes {
        Buffer.build { result in
            result.append("{")
            result.member("stale", json: JSON.array(stale).raw.text)
            result.member("rejected", json: JSON.array(rejected).raw.text)
            if let lease { result.member("lease_ms", integer: lease.milliseconds) }
            if isSuperseded { result.member("superseded", json: "true") }
            result.member("tasks", json: "[")
            appendTasks(&result)
            result.append("]}")
        }
    }
}
