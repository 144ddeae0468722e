import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// The way to follow-ups and timers for the rest of the engine. Every change to one goes through `append`, which keeps
/// the rows, the flows and the queue in step.
final class FollowUps {
    let store: FollowUpStore
    let scheduler: FollowUpScheduler
    private(set) var flows = FlowTracker()
    private let runtime: EngineRuntime
    private var crashGuard: FollowUpCrashGuard

    init(runtime: EngineRuntime, progress: () -> Void) throws(StoreError) {
        self.runtime = runtime
        crashGuard = FollowUpCrashGuard(notes: runtime.context.environment.crashNotes)
        store = FollowUpStore(ledger: runtime.ledger)
        scheduler = FollowUpScheduler(runtime: runtime, store: store)
        try store.recover { followUp, isParked in
            flows.add(followUp, isParked: isParked)
            scheduler.recover(followUp, isParked: isParked)
            progress()
        }
        scheduler.expiries.whenExpired { [unowned self] in expire($0) }
    }

    var planner: FollowUpPlanner { FollowUpPlanner(runtime: runtime, store: store, flows: flows) }

    // MARK: Changing

    /// Appends a record with what it does to follow-ups.
    func append(
        _ record: borrowing Record, with transaction: consuming Transaction, _ transitions: [FollowUpTransition],
        idFingerprint: UInt32? = nil
    ) {
        if !transitions.isEmpty { transaction.reserve(writes: 3 * transitions.count) }
        for transition in transitions { store.apply(transition, in: &transaction) }
        runtime.ledger.append(record, with: transaction, idFingerprint: idFingerprint)
        flows.apply(transitions)
        for transition in transitions { scheduler.apply(transition, at: transaction.position) }
    }

    /// Drops a follow-up and tells its sender, with a record of its own so that a trace can tell. Returns that record's
    /// position. `erased` is the entity for whose erasure it goes, if it is for one.
    @discardableResult
    func discard(_ followUp: FollowUp, isParked: Bool, erased: Bytes = Bytes()) throws(StoreError) -> Int64 {
        var last = followUp
        if !erased.isEmpty { (last.everyMilliseconds, last.cron) = (0, Bytes()) }
        var transitions: [FollowUpTransition] = [.finish(last)]
        if erased.isEmpty || followUp.source != erased {
            transitions = try GivingUp.discarded.plan(for: last, with: planner, sparing: erased).1
        }
        if isParked { transitions[0] = .discard(last) }
        let shown = erased.isEmpty ? followUp : followUp.blank
        let record = Record(
            .discard, time: runtime.clock.time, flowPosition: followUp.flowPosition, command: followUp.command,
            key: followUp.key, id: followUp.id, data: shown.data, cause: followUp.cause, flow: followUp.flow,
            result: shown.error)
        var transaction = runtime.ledger.begin()
        transaction.end(followUp.ticket)
        let position = transaction.position
        append(record, with: transaction, transitions)
        if !isParked { scheduler.withdraw(followUp) }
        return position
    }

    /// Drops some of an entity's timers and of what is aimed at it, and has what it sent bring nothing back. Returns
    /// whether more may be left.
    func cutOff(_ entity: Bytes, didAppend: (Int64) -> Void) throws(StoreError) -> Bool {
        var slice = Slice(for: runtime.ledger, atMost: runtime.ledger.store.isDistant ? 16 : 256)
        var tickets = try store.namedTickets(of: entity, limit: slice.rows)
        // What is pending goes before what is parked, or it would be let go to run.
        for section in [FollowUpIndex.Section.timers, .pending, .parked] {
            tickets += try store.tickets(of: entity, in: section, limit: slice.rows)
        }
        var hasChanged = false
        for ticket in tickets {
            guard let (followUp, isParked) = try store.unfinished(ticket) else { continue }
            if followUp.ticket.isTimer || followUp.target == entity {
                try discard(followUp, isParked: isParked, erased: entity)
            } else {
                write([.forgetReply(followUp, isParked: isParked)])
            }
            didAppend(runtime.ledger.journal.end.position)
            hasChanged = true
            guard slice.goesOn(after: followUp.data) else { return true }
        }
        return hasChanged ? try cutOff(entity, didAppend: didAppend) : false
    }

    /// Marks the follow-ups that were running when the last process ended.
    func countCrashes(of tickets: Set<Ticket>) {
        let transitions = tickets.sorted().compactMap { ticket -> FollowUpTransition? in
            guard var followUp = try? store.pending(ticket) else { return nil }
            followUp.crashes += 1
            return .update(followUp)
        }
        if !transitions.isEmpty { write(transitions) }
    }

    /// Hears that the clock has been set back, and keeps repeating schedules from stopping until it has caught up.
    func clockWasSetBack() {
        scheduler.timers.clockWasSetBack()
        resumeSchedules(from: Table.clockTimers.range.lowerBound)
    }

    private func resumeSchedules(from start: Bytes) {
        guard runtime.phase == .serving else {
            runtime.deadlines.after(.seconds(1)) { [unowned self] in resumeSchedules(from: start) }
            return
        }
        var timers: [FollowUp] = []
        // A damaged timer is reported when it comes due.
        let skip = { (_: StoreError) in }
        try? runtime.ledger.rows.scanFollowUps(start..<Table.clockTimers.range.upperBound, onDamage: skip) {
            timer in
            timers.append(timer)
            return timers.count < 16 || timers.count < 512 && timer.data.count < 8192
        }
        guard let next = timers.last?.ticket.key(in: .followUps).successor else { return }
        let transitions = timers.flatMap(planner.resume)
        if !transitions.isEmpty { write(transitions) }
        runtime.deadlines.after(.zero) { [unowned self] in resumeSchedules(from: next) }
    }

    private func write(_ transitions: [FollowUpTransition]) {
        append(Record(.housekeeping, time: runtime.clock.time), with: runtime.ledger.begin(), transitions)
    }

    // MARK: Flows

    /// Has `takeStoppedFlows` name the flow once it settles or a step is parked. Returns `false` if that is so already.
    func watch(flow: Int64) -> Bool { flows.watch(flow) }

    func takeStoppedFlows() -> [Int64] { flows.takeStopped() }

    // MARK: Attempts

    var hasReady: Bool { crashGuard.admitsOthers ? scheduler.hasReady : crashGuard.hasSuspectReady }

    /// Loads the next follow-up that may run. Returns `nil` if that one turned out not to be there to run.
    func next() -> Attempt? {
        guard let suspect = crashGuard.nextSuspect() else {
            guard let attempt = scheduler.next(), !crashGuard.detains(attempt) else { return nil }
            return attempt
        }
        guard suspect.isCancelled else { return suspect }
        end(suspect)
        return nil
    }

    /// Throws if a follow-up whose turn has come is to be parked instead.
    func requireRunnable(_ followUp: FollowUp) throws(Fault) {
        guard followUp.crashes < Limit.crashes else {
            throw Fault(.internal, "The daemon crashed \(followUp.crashes) times while it ran this command.")
        }
        guard followUp.cron.isEmpty || Recurrence(of: followUp) != nil else {
            runtime.context.log(
                .error, "A schedule waits, since this machine's database lacks the zone \(followUp.zone).")
            throw Fault(.unavailable, "The schedule's zone is not in the system's database.")
        }
        guard followUp.step <= Limit.flowSteps else {
            throw Fault(
                .tooLarge, "This is step \(followUp.step), and the limit of a flow is \(Limit.flowSteps) steps.")
        }
    }

    /// Says whether the attempt is in a plugin's code, where it could crash the process.
    func note(_ attempt: Attempt, isInPluginCode: Bool) {
        attempt.isWithWorkers = !isInPluginCode
        if isInPluginCode { crashGuard.enter(attempt) } else { crashGuard.leave(attempt) }
    }

    /// Records that it is about to be sent to another bus. Returns that record's position.
    func noteDeparture(of attempt: Attempt) -> Int64 {
        attempt.setDeparture(max(runtime.clock.steady.milliseconds, 1))
        write([.update(attempt.followUp)])
        return runtime.ledger.journal.end.position
    }

    /// Ends an attempt whose follow-up has finished or was cancelled.
    func end(_ attempt: Attempt) {
        crashGuard.leave(attempt)
        scheduler.end(attempt, .gone)
    }

    /// Ends an attempt that failed, and has the follow-up tried again, parked or given up. `hadItsChance` says that its
    /// use case ran. Returns the position of the record that this took, if it took one.
    func fail(_ attempt: Attempt, _ fault: Fault, hadItsChance: Bool, detail: String) -> Int64? {
        crashGuard.leave(attempt)
        let retry = runtime.context.settings.retry
        let hasExpired = attempt.followUp.hasExpired(by: runtime.clock)
        guard runtime.phase == .serving, hadItsChance || !fault.code.isRetryable || hasExpired else {
            let isDisabled = runtime.context.settings.disabledPlugins.contains(attempt.followUp.plugin.string)
            scheduler.end(attempt, .retry(after: isDisabled ? retry.longest : retry.first))
            return nil
        }
        var followUp = attempt.followUp
        let hasCrashed = followUp.crashes >= Limit.crashes
        followUp.attempts += hasCrashed ? followUp.crashes : 1
        followUp.error = fault.json.raw.text
        followUp.detail = Bytes(String(detail.unicodeScalars.prefix(2000)))
        let limit = followUp.attemptLimit > 0 ? followUp.attemptLimit : Int64(retry.attempts)
        let hasAttemptsLeft = fault.code.isRetryable && !hasCrashed && followUp.attempts < limit
        if hasExpired || followUp.givesUp && followUp.departure == 0 && !hasAttemptsLeft {
            let isTimeUp =
                fault.code == .expired || hasExpired && (hasAttemptsLeft || !hadItsChance && fault.code.isRetryable)
            guard giveUp(followUp, isTimeUp ? .expired : GivingUp(after: fault, attempts: followUp.attempts)) else {
                scheduler.end(attempt, .retry(after: retry.first))
                return nil
            }
            scheduler.end(attempt, .gone)
        } else if hasAttemptsLeft {
            write([.update(followUp)])
            scheduler.end(attempt, .retry(after: retry.pause(afterAttempt: Int(followUp.attempts))))
        } else {
            runtime.context.log(
                .warning, "Parked \(followUp.command) on \(followUp.key.string.quoted) as \(followUp.id): \(fault)")
            write(planner.park(followUp, willRecur: !fault.code.isRetryable))
            scheduler.end(attempt, .parked)
        }
        return runtime.ledger.journal.end.position
    }

    // MARK: Giving up

    /// One that is loaded has its command's deadline instead.
    private func expire(_ ticket: Ticket) {
        guard !scheduler.isLoaded(ticket), let followUp = try? store.pending(ticket), followUp.canExpire else { return }
        if giveUp(followUp, .expired) { scheduler.withdraw(followUp) }
    }

    /// Returns `false` if the store could not be read.
    private func giveUp(_ followUp: FollowUp, _ cause: GivingUp) -> Bool {
        guard let (record, transitions) = try? cause.plan(for: followUp, with: planner) else { return false }
        var transaction = runtime.ledger.begin()
        transaction.end(followUp.ticket)
        append(record, with: transaction, transitions)
        runtime.context.statistics.countGivingUp()
        runtime.context.log(
            .warning, "Gave up \(followUp.command) on \(followUp.key.string.quoted) as \(followUp.id). \(cause.message)"
        )
        return true
    }
}
