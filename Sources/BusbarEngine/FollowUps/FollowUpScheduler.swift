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

    let timers: DueTimers
    private let runtime: EngineRuntime
    private let store: FollowUpStore
    private var queue = FollowUpQueue()
    private var releases = Queue<(position: Int64, release: Release)>()
    /// The timers that have been loaded, so that none runs twice at once, and cancelling one can stop it.
    private var loadedTimers: [Ticket: Attempt] = [:]

    init(runtime: EngineRuntime, store: FollowUpStore) {
        self.runtime = runtime
        self.store = store
        timers = DueTimers(runtime: runtime, store: store)
    }

    var hasReady: Bool { queue.hasReady }

    var timeUntilTimer: Duration? { timers.timeUntilLook(hasRoom: hasRoomForTimers) }

    func upcoming(_ count: Int) -> [Ticket] { queue.upcoming(count) }

    // MARK: Joining the queue

    func recover(_ followUp: FollowUp, isParked: Bool) {
        if isParked { queue.block(for: queued(followUp)) } else { queue.add(queued(followUp)) }
    }

    /// Hears of what the record at that position does.
    func apply(_ transition: FollowUpTransition, at position: Int64) {
        switch transition {
        case .add(let followUp), .unpark(let followUp, _):
            if followUp.ticket.isTimer {
                if !timers.willFind(followUp) { release(due: followUp, after: position) }
            } else if case .add = transition {
                releases.append((position, .add(queued(followUp))))
            } else {
                releases.append((position, .resume(queued(followUp))))
            }
        case .discard(let followUp):
            if !followUp.ticket.isTimer { releases.append((position, .leave(queued(followUp)))) }
        case .cancel(let timer):
            loadedTimers[timer.ticket]?.cancel()
        case .finish, .update, .park, .dropParked:
            break
        }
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
        guard position > runtime.ledger.journal.synced.position else { return queue.add(queued) }
        releases.append((runtime.ledger.journal.end.position, .add(queued)))
    }

    private func hasRoomForTimers(of plugin: Bytes) -> Bool { quota(of: plugin).hasRoomForTimers }

    /// Follow-ups for plugins that do not exist share one, so that their names take no memory.
    private func quota(of plugin: Bytes) -> PluginQuota {
        queue.quota(of: runtime.context.catalog[plugin] == nil ? Bytes() : plugin)
    }

    private func target(plugin: Bytes, key: Bytes) -> UInt64 {
        runtime.ledger.hash(plugin) &* 31 &+ runtime.ledger.hash(key)
    }

    private func queued(_ followUp: FollowUp) -> QueuedFollowUp {
        let target = target(plugin: followUp.plugin, key: followUp.key)
        let pair = followUp.ticket.isTimer ? 0 : (runtime.ledger.hash(followUp.source) &* 31 &+ target) | 1
        return QueuedFollowUp(ticket: followUp.ticket, pair: pair, target: target, quota: quota(of: followUp.plugin))
    }

    // MARK: Running

    /// Loads the follow-up whose turn has come. Returns `nil` if that one is no longer there to run.
    func next() -> Attempt? {
        guard let queued = queue.next() else { return nil }
        if queued.ticket.isTimer { timers.noteTaken(queued) }
        if queued.ticket.isTimer, let running = loadedTimers[queued.ticket] {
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
            .filter { loadedTimers[$0.ticket] == nil }
    }

    func loadAheadOfTurn(_ timer: FollowUp) -> Attempt {
        load(timer, queued(timer), from: .aheadOfTurn(isStillQueued: true))
    }

    func end(_ attempt: Attempt, _ ending: Ending) {
        attempt.end()
        if attempt.queued.ticket.isTimer { loadedTimers[attempt.queued.ticket] = nil }
        if case .queue = attempt.source { queue.leaveTarget(attempt.queued) }
        switch (ending, attempt.source) {
        case (.gone, _): queue.leavePair(attempt.queued)
        case (.parked, _), (.retry, .aheadOfTurn(isStillQueued: true)): break
        case (.retry(let pause), _): retry(attempt.queued, after: pause)
        }
    }

    private func load(_ followUp: FollowUp, _ queued: QueuedFollowUp, from source: Attempt.Source) -> Attempt {
        let attempt = Attempt(followUp, queued: queued, source: source)
        if queued.ticket.isTimer { loadedTimers[queued.ticket] = attempt }
        return attempt
    }

    private func retry(_ queued: QueuedFollowUp, after pause: Duration) {
        runtime.deadlines.after(pause) { [unowned self] in queue.resume(queued) }
    }
}
