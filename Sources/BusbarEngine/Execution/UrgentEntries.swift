import BusbarProtocol
import BusbarStore

/// What goes before all else: overdue timers, the request that they were found for, repairs, and a batch that has just
/// had its turn.
final class UrgentEntries {
    /// The next is the last.
    private var entries: [Inbox.Entry] = []
    /// The overdue timers that have been given their chance in this turn.
    private var triedTimers = Set<Ticket>()

    var isEmpty: Bool { entries.isEmpty }

    func beginTurn() {
        if entries.isEmpty, !triedTimers.isEmpty { triedTimers = [] }
    }

    func putFirst(_ more: [Inbox.Entry]) { entries += more.reversed() }

    @inline(__always)
    func next() -> Inbox.Entry? { entries.popLast() }

    /// Throws if a timer is still overdue after one, or the request behind it would go round for ever.
    func giveChance(to timers: [Ticket]) throws(Fault) {
        guard timers.allSatisfy({ triedTimers.insert($0).inserted }) else {
            throw Fault(.unavailable, "This entity has a timer that is overdue, and cannot run just now.")
        }
    }

    /// Returns them in their order.
    func removeAll() -> [Inbox.Entry] { exchange(&entries, with: []).reversed() }
}
