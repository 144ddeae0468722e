import BusbarJSON
import BusbarStore

/// Finds the timers of one clock as they come due. Until then they are only rows, which sort by time.
///
/// The timers of a plugin that has no room for more are passed over, and fetched when it has. So one plugin's backlog
/// stays on disk, and holds up no other's timers.
struct TimerIndex {
    /// Whoever takes the timers that are found.
    struct Receiver {
        let hasRoom: (_ plugin: Bytes) -> Bool
        let take: (FollowUp) -> Void
        let onDamage: (StoreError) -> Void
    }

    private let rows: Rows
    /// The lowest ticket that a timer of this clock can have.
    private let first: Ticket
    /// Every timer below this has been found or passed over.
    private var cursor: Ticket
    /// For each plugin that has been passed over, its first timer that has not been found.
    private var passedOver: [Bytes: Ticket] = [:]
    /// When to call `findDue` next.
    private(set) var nextLook: Int64 = 0
    /// A look goes only this far ahead, so that it need not wade through all the timers that were cancelled.
    private let horizonMilliseconds: Int64

    private static let rowsAtOnce = 1024
    private static let bytesAtOnce = 4 << 20

    init(rows: Rows, followsClock: Bool) {
        self.rows = rows
        first = Ticket(due: 1, position: 0, serial: followsClock ? Ticket.clockFlag : 0)
        cursor = first
        horizonMilliseconds = followsClock ? 60_000 : 1000
    }

    /// Whether every timer that is due by then has been found, for that plugin or, with `nil`, for all.
    func hasFound(dueBy moment: Int64, of plugin: Bytes?) -> Bool {
        guard nextLook > moment else { return false }
        guard let plugin else { return passedOver.isEmpty }
        return passedOver[plugin].map { $0.due > moment } ?? true
    }

    /// Whether timers were passed over for a plugin that has room for them now.
    func canCatchUp(hasRoom: (Bytes) -> Bool) -> Bool { passedOver.keys.contains(where: hasRoom) }

    /// Hears of a new row. Returns `false` if the search has passed its place, so that it will not be found.
    mutating func willFind(_ ticket: Ticket, of plugin: Bytes) -> Bool {
        guard ticket >= cursor else { return passedOver[plugin].map { ticket >= $0 } ?? false }
        nextLook = min(nextLook, ticket.due)
        return true
    }

    /// When the first timer that has not been found is due, however far off that is.
    func earliest() throws(StoreError) -> Ticket? {
        var found: Ticket?
        try rows.scanFollowUps(key(cursor)..<key(boundary(Timestamp.latest.milliseconds + 1))) { timer in
            found = timer.ticket
            return false
        }
        return found
    }

    /// Hears that the clock has been set back.
    mutating func rewind(to now: Int64) {
        cursor = min(cursor, boundary(now))
        nextLook = 0
    }

    mutating func postpone(from now: Int64) { nextLook = now + 1000 }

    /// Hands some of the timers that are due to the receiver.
    mutating func findDue(at now: Int64, for receiver: Receiver) throws(StoreError) {
        for (plugin, start) in passedOver.sorted(by: { $0.key < $1.key }) where receiver.hasRoom(plugin) {
            let next = try scan(min(start, cursor)..<cursor, dueBy: .max, onDamage: receiver.onDamage) { timer in
                if timer.plugin == plugin { receiver.take(timer) }
            }
            passedOver[plugin] = next
        }
        guard now >= nextLook else { return }
        let horizon = boundary(now + horizonMilliseconds)
        var passed = passedOver
        defer { passedOver = passed }
        var reached = cursor
        defer { cursor = max(cursor, reached) }
        let next = try scan(min(cursor, horizon)..<horizon, dueBy: now, onDamage: receiver.onDamage) { timer in
            reached = Ticket(due: timer.ticket.due, position: timer.ticket.position, serial: timer.ticket.serial &+ 1)
            guard passed[timer.plugin] == nil else { return }
            if receiver.hasRoom(timer.plugin) {
                receiver.take(timer)
            } else {
                passed[timer.plugin.detached()] = timer.ticket
            }
        }
        reached = min(next ?? horizon, boundary(now + 1))
        nextLook = (next ?? horizon).due
    }

    /// Visits a bounded run of the timers in a range that are due. Returns the first that it did not visit.
    private func scan(
        _ range: Range<Ticket>, dueBy moment: Int64, onDamage: @escaping (StoreError) -> Void, visit: (FollowUp) -> Void
    )
        throws(StoreError) -> Ticket?
    {
        var next: Ticket?
        var count = 0
        var bytes = 0
        try rows.scanFollowUps(key(range.lowerBound)..<key(range.upperBound), onDamage: onDamage) { timer in
            guard timer.ticket.due <= moment, count < Self.rowsAtOnce, bytes < Self.bytesAtOnce else {
                next = timer.ticket
                return false
            }
            count += 1
            bytes += timer.data.count
            visit(timer)
            return true
        }
        return next
    }

    private func boundary(_ due: Int64) -> Ticket { Ticket(due: max(due, 1), position: 0, serial: first.serial) }

    private func key(_ ticket: Ticket) -> Bytes { ticket.key(in: .followUps) }
}
