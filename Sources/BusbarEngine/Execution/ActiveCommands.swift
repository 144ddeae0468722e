import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// The commands that have been admitted and are not over: their entities, their deadlines, and the ways that they end.
///
/// A command that finishes inline claims nothing and has no deadline, so with only such commands no books are kept.
final class ActiveCommands {
    struct LatestKey: Hashable {
        let connection: Int
        let plugin: Bytes
        let key: Bytes

        /// Fails unless a newer command may take this one's place.
        init?(_ execution: Execution) {
            guard case .client(let request) = execution.origin, request.caller.keepsOnlyLatest else { return nil }
            connection = request.caller.connection
            plugin = execution.request.command.plugin
            key = execution.request.key
        }
    }

    private let runtime: EngineRuntime
    private let gate: ReplyGate
    private let followUps: FollowUps
    private let broker: WorkerBroker
    private let deduplicator: Deduplicator
    private let order: OrderGuard
    private let crashGuard: CommandCrashGuard
    private let clearance: Clearance
    /// Told of a command that has ended, or has come back from workers without having begun.
    private var onYield: (Execution) -> Void = { _ in }
    private var locks = EntityLocks<Execution>()
    /// The last command for each entity of each connection that keeps only its latest.
    private var latest: [LatestKey: Execution] = [:]

    init(
        runtime: EngineRuntime, gate: ReplyGate, followUps: FollowUps, broker: WorkerBroker, deduplicator: Deduplicator,
        order: OrderGuard, crashGuard: CommandCrashGuard
    ) {
        self.runtime = runtime
        self.gate = gate
        self.followUps = followUps
        self.broker = broker
        self.deduplicator = deduplicator
        self.order = order
        self.crashGuard = crashGuard
        clearance = Clearance(runtime: runtime, gate: gate)
    }

    /// Whether a command's entity has become its own.
    var hasResumable: Bool { locks.hasGranted }

    /// Whether a use case is waiting for something other than a worker.
    var hasSuspendedUseCases: Bool {
        locks.holders.contains { execution in
            guard case .suspended = execution.stage else { return false }
            return execution.workerTask?.isOpen != true
        }
    }

    func nextResumable() -> Execution? { locks.nextGranted() }

    // MARK: Repairs

    func whenYielding(_ action: @escaping (Execution) -> Void) { onYield = action }

    /// Whether a use case or a worker has begun a command on the entity.
    func isInUse(_ entityKey: Bytes) -> Bool {
        guard let holder = locks.holder(of: entityKey) else { return false }
        if holder.batch != nil, case .suspended = holder.stage { return true }
        return hasBegun(holder)
    }

    /// How many clients' commands hold the entity or wait for it.
    func clientCommandCount(for entityKey: Bytes) -> Int { locks.owners(of: entityKey).count { $0.attempt == nil } }

    /// Ends the inputs that wait for an entity which is being erased. They may be days old, and would bring it back.
    func dropInputs(for entityKey: Bytes) {
        for execution in locks.owners(of: entityKey).reversed() where execution.isInput {
            cancel(execution)
            for request in execution.requests { request.supersede() }
        }
    }

    /// Gives a command that is on offer to workers the entity's new state.
    func didRepair(_ entityKey: Bytes, to entity: Entity) {
        guard let execution = locks.holder(of: entityKey), let task = execution.workerTask else { return }
        if let conflict = execution.request.conflict(with: entity) { return fail(execution, conflict) }
        task.replaceState(with: entity.state, version: entity.version)
        execution.waiting?.repairedEntity = entity
    }

    // MARK: Waiting

    /// If the command's entity is taken, puts the command in line and returns `true`.
    @inline(__always)
    func waitIfTaken(_ execution: Execution) throws(Fault) -> Bool {
        guard locks.claimCount(of: execution.entityKey) > 0 else { return false }
        return try waitInLine(execution)
    }

    /// The same for a batch, which takes its place in all its entities' lines at once.
    func waitIfAnyIsTaken(_ execution: Execution) throws(Fault) -> Bool {
        locks.isEmpty ? false : try waitInLine(execution)
    }

    /// Keeps the id for a command that goes to another bus.
    func hold(_ forward: Forward) {
        let execution = forward.execution
        supersedeOlder(than: execution)
        claim([], for: execution)
        execution.waiting?.forward = forward
        if let attempt = execution.attempt { followUps.note(attempt, isInPluginCode: false) }
        updateDeadline(of: execution)
    }

    /// Hears that such a command has left, or is to be sent again.
    func didMove(_ forward: Forward) { updateDeadline(of: forward.execution) }

    private func supersedeOlder(than execution: Execution) {
        guard let older = LatestKey(execution).flatMap({ latest[$0] }), !hasBegun(older),
            older.repeats.allSatisfy(\.caller.keepsOnlyLatest)
        else { return }
        cancel(older)
        for request in older.requests { request.supersede() }
    }

    private func waitInLine(_ execution: Execution) throws(Fault) -> Bool {
        supersedeOlder(than: execution)
        guard let claims = execution.entityKeys.lazy.map(locks.claimCount).max(), claims > 0 else { return false }
        if claims > Limit.commandsBehindEntity, case .client(let request) = execution.origin,
            request.caller.hearsReplies
        {
            throw Fault(.busy, "\(Limit.commandsBehindEntity) commands are already waiting for this entity.")
        }
        claim(execution.entityKeys, for: execution)
        updateDeadline(of: execution)
        return true
    }

    /// Keeps the entity and the id for a command whose use case has suspended.
    func suspend(_ execution: Execution, in task: Task<Void, Never>?, stateBytes: Int) {
        if execution.waiting == nil {
            claim(execution.entityKeys, for: execution)
        } else {
            deduplicator.remember(execution)
        }
        execution.suspend(in: task)
        switch execution.origin {
        case .client(let request): request.charge(bytes: stateBytes)
        case .followUp(let attempt): attempt.charge(bytes: stateBytes)
        }
        didChangeHands(execution)
    }

    /// Hears that a command has gone to workers, or from one to another, or has come back with a report.
    func didChangeHands(_ execution: Execution) {
        guard case .suspended = execution.stage else { return }
        // No worker can crash this process.
        let isInPluginCode = execution.workerTask?.isOpen != true
        switch execution.origin {
        case .client: crashGuard.note(execution, isInPluginCode: isInPluginCode)
        case .followUp(let attempt): followUps.note(attempt, isInPluginCode: isInPluginCode)
        }
        updateDeadline(of: execution)
        if !hasBegun(execution) { onYield(execution) }
    }

    /// Has a request share the outcome of the command that it repeats.
    func join(_ repeated: PendingRequest, to execution: Execution) {
        repeated.isAway = execution.firstRequest?.isAway ?? false
        execution.join(repeated)
        execution.workerTask?.offerAgain()
        guard !hasBegun(execution), let waiting = execution.waiting, let expiry = repeated.expiry else { return }
        if expiry.uptime(in: runtime) < waiting.deadline?.moment ?? .max { updateDeadline(of: execution) }
    }

    /// Ends the commands that wait for workers which a reload has removed, and those whose senders have lost the right.
    func settingsDidChange() {
        for execution in locks.owners {
            let name = execution.request.command.plugin
            if execution.isOver { continue }
            if execution.workerTask?.isOpen == true, runtime.context.catalog[name]?.workers == nil {
                fail(execution, Fault(.unavailable, "The plugin \(name) is no longer served by workers."))
            } else if execution.attempt == nil, !hasBegun(execution) {
                reviewWait(of: execution)
            } else {
                execution.workerTask?.offerAgain()
            }
        }
    }

    private func claim(_ entityKeys: [Bytes], for execution: Execution) {
        execution.wait(holding: locks.claim(entityKeys, for: execution))
        deduplicator.remember(execution)
        if let key = LatestKey(execution) {
            latest[key] = execution
            execution.waiting?.latestKey = key
        }
        execution.attempt?.handOver(
            to: Attempt.Runner(
                hasBegun: { [unowned self] in hasBegun(execution) }, cancel: { [unowned self] in cancel(execution) }))
    }

    // MARK: Deadlines

    /// Whether its use case has started, a worker has had it, or it is at its home.
    private func hasBegun(_ execution: Execution) -> Bool {
        if let forward = execution.waiting?.forward { return !forward.isWaiting }
        if case .inLine = execution.stage { return false }
        guard let task = execution.workerTask, task.isOpen else { return true }
        return task.wasHandedOut
    }

    /// Sets the one deadline that fits what the command is waiting for.
    private func updateDeadline(of execution: Execution) {
        guard let waiting = execution.waiting else { return }
        runtime.deadlines.cancel(waiting.deadline.take())
        let ownExpiry = execution.attempt.flatMap { runtime.expiry(of: $0.followUp) }
        if !hasBegun(execution) {
            var moment = min(ownExpiry ?? .max, workerDeadline(of: execution) ?? .max)
            execution.forEachRequest { moment = min(moment, $0.expiry?.uptime(in: runtime) ?? .max) }
            guard moment < .max else { return }
            waiting.deadline = runtime.deadlines.at(moment) { [unowned self] in reviewWait(of: execution) }
        } else if let task = execution.workerTask, task.isOpen {
            // A follow-up's expiry does not interrupt a lease, but ends the wait for another.
            guard !task.isLeased, let ownExpiry else { return }
            waiting.deadline = runtime.deadlines.at(ownExpiry) { [unowned self] in
                fail(execution, Fault(.expired, GivingUp.expired.message))
            }
        } else if waiting.forward == nil {
            waiting.deadline = runtime.deadlines.after(Limit.useCaseTime) { [unowned self] in
                runtime.context.log(
                    .warning, "\(execution.label) ran for longer than \(Limit.useCaseTime), and is given up.")
                fail(execution, Fault(.unavailable, "The use case ran out of time."), hadItsChance: true, atOnce: true)
            }
        }
    }

    /// When a client's command has waited too long for a first worker, or for its home. A follow-up waits for as long
    /// as it takes, and one that outwaits workers is looked at again after each time-out.
    private func workerDeadline(of execution: Execution) -> Int64? {
        if let forward = execution.waiting?.forward {
            return forward.isPatient ? nil : execution.firstRequest.map { $0.arrival + Forward.patience.microseconds }
        }
        guard case .client(let request) = execution.origin, !request.caller.keepsOnlyLatest,
            let plugin = execution.plugin, let workers = plugin.workers
        else { return nil }
        let since =
            execution.workerTask?.waitingSince ?? broker.waitingSince(arrival: request.arrival, plugin: plugin.name)
        let deadline = since + workers.timeout.microseconds
        guard deadline <= runtime.deadlines.now, execution.outwaitsWorkers else { return deadline }
        return runtime.deadlines.moment(after: max(workers.timeout, .seconds(1)))
    }

    private func reviewWait(of execution: Execution) {
        do {
            try clearance.review(execution)
        } catch {
            return fail(execution, error, atOnce: true)
        }
        guard let deadline = workerDeadline(of: execution), deadline <= runtime.deadlines.now else {
            return updateDeadline(of: execution)
        }
        let cause =
            execution.waiting?.forward.map { "The link \($0.link) could not give its home" } ?? "No worker asked for"
        fail(execution, Fault(.unavailable, "\(cause) this command in time."), atOnce: true)
    }

    // MARK: Ending

    /// Ends a command whose outcome has been recorded.
    @inline(__always)
    func finish(_ execution: Execution, at position: Int64) {
        order.noteRecord(of: execution)
        end(execution, .recorded(position: position))
        if case .followUp(let attempt) = execution.origin { followUps.end(attempt) }
    }

    /// Ends a command for an error of its use case, or of the engine's.
    func fail(_ execution: Execution, after error: any Error) {
        switch error {
        case is ReportTimeout:
            runtime.context.log(
                .warning, "A worker has had \(execution.label) past the time-out, and may still be at it.")
            fail(execution, Fault(.unavailable, "No worker reported in time."), hadItsChance: true, atOnce: true)
        case let error as UndecodableCommand where error.cause.kind == .unknownCase:
            fail(execution, runtime.context.catalog.unknown(execution.request.command))
        case let error as UndecodableCommand:
            fail(execution, Fault(error.cause))
        default:
            let fault = runtime.context.fault(for: error, in: execution.label)
            let isInternal = fault.code == .internal
            fail(execution, fault, hadItsChance: isInternal, detail: isInternal && !(error is Fault) ? "\(error)" : "")
        }
    }

    /// Ends a command with nothing committed. `hadItsChance` says that this counts as an attempt of a follow-up.
    func fail(
        _ execution: Execution, _ fault: Fault, hadItsChance: Bool = false, detail: String = "", atOnce: Bool = false
    ) {
        var ending = CommandEnding.failed
        if execution.plugin != nil {
            runtime.context.failures.add(
                fault, detail: detail, of: execution.request, isSecret: execution.isSecret, at: runtime.commandTime)
        }
        if let attempt = execution.attempt {
            (execution.plugin?.account ?? runtime.context.accounts.unattributed).tally.count(fault.code)
            if let position = followUps.fail(attempt, fault, hadItsChance: hadItsChance, detail: detail) {
                ending = .recorded(position: position)
            }
        }
        if execution.batch != nil { execution.plugin?.account.tally.count(step: fault.code) }
        let isOfWhole = fault.code == .expired || fault.code == .busy
        let told = execution.batch.flatMap { isOfWhole ? nil : fault.at(index: $0.index) } ?? fault
        end(execution, ending)
        for request in execution.requests {
            if atOnce { gate.failAtOnce(request, told) } else { gate.fail(request, told) }
        }
    }

    /// Ends all commands, and returns the requests that waited for them.
    func removeAll() -> [PendingRequest] {
        let executions = locks.owners
        for execution in executions { cancel(execution) }
        precondition(locks.isEmpty, "An entity is held by no command.")
        return executions.flatMap(\.requests)
    }

    /// Ends a command from outside, and answers nobody.
    func cancel(_ execution: Execution) {
        end(execution, .cancelled)
        if let attempt = execution.attempt { followUps.end(attempt) }
    }

    @inline(__always)
    private func end(_ execution: Execution, _ ending: CommandEnding) {
        execution.end()
        crashGuard.end(execution)
        if let waiting = execution.waiting { release(execution, waiting) }
        execution.workerTask?.finish(ending)
    }

    private func release(_ execution: Execution, _ waiting: Execution.Waiting) {
        runtime.deadlines.cancel(waiting.deadline.take())
        locks.release(waiting.claim)
        waiting.forward.take()?.stage = .over
        if let key = waiting.latestKey, latest[key] === execution { latest[key] = nil }
        deduplicator.forget(execution)
        onYield(execution)
        crashGuard.note(execution, isInPluginCode: false)
    }
}
