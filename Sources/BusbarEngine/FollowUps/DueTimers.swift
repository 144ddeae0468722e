import BusbarJSON
import BusbarStore

/// Watches both clocks for timers that come due, and knows which entities have an overdue timer of their own.
final class DueTimers {
    private let runtime: EngineRuntime
    private let store: FollowUpStore
    private var delayed: TimerIndex
    private var atTimes: TimerIndex
    private var overdue = OverdueTimers()

    init(runtime: EngineRuntime, store: FollowUpStore) {
        self.runtime = runtime
        self.store = store
        delayed = TimerIndex(rows: runtime.ledger.rows, followsClock: false)
        atTimes = TimerIndex(rows: runtime.ledger.rows, followsClock: true)
    }

    /// How long until `find` has work, as far as is known without reading.
    func timeUntilLook(hasRoom: (Bytes) -> Bool) -> Duration? {
        guard store.timers > 0 else { return nil }
        if delayed.canCatchUp(hasRoom: hasRoom) || atTimes.canCatchUp(hasRoom: hasRoom) { return .zero }
        return min(
            Timestamp(milliseconds: delayed.nextLook) - runtime.clock.steady,
            Timestamp(milliseconds: atTimes.nextLook) - runtime.clock.time)
    }

    /// When the first timer that has not been found is due, however far off that is.
    func earliest() throws(StoreError) -> Timestamp? {
        [try delayed.earliest(), try atTimes.earliest()].compactMap(\.self).map(runtime.clock.dueTime).min()
    }

    /// Hears of a new row. Returns `false` if it is due, and will not be found.
    func willFind(_ timer: FollowUp) -> Bool {
        timer.ticket.followsClock
            ? atTimes.willFind(timer.ticket, of: timer.plugin) : delayed.willFind(timer.ticket, of: timer.plugin)
    }

    func find(hasRoom: @escaping (Bytes) -> Bool, take: @escaping (FollowUp) -> Void) {
        guard store.timers > 0 else { return }
        let context = runtime.context
        let receiver = TimerIndex.Receiver(hasRoom: hasRoom, take: take) { damage in
            context.log(.error, "A timer is damaged, and cannot run. \(damage) Run verify.")
        }
        func look(in index: inout TimerIndex, at now: Timestamp) {
            do { try index.findDue(at: now.milliseconds, for: receiver) } catch {
                context.log(.error, "The timers could not be read: \(error)")
                index.postpone(from: now.milliseconds)
            }
        }
        look(in: &delayed, at: runtime.clock.steady)
        look(in: &atTimes, at: runtime.clock.time)
    }

    func clockWasSetBack() { atTimes.rewind(to: runtime.clock.time.milliseconds) }

    // MARK: Overdue timers

    /// Hears that a timer is due, and has joined the queue.
    func noteQueued(_ timer: FollowUp, target: UInt64) {
        guard OverdueTimers.covers(timer), runtime.context.catalog[timer.plugin]?.isSwift == true else { return }
        overdue.insert(timer.ticket, plugin: timer.plugin, target: target)
    }

    /// Hears that a timer's turn has come.
    func noteTaken(_ queued: QueuedFollowUp) {
        if !overdue.isEmpty { overdue.remove(queued.ticket, target: queued.target) }
    }

    /// Whether any entity may have an overdue timer. Mostly none has, which this tells quickly.
    var mayHaveOverdue: Bool {
        store.timers > 0 && !(overdue.isEmpty && delayed.hasFound(dueBy: runtime.clock.steady.milliseconds, of: nil))
    }

    /// Whether any of a plugin's entities may have a timer that was overdue at that reading of the steady clock.
    func mayHaveOverdue(in plugin: Bytes, at moment: Timestamp) -> Bool {
        guard store.timers > 0 else { return false }
        return !delayed.hasFound(dueBy: moment.milliseconds, of: plugin)
            || overdue.contains(plugin: plugin, dueBy: moment.milliseconds)
    }

    /// The overdue timers of an entity, soonest first.
    func overdue(plugin: Bytes, key: Bytes, target: UInt64) throws(StoreError) -> [FollowUp] {
        let now = runtime.clock.steady.milliseconds
        var tickets: [Ticket] = []
        if !delayed.hasFound(dueBy: now, of: plugin) {
            let named = try store.timers(named: nil, of: Entity.key(plugin: plugin, key: key))
            tickets = named.filter { !$0.isParked && $0.ticket.due <= now }.map(\.ticket)
        } else {
            tickets = overdue[plugin, target]
        }
        let durable = tickets.filter { $0.position <= runtime.ledger.journal.synced.position }
        var timers: [FollowUp] = []
        for ticket in durable.sorted() {
            if let timer = try store.pending(ticket), OverdueTimers.covers(timer) { timers.append(timer) }
        }
        return timers
    }
}
