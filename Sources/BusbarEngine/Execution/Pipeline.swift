import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// Gives commands their turns: from the inbox or the follow-ups, past their `Admission`, through their use cases, to
/// their records.
final class Pipeline {
    let deduplicator: Deduplicator
    let replies: OutcomeReplies
    let admission: Admission
    /// Given each `bus.*` request in its turn.
    private var performBusCommand: (Request, PendingRequest) -> Void = { _, _ in }

    private let runtime: EngineRuntime
    private let context: NodeContext
    private let ledger: Ledger
    private let gate: ReplyGate
    private let followUps: FollowUps
    private let crashGuard: CommandCrashGuard
    private let clearance: Clearance
    private let active: ActiveCommands
    private let runner: UseCaseRunner
    private let recorder: OutcomeRecorder
    private let batches: BatchRunner
    private let repairs: WaitingRepairs

    private var inbox = Inbox()
    private let urgent = UrgentEntries()
    private var lastCrash: LastCrash
    /// The latest batch to begin, whose entities a distant store should fetch together.
    private weak var upcomingBatch: Batch?
    /// Whether this turn has had more than searches, which must not make way for themselves.
    private var hasServed = false
    private var budget = TurnBudget(began: 0)
    /// The command whose use case is on the stack.
    private var inline: (execution: Execution, stateBytes: Int)?
    /// The task that is working through the commands, until a use case suspends it.
    private var task: Task<Void, Never>?

    init(runtime: EngineRuntime, gate: ReplyGate, followUps: FollowUps, broker: WorkerBroker, indexes: Indexes)
        throws(StoreError)
    {
        self.runtime = runtime
        self.gate = gate
        self.followUps = followUps
        context = runtime.context
        ledger = runtime.ledger
        clearance = Clearance(runtime: runtime, gate: gate)
        deduplicator = try Deduplicator(runtime: runtime)
        let order = OrderGuard(ledger: ledger, deduplicator: deduplicator)
        crashGuard = try CommandCrashGuard(runtime: runtime)
        replies = OutcomeReplies(runtime: runtime, gate: gate, followUps: followUps)
        active = ActiveCommands(
            runtime: runtime, gate: gate, followUps: followUps, broker: broker, deduplicator: deduplicator,
            order: order, crashGuard: crashGuard)
        runner = UseCaseRunner(runtime: runtime, gate: gate, broker: broker, active: active)
        recorder = OutcomeRecorder(
            runtime: runtime, followUps: followUps, indexes: indexes, active: active, replies: replies)
        batches = BatchRunner(
            runtime: runtime, followUps: followUps, indexes: indexes, clearance: clearance, active: active,
            runner: runner, recorder: recorder)
        repairs = WaitingRepairs(runtime: runtime, gate: gate)
        lastCrash = LastCrash(runtime: runtime, followUps: followUps, commands: crashGuard)
        admission = Admission(
            runtime: runtime, followUps: followUps, deduplicator: deduplicator, order: order, clearance: clearance,
            crashGuard: crashGuard, active: active, replies: replies, urgent: urgent)
        admission.onCostlyWork { [unowned self] in noteCostlyWork(for: $0) }
        active.whenYielding { [unowned self] in
            if !repairs.isEmpty { urgent.putFirst(repairs.take(after: $0)) }
        }
        // The ledger would never be freed if this captured the parameter `followUps`, which holds the ledger.
        ledger.rows.upcomingReads = { [unowned self] in
            UpcomingReads(of: upcomingBatch, inbox, self.followUps, in: ledger.rows)
        }
    }

    func onBusCommand(_ perform: @escaping (Request, PendingRequest) -> Void) { performBusCommand = perform }

    var partsForLinks: Forward.Parts {
        Forward.Parts(active: active, recorder: recorder, clearance: clearance, followUps: followUps)
    }

    var hasWork: Bool {
        guard !gate.isFull, !lastCrash.isBeingRecorded else { return false }
        return inbox.hasReady || !urgent.isEmpty || active.hasResumable
            || runtime.phase == .serving && followUps.hasReady
    }

    /// Whether requests are sitting out, or waiting for their senders to read earlier replies.
    var hasPausedRequests: Bool { inbox.hasPaused }
    /// Whether commands that waited for their entities can go on in the next turn.
    var hasResumable: Bool { active.hasResumable }
    var hasSuspendedUseCases: Bool { active.hasSuspendedUseCases }

    // MARK: Arriving

    /// Puts a plugin's command in the inbox, with the fingerprints by which `prefetch` will load its id and its entity.
    @inline(__always)
    func enqueue(_ request: consuming Request, from pending: PendingRequest, plugin: RegisteredPlugin?) {
        let fingerprint = ledger.rows.fingerprint(ofEntity: request.key.unowned, of: request.command.plugin.unowned)
        let execution = Execution(request, from: pending, plugin: plugin, entityFingerprint: fingerprint)
        try? admission.identify(execution, from: pending)
        inbox.append(.command(consume execution), from: pending.caller)
    }

    @inline(never)
    func enqueue(busCommand request: Request, from pending: PendingRequest) {
        if (try? BusCommand(request.command))?.traits.effect == .reads { pending.allowReplay(of: request) }
        inbox.append(.busCommand(request, pending), from: pending.caller)
    }

    /// Has a batch, whose request has just had its turn, looked at next.
    func start(_ batch: Batch, from pending: PendingRequest) {
        let execution = Execution(batch, from: pending, context: context)
        execution.identify(
            as: context.reader(pending.caller), settingsVersion: context.settingsVersion, idFingerprint: nil)
        urgent.putFirst([.command(execution)])
    }

    // MARK: Running

    /// One task runs command after command. If a use case suspends, that task stays with it and a new one goes on.
    func run() {
        budget = TurnBudget(began: context.uptime)
        inbox.resumePaused(at: context.uptime)
        urgent.beginTurn()
        repeat {
            if !budget.isSpent, hasWork { task = context.executor.start { await self.runUntilSuspended() } }
            context.executor.runReady(afterEach: noteSuspension)
        } while !budget.isSpent && hasWork
        // A worker's report, taken just now, has resumed its command.
        context.executor.runReady(afterEach: noteSuspension)
        replies.answerStoppedFlows()
        if exchange(&hasServed, with: false) { runtime.noteBusy() }
    }

    private func runUntilSuspended() async {
        while let (execution, entity) = nextToRun() {
            let stateBytes = entity.view.count + entity.hidden.count
            if runner.goesStraightToWorkers(execution) {
                offerToWorkers(execution, on: entity, stateBytes: stateBytes)
                continue
            }
            inline = (execution, stateBytes)
            if let (batch, _) = execution.batch {
                if ledger.store.isDistant { upcomingBatch = batch }
                await batches.run(batch, as: execution)
            } else {
                do {
                    recorder.conclude(execution, on: entity, with: try await runner.run(execution, on: entity))
                } catch {
                    recorder.conclude(execution, after: error)
                }
            }
            guard inline?.execution === execution else { return }
            inline = nil
            if stateBytes + execution.request.size > TurnBudget.largeBytes || execution.batch?.0.isLarge == true {
                noteCostlyWork(for: execution.firstRequest)
            }
        }
    }

    /// None of the application's code runs around such a command, so it needs no task to suspend in.
    @inline(never)
    private func offerToWorkers(_ execution: Execution, on entity: Entity, stateBytes: Int) {
        crashGuard.rest()
        do {
            try runner.offer(execution, on: entity).whenSettled { [recorder] result in
                switch result {
                case .success(let outcome): recorder.conclude(execution, on: entity, with: outcome)
                case .failure(let error): recorder.conclude(execution, after: error)
                }
            }
            active.suspend(execution, in: nil, stateBytes: stateBytes)
        } catch {
            active.fail(execution, after: error)
        }
    }

    /// Control has come back. If a use case is still unfinished, its entity and id must be kept for it from now on.
    private func noteSuspension() {
        if let (execution, stateBytes) = inline.take() {
            active.suspend(execution, in: task.take(), stateBytes: stateBytes)
        }
        crashGuard.rest()
    }

    private func noteCostlyWork(for request: PendingRequest?) {
        inbox.endTurn()
        guard let restEnd = budget.check(uptime: context.environment.uptime), let request else { return }
        inbox.rest(request.caller.connection, until: restEnd)
    }

    /// Deals with requests until a command needs its use case.
    private func nextToRun() -> (Execution, Entity)? {
        while !budget.isSpent, !gate.isFull {
            switch nextEntry() {
            case nil:
                guard hasWork else { return nil }
            case .busCommand(let request, let pending):
                performBusCommand(request, pending)
                if !BusCommand.find.isNamed(by: request.command), !BusCommand.count.isNamed(by: request.command) {
                    hasServed = true
                }
                if request.size > TurnBudget.largeBytes || !BusCommand.batch.isNamed(by: request.command) {
                    noteCostlyWork(for: pending)
                }
            case .command(let execution):
                hasServed = true
                do {
                    guard try execution.waiting != nil || admission.admit(execution) else { continue }
                    return (execution, try admission.begin(execution))
                } catch {
                    active.fail(execution, after: error)
                }
            }
        }
        return nil
    }

    @inline(__always)
    private func nextEntry() -> Inbox.Entry? {
        budget.count { context.environment.uptime }
        if let entry = urgent.next() { return entry }
        if active.hasResumable, let execution = active.nextResumable() { return .command(execution) }
        if followUps.hasReady, runtime.phase == .serving, !budget.favoursClients || !inbox.hasReady {
            budget.noteFollowUp()
            return followUps.next().map { .command(Execution($0, context: context)) }
        }
        prefetch()
        return inbox.next()
    }

    /// Ids and entities lie scattered over more memory than the processor's caches hold. Those of a later command are
    /// loaded while this one runs.
    @inline(__always)
    private func prefetch() {
        guard case .command(let later) = inbox.peek(3) else { return }
        ledger.prefetch(id: later.idFingerprint, entity: later.entityFingerprint)
    }

    // MARK: Repairs

    /// If a command has begun on the entity, has the call performed again as soon as that is over, and returns `true`.
    func waitIfInUse(_ call: BusCall, entityKey: Bytes) -> Bool {
        guard active.isInUse(entityKey) else { return false }
        repairs.add(call.request, from: call.pending, for: entityKey)
        return true
    }

    func clientCommandCount(for entityKey: Bytes) -> Int { active.clientCommandCount(for: entityKey) }

    func dropInputs(for entityKey: Bytes) { active.dropInputs(for: entityKey) }

    func didRepair(_ entityKey: Bytes, to entity: Entity) { active.didRepair(entityKey, to: entity) }

    // MARK: Changes from outside

    /// Hears that records may be appended, for the first time or after a full disk.
    func didBecomeWritable() {
        deduplicator.storeNames()
        lastCrash.record()
    }

    func didCommit() { lastCrash.didCommit() }

    func settingsDidChange() {
        deduplicator.settingsDidChange()
        crashGuard.forgive()
        active.settingsDidChange()
    }

    /// Ends all commands, and returns the requests that have not been answered.
    func removeAll() -> [PendingRequest] {
        let running = active.removeAll()
        return running
            + (urgent.removeAll() + repairs.removeAll() + inbox.removeAll()).flatMap(\.requests)
    }
}
