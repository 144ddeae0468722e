import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// Judges a command whose turn has come: its sender's rights, its id, and what must go before it on its entity.
final class Admission {
    /// Given each command for a linked entity.
    private var forward: (Execution, _ after: Forward?) throws -> Void = { _, _ in }
    /// Told of a request whose answer took much work.
    private var noteCostlyWork: (PendingRequest) -> Void = { _ in }

    private let runtime: EngineRuntime
    private let context: NodeContext
    private let ledger: Ledger
    private let followUps: FollowUps
    private let deduplicator: Deduplicator
    private let order: OrderGuard
    private let clearance: Clearance
    private let crashGuard: CommandCrashGuard
    private let active: ActiveCommands
    private let replies: OutcomeReplies
    private let urgent: UrgentEntries

    init(
        runtime: EngineRuntime, followUps: FollowUps, deduplicator: Deduplicator, order: OrderGuard,
        clearance: Clearance, crashGuard: CommandCrashGuard, active: ActiveCommands, replies: OutcomeReplies,
        urgent: UrgentEntries
    ) {
        self.runtime = runtime
        self.followUps = followUps
        self.deduplicator = deduplicator
        self.order = order
        self.clearance = clearance
        self.crashGuard = crashGuard
        self.active = active
        self.replies = replies
        self.urgent = urgent
        context = runtime.context
        ledger = runtime.ledger
    }

    func onLinkedCommand(_ forward: @escaping (Execution, _ after: Forward?) throws -> Void) { self.forward = forward }

    func onCostlyWork(_ note: @escaping (PendingRequest) -> Void) { noteCostlyWork = note }

    @inline(__always)
    func identify(_ execution: Execution, from pending: PendingRequest) throws(Fault) {
        let client = try context.client(of: pending.caller)
        let id = execution.request.id.unowned
        let fingerprint = id.isEmpty ? nil : ledger.fingerprint(id: id, client: client.name)
        execution.identify(as: client, settingsVersion: context.settingsVersion, idFingerprint: fingerprint)
    }

    /// Returns whether the command has its entity now. If not, it has been answered or is waiting.
    func admit(_ execution: Execution) throws -> Bool {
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
    func begin(_ execution: Execution) throws -> Entity {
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
            if record.view.count > TurnBudget.largeBytes { noteCostlyWork(pending) }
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
}
