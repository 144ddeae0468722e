import BusbarJSON
import BusbarProtocol
import BusbarStore

/// The commands that have to wait: those whose use case has suspended, and those behind them at the same entity.
///
/// A command that finishes inline never gets here, so with only such commands the engine keeps no books at all.
struct Schedule {
    private struct Line {
        var holder: Job
        var waiting = Queue<Job>()
    }

    private struct ScopedID: Hashable {
        let client: Bytes
        let id: Bytes

        init(client: Bytes, id: Bytes) {
            self.client = id.isDaemonID ? Bytes() : client
            self.id = id
        }
    }

    private var lines: [Bytes: Line] = [:]
    private var byID: [ScopedID: Job] = [:]
    /// Those whose entity has just become free, and is now theirs.
    var resumable = Queue<Job>()
    /// The job whose use case is on the stack.
    var inline: (job: Job, stateBytes: Int)?
    /// The task that is working through the commands, until a use case suspends it.
    var runner: Task<Void, Never>?
    /// How many more commands this turn may start.
    var budget = 0

    var holders: some Sequence<Job> { lines.values.lazy.map(\.holder) }

    var hasNoIDs: Bool { byID.isEmpty }

    func job(id: Bytes, client: Bytes) -> Job? {
        byID.isEmpty ? nil : byID[ScopedID(client: client, id: id)]
    }

    /// If the job's entity is taken, puts the job in line and returns `true`.
    mutating func waitIfTaken(_ job: Job) throws(Fault) -> Bool {
        guard !lines.isEmpty, let index = lines.index(forKey: job.entity) else { return false }
        guard job.caller == nil || lines.values[index].waiting.count < Limit.commandsBehindEntity else {
            throw Fault(.busy, "\(Limit.commandsBehindEntity) commands are already waiting for this entity.")
        }
        lines.values[index].waiting.append(job)
        register(job)
        return true
    }

    /// Keeps the entity for a job whose use case has suspended.
    mutating func hold(for job: Job) {
        if !job.isScheduled { lines[job.entity] = Line(holder: job) }
        register(job)
    }

    /// Takes a job out, and passes its entity on if it had it. One that is only in line is skipped when its turn comes.
    mutating func remove(_ job: Job) {
        guard job.isScheduled else { return }
        job.isScheduled = false
        if job.caller != nil { byID[ScopedID(client: job.client.name, id: job.request.id)] = nil }
        guard let index = lines.index(forKey: job.entity), lines.values[index].holder === job else { return }
        while let next = lines.values[index].waiting.popFirst() {
            guard !next.isOver else { continue }
            lines.values[index].holder = next
            return resumable.append(next)
        }
        lines.remove(at: index)
    }

    /// Empties the schedule, and returns its jobs in a fixed order.
    mutating func removeAll() -> [Job] {
        let jobs = lines.sorted { $0.key < $1.key }.flatMap { [$0.value.holder] + $0.value.waiting }
        (lines, byID, resumable) = ([:], [:], Queue())
        return jobs.filter { !$0.isOver }
    }

    private mutating func register(_ job: Job) {
        job.isScheduled = true
        if job.caller != nil, !job.request.id.isEmpty {
            byID[ScopedID(client: job.client.name, id: job.request.id)] = job
        }
    }
}
