import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Decides when each follow-up runs: once its row is durable, it is due, and those before it have had their turn.
final class FollowUpScheduler {
    /// What happens in the queue once a record is durable.
    private enum Release {
        case add(QueuedFollowUp)
        /// It was parked, and has kept its place.
        case resume(QueuedFollowUp)
        /// It was discarded, and makes way.
        case leave(QueuedFollowUp)
    }

    /// What becomes of a follow-up when an attempt at it ends.
    enum Ending {
        /// It has finished or was cancelled.
        case gone
        case parked
        case retry(after: Duration)
    }

    /// What holds up a follow-up that is pending.
    enum Wait {
        case worker
        case retry
        case turn
        case parked(id: Bytes)
    }

    let timers: DueTimers
    let expiries: FollowUpExpiries
    private let runtime: EngineRuntime
    private let store: FollowUpStore
    private var queue = FollowUpQueue()
    private var releases = Queue<(position: Int64, release: Release)>()
    /// Those that have been loaded, so that no timer runs twice at once, and cancelling one can stop it.
    private var loaded: [Ticket: Attempt] = [:]
    /// The ends of the pauses before retries.
    private var retries: [Ticket: DeadlineQueue.Alarm] = [:]
    /// The id of the parked follow-up that holds up each pair of entities.
    private var parked: [UInt64: Bytes] = [:]

    init(runtime: EngineRuntime, store: FollowUpStore) {
        self.runtime = runtime
        self.store = store
        timers = DueTimers(runtime: runtime, store: store)
        expiries = FollowUpExpiries(runtime: runtime)
    }

    deinit {
        queue.close()
    }

    var hasReady: Bool { queue.hasReady }

    var timeUntilTimer: Duration? { timers.timeUntilLook(hasRoom: hasRoomForTimers) }

    func upcoming(_ count: Int) -> [Ticket] { queue.upcoming(count) }

    func isLoaded(_ ticket: Ticket) -> Bool { loaded[ticket] != nil }

    func wait(of followUp: FollowUp) -> Wait {
        if let attempt = loaded[followUp.ticket] { return attempt.isWithWorkers ? .worker : .turn }
        if retries[followUp.ticket] != nil { return .retry }
        return parked[queued(followUp).pair].map(Wait.parked) ?? .turn
    }

    /// How many wait behind a parked follow-up.
    func count(behind followUp: FollowUp) -> Int { queue.count(behind: queued(followUp)) }

    // MARK: Joining the queue

    func recover(_ followUp: FollowUp, isParked: Bool) {
        let queued = queued(followUp)
        guard isParked else {
            expiries.watch(followUp)
            return queue.add(queued)
        }
        queue.block(for: queued)
        parked[queued.pair] = followUp.id.detached()
    }

    /// Hears of what the record at that position does.
    func apply(_ transition: FollowUpTransition, at position: Int64) {
        switch transition {
        case .add(let followUp), .unpark(let followUp, _):
            if followUp.ticket.isTimer {
                if !timers.willFind(followUp) { release(due: followUp, after: position) }
            } else if case .add = transition {
                expiries.watch(followUp)
                releases.append((position, .add(queued(followUp))))
            } else {
                parked[queued(followUp).pair] = nil
                releases.append((position, .resume(queued(followUp))))
            }
        case .discard(let followUp):
            guard !followUp.ticket.isTimer else { return }
            parked[queued(followUp).pair] = nil
            releases.append((position, .leave(queued(followUp))))
        case .park(let followUp):
            if !followUp.ticket.isTimer { parked[queued(followUp).pair] = followUp.id.detached() }
        case .finish(let followUp):
            expiries.forget(followUp.ticket)
        case .cancel(let timer):
            expiries.forget(timer.ticket)
            loaded[timer.ticket]?.cancel()
        case .forgetReply(let followUp, _):
            loaded[followUp.ticket]?.forgetReply()
        case .update, .dropParked:
            break
        }
    }

    func hasBegun(_ ticket: Ticket) -> Bool { loaded[ticket]?.hasBegun ?? false }

    /// Hears that a pending follow-up has ended without running, so that it holds up no other.
    func withdraw(_ followUp: FollowUp) {
        if let attempt = loaded[followUp.ticket] { return attempt.cancel() }
        guard let pause = retries.removeValue(forKey: followUp.ticket) else { return queue.withdraw(queued(followUp)) }
        runtime.deadlines.cancel(pause)
        queue.leavePair(queued(followUp))
    }

    func releaseDueTimers() {
        timers.find(hasRoom: hasRoomForTimers) { [unowned self] in release(due: $0, after: $0.ticket.position) }
    }

    /// Lets go what has become durable.
    func releaseDurable() {
        while let (position, release) = releases.first, position <= runtime.ledger.journal.synced.position {
            releases.popFirst()
            switch release {
            case .add(let queued): queue.add(queued)
            case .resume(let queued): queue.resume(queued)
            case .leave(let queued): queue.leavePair(queued)
            }
        }
    }

    private func release(due timer: FollowUp, after position: Int64) {
        let queued = queued(timer)
        timers.noteQueued(timer, target: queued.target)
        expiries.watch(timer)
        guard position > runtime.ledger.journal.synced.position else { return queue.add(queued) }
        releases.append((runtime.ledger.journal.end.position, .add(queued)))
    }

    private func hasRoomForTimers(of plugin: Bytes) -> Bool { quota(of: plugin).hasRoomForTimers }

    /// Follow-ups for plugins that do not exist share one, so that their names take no memory.
    private func quota(of plugin: Bytes) -> PluginQuota {
        queue.quota(of: runtime.context.catalog[plugin] == nil ? Bytes() : plugin)
    }

    private func target(plugin: Bytes, key: Bytes) -> UInt64 {
        runtime.ledger.rows.hash(ofEntity: key.unowned, of: plugin.unowned)
    }

    private func queued(_ followUp: FollowUp) -> QueuedFollowUp {
        let plugin = followUp.plugin
        let target = target(plugin: plugin, key: followUp.key)
        let pair = followUp.ticket.isTimer ? 0 : (runtime.ledger.hash(followUp.source) &* 31 &+ target) | 1
        return QueuedFollowUp(ticket: followUp.ticket, pair: pair, target: target, quota: quota(of: plugin))
    }

    // MARK: Running

    /// Loads the follow-up whose turn has come. Returns `nil` if that one is no longer there to run.
    func next() -> Attempt? {
        guard let queued = queue.next() else { return nil }
        runtime.ledger.prefetch(id: nil, entity: queued.quota.peek(3)?.entityFingerprint)
        if queued.ticket.isTimer { timers.noteTaken(queued) }
        if queued.ticket.isTimer, let running = loaded[queued.ticket] {
            running.missTurn()
            queue.leaveTarget(queued)
            return nil
        }
        do {
            if let followUp = try store.pending(queued.ticket) { return load(followUp, queued, from: .queue) }
            queue.leaveTarget(queued)
            queue.leavePair(queued)
        } catch {
            runtime.context.log(.error, "A follow-up could not be read: \(error)")
            queue.leaveTarget(queued)
            retry(queued, after: runtime.context.settings.retry.longest)
        }
        return nil
    }

    /// The entity's overdue timers that have not been loaded.
    func overdueTimers(plugin: Bytes, key: Bytes) throws(StoreError) -> [FollowUp] {
        try timers.overdue(plugin: plugin, key: key, target: target(plugin: plugin, key: key))
            .filter { loaded[$0.ticket] == nil }
    }

    func loadAheadOfTurn(_ timer: FollowUp) -> Attempt {
        load(timer, queued(timer), from: .aheadOfTurn(isStillQueued: true))
    }

    func end(_ attempt: Attempt, _ ending: Ending) {
        attempt.end()
        loaded[attempt.queued.ticket] = nil
        if case .queue = attempt.source { queue.leaveTarget(attempt.queued) }
        switch (ending, attempt.source) {
        case (.gone, _): queue.leavePair(attempt.queued)
        case (.parked, _), (.retry, .aheadOfTurn(isStillQueued: true)): break
        case (.retry(let pause), _): retry(attempt.queued, after: pause)
        }
    }

    private func load(_ followUp: FollowUp, _ queued: QueuedFollowUp, from source: Attempt.Source) -> Attempt {
        let attempt = Attempt(followUp, queued: queued, source: source)
        loaded[queued.ticket] = attempt
        return attempt
    }

    private func retry(_ queued: QueuedFollowUp, after pause: Duration) {
        retries[queued.ticket] = runtime.deadlines.after(pause) { [unowned self] in
            retries[queued.ticket] = nil
            queue.resume(queued)
        }
    }
}

extension Buffer {
    /// Appends the members that say why a follow-up is pending.
    mutating func appendWait(_ wait: FollowUpScheduler.Wait, attempts: Int64) {
        member("attempts", integer: attempts)
        switch wait {
        case .worker: member("waits_for", string: "worker")
        case .retry: member("waits_for", string: "retry")
        case .turn: member("waits_for", string: "turn")
        case .parked(let id):
            member("waits_for", string: "parked")
            member("behind", string: id)
        }
    }
}
