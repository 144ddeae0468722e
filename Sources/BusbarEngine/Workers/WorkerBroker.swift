import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// Hands commands to workers and takes their reports. To the rest of the engine a worker is a use case that suspends,
/// which is how its plugin comes by every guarantee that a Swift plugin has.
final class WorkerBroker {
    /// One plugin's tasks, and the workers that are asking for them.
    private final class Pool {
        let plugin: Bytes
        let tasks: LeaseQueue<WorkerTask>
        let roster = WorkerRoster()
        /// When the release that has superseded a waiting request leaves.
        var takeover: DeadlineQueue.Alarm?
        /// Oldest first.
        var polls: [WorkerPoll] = []
        /// The uptime at which a worker last asked anything, and at which one last asked for tasks.
        var lastSeen: Int64?
        var lastAsked: Int64?

        init(plugin: Bytes, tasks: LeaseQueue<WorkerTask>) {
            self.plugin = plugin
            self.tasks = tasks
        }
    }

    private let runtime: EngineRuntime
    private let gate: ReplyGate
    private var pools: [Pool] = []
    private var handOuts: UInt64 = 0
    private var scratch = Buffer()
    private var hasNews = false
    private var turnsWaited = 0

    init(runtime: EngineRuntime, gate: ReplyGate) {
        self.runtime = runtime
        self.gate = gate
    }

    var hasPollsToServe: Bool { hasNews && !gate.isFull }

    private func pool(of plugin: Bytes) -> Pool {
        for index in pools.indices where pools[index].plugin.unowned == plugin { return pools[index] }
        return addPool(of: plugin)
    }

    @inline(never)
    private func addPool(of plugin: Bytes) -> Pool {
        let tasks = LeaseQueue<WorkerTask>(
            deadlines: runtime.deadlines, makeToken: { [unowned self] in makeToken() },
            didOffer: { [weak self] in self?.hasNews = true }, didLapse: { $0.leaseDidLapse() })
        let pool = Pool(plugin: plugin.detached(), tasks: tasks)
        pools.append(pool)
        return pool
    }

    private func makeToken() -> Bytes {
        handOuts += 1
        scratch.removeAll()
        scratch.append(runtime.ids.term.unowned)
        scratch.append("-")
        scratch.append(base36: handOuts)
        return scratch.bytes()
    }

    // MARK: Commands

    /// The uptime from which a command's wait for a worker counts. Its time in line counts only while no worker asks.
    func waitingSince(arrival: Int64, plugin: Bytes) -> Int64 { waitingSince(arrival: arrival, in: pool(of: plugin)) }

    private func waitingSince(arrival: Int64, in pool: Pool) -> Int64 {
        pool.polls.contains(where: \.isWaiting) ? runtime.deadlines.now : max(arrival, pool.lastAsked ?? arrival)
    }

    func offer(_ description: TaskDescription, of command: AnyObject, arrival: Int64, owner: any WorkerTask.Owner)
        -> WorkerTask
    {
        let pool = pool(of: description.request.command.plugin.unowned)
        return WorkerTask(
            description, of: command, owner: owner, waitingSince: waitingSince(arrival: arrival, in: pool),
            queue: pool.tasks, deadlines: runtime.deadlines)
    }

    /// Ends the waits of the workers that a reload has left without a plugin or without the right.
    func settingsDidChange() {
        for pool in pools {
            for poll in pool.polls where terms(of: poll, in: pool) == nil { poll.stopWaiting() }
        }
    }

    // MARK: Workers

    func isSuperseded(_ worker: WorkerRoster.Identity, in plugin: Bytes) -> Bool {
        pool(of: plugin).roster.isSuperseded(worker, at: runtime.deadlines.now)
    }

    /// Takes a `bus.work` request. It is answered at the end of a turn, once its reports are recorded.
    func receive(
        _ call: BusCall, from worker: WorkerRoster.Identity, for plugin: Bytes, limit: Int, wait: Duration,
        reports: RawJSON?
    ) {
        let pool = pool(of: plugin)
        let poll = WorkerPoll(call.pending, from: worker, limit: limit, wait: wait, deadlines: runtime.deadlines) {
            [weak self] in
            self?.hasNews = true
        }
        pool.roster.beginRequest(of: worker, wantsTasks: limit > 0, at: runtime.deadlines.now)
        var index = 0
        for entry in (reports ?? .null).elements {
            defer { index += 1 }
            if let (token, state) = Report.stateAlone(in: entry), let task = pool.tasks.item(under: token),
                !task.description.hasView
            {
                task.settle(
                    .success(Report.outcome(ofStateAlone: state, on: task.description)), reportedBy: poll, under: token)
            } else {
                take(entry, at: MemberPath("data.done", index: index), from: poll, of: call.client, in: pool)
            }
        }
        pool.polls.append(poll)
        noteSeen(poll, in: pool)
        hasNews = true
    }

    private func noteSeen(_ poll: WorkerPoll, in pool: Pool) {
        pool.lastSeen = runtime.deadlines.now
        if poll.limit > 0 { pool.lastAsked = runtime.deadlines.now }
    }

    private func take(_ entry: RawJSON, at path: MemberPath, from poll: WorkerPoll, of worker: Client, in pool: Pool) {
        guard let token = entry["task"]?.string else {
            return poll.noteRejected(nil, Fault(.badData, "\(path) must be an object whose task is the task's token."))
        }
        guard let task = pool.tasks.item(under: token) else { return poll.noteStale(token) }
        let result: Result<UseCaseOutcome, any Error>
        do throws(Fault) {
            let report = try Report(entry, at: path, plugin: pool.plugin) { command throws(Fault) in
                if command.plugin != pool.plugin { try worker.requireRight(toSend: command) }
                guard !runtime.context.catalog.isSecret(command) else {
                    throw Fault(.badData, "\(path).send names \(command), which is secret and so cannot be stored.")
                }
            }
            guard let outcome = try report.result(on: task.description, by: worker, at: path) else {
                if !changeLease(of: task, under: token, by: report, from: poll, in: pool) { poll.noteStale(token) }
                return
            }
            result = outcome
        } catch {
            poll.noteRejected(token, error)
            result = .failure(PluginFault("The worker's report was rejected: \(error.message)"))
        }
        task.settle(result, reportedBy: poll, under: token)
    }

    /// Passes or extends. Returns `false` if the token is stale.
    private func changeLease(
        of task: WorkerTask, under token: Bytes, by report: Report, from poll: WorkerPoll, in pool: Pool
    ) -> Bool {
        guard case .extend = report else { return task.takeBack(token) }
        guard let lease = runtime.context.catalog[pool.plugin]?.workers?.lease else { return false }
        return task.extend(token, for: lease) { pool.roster.leases(of: poll.worker)() }
    }

    /// Answers the polls that can be. The newest goes first, since an older one's worker is likelier to have left.
    ///
    /// - Parameter areTasksComing: Whether the next turn will offer more. The polls then wait a few turns for those, since
    ///   each exchange with a worker costs a sync.
    func servePolls(areTasksComing: Bool) {
        guard hasPollsToServe else { return }
        turnsWaited = areTasksComing && turnsWaited < 4 ? turnsWaited + 1 : 0
        guard turnsWaited == 0 else { return }
        hasNews = false
        for pool in pools where !pool.polls.isEmpty {
            defer { awaitTakeover(in: pool) }
            // Answering a request leaves its release present, so this holds for all of them.
            let highest = pool.roster.highest(at: runtime.deadlines.now)?.release ?? 0
            for index in pool.polls.indices.reversed() {
                let poll = pool.polls[index]
                let hasTasks = pool.tasks.offeredCount > 0 && poll.worker.release >= highest
                guard !poll.hasOpenReports, !poll.isWaiting || hasTasks else { continue }
                guard !gate.isFull else {
                    hasNews = true
                    return
                }
                pool.polls.remove(at: index)
                answer(poll, in: pool)
            }
        }
    }

    /// Has the requests that wait looked at again when the highest release leaves.
    private func awaitTakeover(in pool: Pool) {
        runtime.deadlines.cancel(pool.takeover.take())
        guard !pool.polls.isEmpty, let moment = pool.roster.highest(at: runtime.deadlines.now)?.leaves else { return }
        pool.takeover = runtime.deadlines.at(moment) { [unowned self] in hasNews = true }
    }

    /// The worker's rights and the plugin's settings, if it may be given tasks now.
    private func terms(of poll: WorkerPoll, in pool: Pool) -> (worker: Client, settings: Settings.Workers)? {
        let worker = runtime.context.reader(poll.request.caller)
        guard runtime.phase == .serving, worker.mayWork(on: pool.plugin),
            let settings = runtime.context.catalog[pool.plugin]?.workers
        else { return nil }
        return (worker, settings)
    }

    private func answer(_ poll: WorkerPoll, in pool: Pool) {
        poll.stopWaiting()
        noteSeen(poll, in: pool)
        let now = runtime.deadlines.now
        let lease = runtime.context.catalog[pool.plugin]?.workers?.lease
        let isSuperseded = pool.roster.isSuperseded(poll.worker, at: now)
        pool.roster.endRequest(of: poll.worker, wantsTasks: poll.limit > 0, at: now, lease: lease ?? .zero)
        var given: [(task: WorkerTask, token: Bytes)] = []
        let result = poll.result(lease: lease, isSuperseded: isSuperseded) { list in
            guard !isSuperseded, let (worker, settings) = terms(of: poll, in: pool) else { return }
            let beginLease = pool.roster.leases(of: poll.worker)
            given.reserveCapacity(min(poll.limit, pool.tasks.offeredCount))
            while given.count < poll.limit, list.count < Limit.pageBytes, let task = pool.tasks.takeNext() {
                let token = task.handOut(
                    to: worker, under: settings, at: runtime.commandTime, in: &list, beginLease: beginLease)
                if let token { given.append((task, token)) }
            }
        }
        gate.answer(poll.request, result: result) { [given] in
            for (task, token) in given { task.takeBack(token) }
        }
    }

    /// Answers the polls that have stored something, since an error could not say so.
    func answerThoseThatReported() {
        for pool in pools {
            let reported = pool.polls.filter(\.request.isStored)
            pool.polls.removeAll(where: \.request.isStored)
            for poll in reported { answer(poll, in: pool) }
        }
    }

    /// Call it once all commands have ended.
    func removeAll() -> [PendingRequest] {
        let polls = pools.flatMap { exchange(&$0.polls, with: []) }
        for poll in polls { poll.stopWaiting() }
        return polls.map(\.request)
    }

    /// For `bus.stats`.
    var stats: JSON {
        let entries = runtime.context.catalog.plugins.filter { $0.workers != nil }.map { plugin -> (String, JSON) in
            let pool = pool(of: plugin.name)
            let silence = pool.lastSeen.map { JSON((runtime.context.uptime - $0) / 1000) } ?? .null
            let stats: JSON = [
                "waiting": JSON(pool.tasks.offeredCount), "out": JSON(pool.tasks.count - pool.tasks.offeredCount),
                "idle_workers": JSON(pool.polls.count), "last_seen_ms": pool.polls.isEmpty ? silence : 0,
                "members": pool.roster.json(at: runtime.context.uptime),
            ]
            return (plugin.name.string, stats)
        }
        return .object(JSON.Object(entries))
    }
}
