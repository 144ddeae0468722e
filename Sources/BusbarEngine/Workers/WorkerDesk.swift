import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// Hands commands to workers and takes their reports. To the rest of the engine a worker is a use case that suspends,
/// which is how its plugin comes by every guarantee that a Swift plugin has.
final class WorkerDesk {
    struct Timeout: Error {
        let wasHandedOut: Bool

        var fault: Fault {
            Fault(
                .unavailable, wasHandedOut ? "No worker reported in time." : "No worker asked for this command in time."
            )
        }
    }

    private let bus: Bus
    private let agenda: Agenda
    private let outbox: Outbox
    private let term: Bytes
    private var pools: [WorkerPool] = []
    private var handOuts: UInt64 = 0
    private var hasNews = false

    init(bus: Bus, agenda: Agenda, outbox: Outbox, term: Bytes) {
        (self.bus, self.agenda, self.outbox, self.term) = (bus, agenda, outbox, term)
    }

    var hasPollsToServe: Bool { hasNews && !outbox.isFull }

    private func pool(of plugin: Served) -> WorkerPool {
        if let known = pools.first(where: { $0.plugin === plugin }) { return known }
        pools.append(WorkerPool(plugin: plugin))
        return pools[pools.count - 1]
    }

    // MARK: Commands

    func perform(_ job: Job, of plugin: Served, state: EncodedState?, version: Int64) async throws -> Verdict {
        let pool = pool(of: plugin)
        return try await bus.strand.suspend { continuation in
            guard !job.isOver else { return continuation.resume(throwing: CancellationError()) }
            let assignment = Assignment(job: job, state: state, version: version, continuation: continuation)
            pool.assignments[ObjectIdentifier(job)] = assignment
            offer(assignment, in: pool)
            // A follow-up waits for as long as it takes. A client's time in line counts only while no worker was about.
            guard job.caller != nil else { return }
            let waited = Duration.microseconds(agenda.now - max(job.arrival, pool.lastSeen ?? 0))
            startTimeout(of: assignment, in: pool, less: pool.polls.isEmpty ? waited : .zero)
            guard let expires = job.request.expires else { return }
            // The first hand-out replaces this with a real lease.
            assignment.lease = agenda.after(expires - bus.environment.time) { [unowned self] in
                settle(assignment, in: pool, .failure(Fault.expired(expires)))
            }
        }
    }

    /// Takes back a command that has ended otherwise. A report on it will be stale.
    func withdraw(_ job: Job) {
        guard let pool = job.plugin.map(pool), let assignment = pool.assignments[ObjectIdentifier(job)] else { return }
        settle(assignment, in: pool, .failure(CancellationError()))
    }

    /// Ends the commands and polls of the plugins that a reload has removed.
    func dismissRetiredPlugins() {
        for pool in pools where pool.plugin.workers == nil {
            let gone = Fault(.unavailable, "The plugin \(pool.plugin.name) is no longer served by workers.")
            for assignment in pool.assignments.values { settle(assignment, in: pool, .failure(gone)) }
            for poll in pool.polls { poll.isImpatient = true }
            hasNews = true
        }
    }

    private func offer(_ assignment: Assignment, in pool: WorkerPool) {
        pool.offer(assignment)
        hasNews = true
    }

    private func startTimeout(of assignment: Assignment, in pool: WorkerPool, less waited: Duration = .zero) {
        agenda.cancel(assignment.timeout)
        assignment.timeout = agenda.after((pool.plugin.workers?.timeout ?? .zero) - waited) { [unowned self] in
            settle(assignment, in: pool, .failure(Timeout(wasHandedOut: !assignment.tokens.isEmpty)))
        }
    }

    private func settle(_ assignment: Assignment, in pool: WorkerPool, _ outcome: Result<Verdict, any Error>) {
        guard let job = assignment.job.take() else { return }
        pool.assignments[ObjectIdentifier(job)] = nil
        pool.retract(assignment)
        for token in assignment.tokens { pool.byToken[token] = nil }
        agenda.cancel(assignment.lease.take())
        agenda.cancel(assignment.timeout.take())
        assignment.continuation.take()?.resume(with: outcome)
    }

    // MARK: Workers

    /// Takes a `bus.work` request. It is answered at the end of a turn, once its reports are recorded.
    func receive(_ job: Job, for plugin: Served, limit: Int, wait: Duration, reports: RawJSON?) {
        let pool = pool(of: plugin)
        let poll = WorkerPoll(job: job, limit: limit)
        for (index, entry) in (reports?.elements.enumerated().map(\.self) ?? []) {
            take(entry, at: "data.done[\(index)]", from: poll, in: pool)
        }
        poll.isImpatient = wait == .zero || limit == 0 || !poll.rejected.isEmpty
        if !poll.isImpatient {
            poll.alarm = agenda.after(wait) { [unowned self] in (poll.isImpatient, hasNews) = (true, true) }
        }
        pool.polls.append(poll)
        pool.lastSeen = agenda.now
        hasNews = true
    }

    private func take(_ entry: RawJSON, at path: String, from poll: WorkerPoll, in pool: WorkerPool) {
        guard let token = entry["task"]?.string else {
            let fault = Fault(.badData, "\(path) must be an object whose task is the task's token.")
            return poll.rejected.append(["task": .null, "error": fault.json])
        }
        guard let assignment = pool.byToken[token], let job = assignment.job else {
            return poll.stale.append(.string(token.string))
        }
        poll.pendingReports += 1
        job.whenOver = { [unowned self] in
            poll.pendingReports -= 1
            hasNews = true
        }
        do throws(Fault) {
            let report = try Report(entry, at: path, plugin: pool.plugin.name) { command throws(Fault) in
                guard command.plugin == pool.plugin.name || poll.job.client.maySend(command) else {
                    throw poll.job.client.forbidden("send \(command)")
                }
                guard bus.registry[command.plugin]?.isSecret(command.name) != true else {
                    throw Fault(.badData, "\(path).send names \(command), which is secret and so cannot be stored.")
                }
            }
            settle(assignment, in: pool, outcome(of: report, on: assignment, by: poll.job.client))
        } catch {
            poll.rejected.append(["task": .string(token.string), "error": error.json])
            settle(assignment, in: pool, .failure(PluginFault("The worker's report was rejected: \(error.message)")))
        }
    }

    private func outcome(of report: Report, on assignment: Assignment, by worker: Client) -> Result<Verdict, any Error>
    {
        switch report {
        case .refusal(let refusal): return .failure(refusal)
        case .rejection(let fault): return .failure(fault)
        case .failure(let text): return .failure(PluginFault("The worker failed: \(text)"))
        case .verdict(var verdict):
            if let new = verdict.state, let old = assignment.state, new.schemaVersion == old.schemaVersion,
                new.whole.isEquivalent(to: old.whole),
                RawJSON(trusted: new.view).isEquivalent(to: RawJSON(trusted: old.view))
            {
                verdict.state = nil
            }
            for index in verdict.sends.indices where !verdict.sends[index].then.isEmpty {
                verdict.sends[index].client = worker.name
            }
            return .success(verdict)
        }
    }

    /// Answers the polls that can be. The newest goes first, since an older one's worker is likelier to have left.
    func servePolls(at time: Timestamp) {
        guard hasPollsToServe else { return }
        hasNews = false
        for pool in pools {
            for index in pool.polls.indices.reversed() {
                let poll = pool.polls[index]
                guard poll.pendingReports == 0, poll.isImpatient || pool.offeredCount > 0 else { continue }
                if outbox.isFull {
                    hasNews = true
                    return
                }
                pool.polls.remove(at: index)
                answer(poll, in: pool, at: time)
            }
        }
    }

    private func answer(_ poll: WorkerPoll, in pool: WorkerPool, at time: Timestamp) {
        agenda.cancel(poll.alarm.take())
        pool.lastSeen = agenda.now
        let mayWork = (try? bus.client(of: poll.job))?.mayWork(on: pool.plugin.name) == true
        var given: [Assignment] = []
        let result = Buffer.build { result in
            result.append("{")
            result.member("stale", json: JSON.array(poll.stale).raw.text)
            result.member("rejected", json: JSON.array(poll.rejected).raw.text)
            result.member("tasks", json: "[")
            while mayWork, given.count < poll.limit, result.count < Limit.pageBytes, let assignment = pool.takeOffer() {
                guard let token = handOut(assignment, in: pool, at: time) else { continue }
                assignment.appendTask(token: token, time: time, to: &result)
                given.append(assignment)
            }
            result.append("]}")
        }
        poll.job.ifUndelivered = { [weak self] in
            for assignment in given { self?.takeBack(assignment, in: pool) }
        }
        outbox.answer(poll.job, result: result)
    }

    /// Returns the task's token, unless the command has expired.
    private func handOut(_ assignment: Assignment, in pool: WorkerPool, at time: Timestamp) -> Bytes? {
        if let expires = assignment.job?.request.expires, expires < time {
            // If a worker has had it, that one may still report.
            if assignment.tokens.isEmpty { settle(assignment, in: pool, .failure(Fault.expired(expires))) }
            return nil
        }
        handOuts += 1
        let token = Buffer.build { token in
            token.append(term)
            token.append("-")
            token.append(base36: handOuts)
        }
        if assignment.tokens.isEmpty { startTimeout(of: assignment, in: pool) }
        assignment.tokens.append(token)
        pool.byToken[token] = assignment
        agenda.cancel(assignment.lease)
        assignment.lease = agenda.after(pool.plugin.workers?.lease ?? .zero) { [unowned self] in
            offer(assignment, in: pool)
        }
        return token
    }

    /// Undoes a hand-out whose worker had already left.
    private func takeBack(_ assignment: Assignment, in pool: WorkerPool) {
        guard let job = assignment.job, !assignment.isOffered, let token = assignment.tokens.popLast() else { return }
        pool.byToken[token] = nil
        agenda.cancel(assignment.lease.take())
        if assignment.tokens.isEmpty, job.caller == nil { agenda.cancel(assignment.timeout.take()) }
        offer(assignment, in: pool)
    }

    func removeAllPolls() -> [Job] {
        pools.flatMap { exchange(&$0.polls, with: []) }.map(\.job)
    }

    /// For `bus.stats`.
    var stats: JSON {
        let entries = bus.registry.plugins.filter { $0.workers != nil }.map(pool).map { pool -> (String, JSON) in
            let stats: JSON = [
                "waiting": JSON(pool.offeredCount), "out": JSON(pool.assignments.count - pool.offeredCount),
                "idle_workers": JSON(pool.polls.count),
                "last_seen_ms": pool.polls.isEmpty ? pool.lastSeen.map { JSON((bus.uptime - $0) / 1000) } ?? .null : 0,
            ]
            return (pool.plugin.name.string, stats)
        }
        return .object(JSON.Object(entries))
    }
}
