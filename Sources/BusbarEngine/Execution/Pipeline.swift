import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// The way of a command: from the inbox or the follow-ups, past its rights, its id and its entity's line, through its
/// use case, to its record.
final class Pipeline {
    let deduplicator: Deduplicator
    let replies: OutcomeReplies
    /// Given each `bus.*` request in its turn.
    private var performBusCommand: (Request, PendingRequest) -> Void = { _, _ in }

    /// Given each command for a linked entity.
    private var forward: (Execution, _ after: Forward?) throws -> Void = { _, _ in }

    private let runtime: EngineRuntime
    private let context: NodeContext
    private let ledger: Ledger
    private let gate: ReplyGate
    private let followUps: FollowUps
    private let crashGuard: CommandCrashGuard
    private let clearance: Clearance
    private let order: OrderGuard
    private let active: ActiveCommands
    private let runner: UseCaseRunner
    private let recorder: OutcomeRecorder
    private let batches: BatchRunner
    private let repairs: WaitingRepairs

    private var inbox = Inbox()
    private var urgent = UrgentEntries()
    /// The latest batch to begin, whose entities a distant store should fetch together.
    private weak var upcomingBatch: Batch?
    /// Whether this turn has had more than searches, which must not make way for themselves.
    private var hasServed = false
    private var budget = TurnBudget(began: 0)
    /// The command whose use case is on the stack.
    private var inline: (execution: Execution, stateBytes: Int)?
    /// The task that is working through the commands, until a use case suspends it.
    private var task: Task<Void, Never>?
    /// Where the last crash is recorded. Nothing runs until that is durable, or another crash would lose the count.
    private var crashMarksPosition: Int64?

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
        order = OrderGuard(ledger: ledger, deduplicator: deduplicator)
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
            runner: runner,
            recorder: recorder)
        repairs = WaitingRepairs(runtime: runtime, gate: gate)
        active.whenYielding { [unowned self] in
            if !repairs.isEmpty { urgent.putFirst(repairs.take(after: $0)) }
        }
        ledger.rows.upcomingReads = { [unowned self] in
            UpcomingReads(of: upcomingBatch, inbox, self.followUps, in: ledger.rows)
        }
    }

    func onBusCommand(_ perform: @escaping (Request, PendingRequest) -> Void) { performBusCommand = perform }

    func onLinkedCommand(_ forward: @escaping (Execution, _ after: Forward?) throws -> Void) { self.forward = forward }

    var partsForLinks: Forward.Parts {
        Forward.Parts(active: active, recorder: recorder, clearance: clearance, followUps: followUps)
    }

    var hasWork: Bool {
        guard !gate.isFull, crashMarksPosition == nil else { return false }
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
        try? identify(execution, from: pending)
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

    @inline(__always)
    private func identify(_ execution: Execution, from pending: PendingRequest) throws(Fault) {
        let client = try context.client(of: pending.caller)
        let id = execution.request.id.unowned
        let fingerprint = id.isEmpty ? nil : ledger.fingerprint(id: id, client: client.name)
        execution.identify(as: client, settingsVersion: context.settingsVersion, idFingerprint: fingerprint)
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
                    guard try execution.waiting != nil || admit(execution) else { continue }
                    return (execution, try begin(execution))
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

    /// Returns whether the command has its entity now. If not, it has been answered or is waiting.
    private func admit(_ execution: Execution) throws -> Bool {
        if let (batch, _) = execution.batch { return try admit(batch, as: execution) }
        if case .client(let pending) = execution.origin {
            if execution.settingsVersion != context.settingsVersion {
                execution.findPlugin(in: context.catalog)
                try identify(execution, from: pending)
            }
            try execution.client.requireRight(toSend: execution.request.command)
            if let id = execution.idFingerprint,
                !deduplicator.isSurelyNew(id) || execution.request.ageMilliseconds != nil,
                try answerIfRepeated(execution.request, pending, from: execution.client)
            {
                return false
            }
            guard execution.plugin?.offers(execution.request.command.name.unowned) == true else {
                throw context.catalog.unknown(execution.request.command)
            }
        } else if execution.attempt?.isCancelled == true {
            active.cancel(execution)
            return false
        }
        if followUps.scheduler.timers.mayHaveOverdue, try yieldsToOverdueTimers(execution) { return false }
        execution.admit(
            entityKey: ledger.rows.key(
                ofEntity: execution.request.key.unowned, of: execution.request.command.plugin.unowned))
        guard execution.plugin?.isLinked != true else { return try passOn(execution) }
        return try !active.waitIfTaken(execution)
    }

    @inline(never)
    private func passOn(_ execution: Execution) throws -> Bool {
        try runtime.requireWritable()
        if let attempt = execution.attempt { try followUps.requireRunnable(attempt.followUp) }
        // A repeat goes home even past its expiry, since only the home knows whether it has run.
        if execution.request.ageMilliseconds == nil { try clearance.require(for: execution) }
        try forward(execution, order.requireOrForward(for: execution))
        return false
    }

    @inline(never)
    private func admit(_ batch: Batch, as execution: Execution) throws -> Bool {
        for entityKey in batch.entityKeys where followUps.scheduler.timers.mayHaveOverdue {
            let (name, key) = Entity.name(ofRow: entityKey)
            if let plugin = context.catalog[name],
                try runOverdueTimers(of: key, in: plugin, before: .command(execution))
            {
                return false
            }
        }
        return try !active.waitIfAnyIsTaken(execution)
    }

    /// Judges a command whose turn has come, and returns its entity.
    private func begin(_ execution: Execution) throws -> Entity {
        try runtime.requireWritable()
        if let attempt = execution.attempt { try followUps.requireRunnable(attempt.followUp) }
        try clearance.require(for: execution)
        try order.require(for: execution)
        var entity = Entity.absent
        if execution.batch == nil {
            entity = try ledger.rows.entity(at: execution.entityKey, fingerprint: execution.entityFingerprint)
            if let conflict = execution.request.conflict(with: entity) { throw conflict }
        }
        if entity.view.count + entity.hidden.count > TurnBudget.largeBytes,
            execution.firstRequest?.isOverdrawn == true
        {
            throw Fault(.busy, "The states of the commands that are waiting take too much memory.")
        }
        if let attempt = execution.attempt {
            crashGuard.rest()
            followUps.note(attempt, isInPluginCode: true)
        } else {
            try crashGuard.begin(execution)
        }
        if execution.originalID.isEmpty {
            let (ticket, id) = runtime.ids.next(at: ledger.begin().position)
            execution.name(id, ticket: ticket)
        }
        execution.begin(at: runtime.commandTime)
        return entity
    }

    /// If the request's id is known, answers it with that outcome, or leaves it to be, and returns `true`.
    @inline(never)
    func answerIfRepeated(_ request: borrowing Request, _ pending: PendingRequest, from client: Client) throws -> Bool {
        let original: Deduplicator.Original?
        do { original = try deduplicator.original(of: request, from: client, arrival: pending.arrival) } catch {
            if (error as? Fault)?.code == .idReused { try order.noteRepeat(request, from: client) }
            throw error
        }
        switch original {
        case .running(let first):
            active.join(pending, to: first)
        case .recorded(let position, let record):
            try order.noteRepeat(request, from: client)
            let answerable = try RecordReader(ledger: ledger).answerable(record, at: position, for: client)
            replies.answer(pending, as: client, with: answerable, at: position, isDuplicate: true)
            if record.view.count > TurnBudget.largeBytes { noteCostlyWork(for: pending) }
        case nil:
            return false
        }
        return true
    }

    // MARK: Overdue timers

    @inline(never)
    private func yieldsToOverdueTimers(_ execution: Execution) throws -> Bool {
        if let followUp = execution.attempt?.followUp, OverdueTimers.covers(followUp) { return false }
        guard let plugin = execution.plugin else { return false }
        return try runOverdueTimers(of: execution.request.key, in: plugin, before: .command(execution))
    }

    /// If the entity has overdue timers of its own, has them run next and the entry after them, and returns `true`.
    func runOverdueTimers(of key: Bytes, in plugin: RegisteredPlugin, before entry: Inbox.Entry) throws -> Bool {
        guard plugin.isSwift, followUps.scheduler.timers.mayHaveOverdue else { return false }
        let timers = try followUps.scheduler.overdueTimers(plugin: plugin.name, key: key)
        guard !timers.isEmpty else { return false }
        try runtime.requireWritable()
        try urgent.giveChance(to: timers.map(\.ticket))
        let runs = timers.map { Execution(followUps.scheduler.loadAheadOfTurn($0), context: context) }
        urgent.putFirst(runs.map(Inbox.Entry.command) + [entry])
        return true
    }

    // MARK: Repairs

    /// If a command has begun on the entity, has the call performed again as soon as that is over, and returns `true`.
    func waitIfInUse(_ call: BusCall, entityKey: Bytes) -> Bool {
        guard active.isInUse(entityKey) else { return false }
        repairs.add(call.request, from: call.pending, for: entityKey)
        return true
    }

    func clientCommandCount(for entityKey: Bytes) -> Int { active.clientCommandCount(for: entityKey) }

    func didRepair(_ entityKey: Bytes, to entity: Entity) { active.didRepair(entityKey, to: entity) }

    // MARK: Changes from outside

    /// Hears that records may be appended, for the first time or after a full disk.
    func didBecomeWritable() {
        deduplicator.storeNames()
        guard let suspects = context.environment.crashNotes?.suspects, !suspects.isEmpty else { return }
        var tickets = Set<Ticket>()
        var hashes = Set<UInt64>()
        for suspect in suspects {
            switch suspect {
            case .followUp(let ticket): tickets.insert(ticket)
            case .command(let hash): hashes.insert(hash)
            }
        }
        followUps.countCrashes(of: tickets)
        crashGuard.countCrashes(of: hashes)
        crashMarksPosition = ledger.journal.end.position
        didCommit()
    }

    func didCommit() {
        guard let position = crashMarksPosition, position <= ledger.journal.synced.position else { return }
        context.environment.crashNotes?.forgetSuspects()
        crashMarksPosition = nil
    }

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
