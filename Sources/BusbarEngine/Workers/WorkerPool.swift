import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// A command that is waiting for a worker's report.
final class Assignment {
    let state: EncodedState?
    let version: Int64
    /// Both are `nil` once it is settled.
    var job: Job?
    var continuation: CheckedContinuation<Verdict, any Error>?
    /// One for each time that it was handed out. A report under any of them settles it.
    var tokens: [Bytes] = []
    var isOffered = false
    var lease: Agenda.Alarm?
    var timeout: Agenda.Alarm?

    init(job: Job, state: EncodedState?, version: Int64, continuation: CheckedContinuation<Verdict, any Error>) {
        (self.job, self.state, self.version, self.continuation) = (job, state, version, continuation)
    }

    func appendTask(token: Bytes, time: Timestamp, to buffer: inout Buffer) {
        guard let job else { return }
        let request = job.request
        buffer.element()
        buffer.append("{")
        buffer.member("task", string: token)
        buffer.member("id", string: request.id)
        buffer.member("command", string: request.command.text)
        buffer.member("key", string: request.key)
        buffer.member("data", json: request.data.text)
        buffer.member("state", json: state?.whole.text ?? "null")
        if let state, state.schemaVersion != 1 { buffer.member("state_version", integer: Int64(state.schemaVersion)) }
        buffer.member("version", integer: version)
        buffer.member("time", time: time)
        buffer.member("attempt", integer: (job.attempt?.followUp.attempts ?? 0) + Int64(tokens.count))
        if !job.sender.isEmpty { buffer.member("client", string: job.sender) }
        if !request.meta.isEmpty { buffer.member("meta", json: request.meta) }
        if let expires = request.expires { buffer.member("expires", time: expires) }
        if job.isFollowUp { buffer.member("follow_up", json: "true") }
        buffer.append("}")
    }
}

/// A `bus.work` request that has not been answered.
final class WorkerPoll {
    let job: Job
    let limit: Int
    var stale: [JSON] = []
    var rejected: [JSON] = []
    /// Its reports whose commands have not yet been recorded.
    var pendingReports = 0
    var isImpatient = false
    var alarm: Agenda.Alarm?

    init(job: Job, limit: Int) {
        self.job = job
        self.limit = limit
    }
}

/// One plugin's tasks, and the workers that are asking for them.
final class WorkerPool {
    let plugin: Served
    var assignments: [ObjectIdentifier: Assignment] = [:]
    var byToken: [Bytes: Assignment] = [:]
    /// Oldest first.
    var polls: [WorkerPoll] = []
    /// The uptime at which a worker last asked.
    var lastSeen: Int64?
    private var fresh = Queue<Assignment>()
    /// Those whose lease has ended. They have waited longest, and go first.
    private var returned = Queue<Assignment>()
    private(set) var offeredCount = 0

    init(plugin: Served) {
        self.plugin = plugin
    }

    func offer(_ assignment: Assignment) {
        guard assignment.job != nil, !assignment.isOffered else { return }
        assignment.isOffered = true
        offeredCount += 1
        if assignment.tokens.isEmpty { fresh.append(assignment) } else { returned.append(assignment) }
    }

    func takeOffer() -> Assignment? {
        while let assignment = returned.popFirst() ?? fresh.popFirst() {
            guard assignment.isOffered else { continue }
            retract(assignment)
            return assignment
        }
        return nil
    }

    func retract(_ assignment: Assignment) {
        guard assignment.isOffered else { return }
        assignment.isOffered = false
        offeredCount -= 1
        while fresh.first?.isOffered == false { fresh.popFirst() }
        while returned.first?.isOffered == false { returned.popFirst() }
    }
}
