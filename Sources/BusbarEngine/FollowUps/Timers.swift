import BusbarJSON
import BusbarStore

/// Finds timers as they come due, and by name. Until then they are only rows, which sort by time.
struct Timers {
    private let rows: Rows
    /// Every timer below this has been found.
    private var cursor = Ticket.firstTimer
    private var nextLook: Int64 = 0
    /// The timers that are yet to finish, parked ones aside.
    var count: Int64 = 0

    /// A look goes only this far ahead, so that it need not wade through all the timers that were cancelled.
    private static let horizonMilliseconds: Int64 = 1000
    private static let mostAtOnce = 2048

    init(rows: Rows) {
        self.rows = rows
    }

    /// When to call `takeDue` next.
    var nextDue: Timestamp? { count > 0 ? Timestamp(milliseconds: nextLook) : nil }

    /// When a timer with that delay is due. It is rounded up, so that none runs early.
    static func due(_ moment: Timestamp) -> Int64 {
        max(min(moment + .microseconds(999), .latest).milliseconds, 1)
    }

    /// Hears of a new row. Returns `false` if the search has passed its place, so that it will not be found.
    mutating func willFind(_ ticket: Ticket) -> Bool {
        guard ticket >= cursor else { return false }
        nextLook = min(nextLook, ticket.due)
        return true
    }

    /// When the first timer that has not been found is due, however far off that is.
    func earliest() throws(StoreError) -> Timestamp? {
        var first: Ticket?
        try rows.scanFollowUps(cursor.key(in: .followUps)..<Table.followUps.range.upperBound) { timer in
            first = timer.ticket
            return false
        }
        return first.map { Timestamp(milliseconds: $0.due) }
    }

    mutating func postpone(from time: Timestamp) {
        nextLook = time.milliseconds + Self.horizonMilliseconds
    }

    mutating func takeDue(at time: Timestamp) throws(StoreError) -> [FollowUp] {
        let now = time.milliseconds
        guard count > 0, now >= nextLook else { return [] }
        let horizon = Ticket(due: now + Self.horizonMilliseconds, position: 0, serial: 0)
        var due: [FollowUp] = []
        var bytes = 0
        var following = horizon
        try rows.scanFollowUps(min(cursor, horizon).key(in: .followUps)..<horizon.key(in: .followUps)) { timer in
            guard timer.ticket.due <= now, due.count < Self.mostAtOnce, bytes < 8 << 20 else {
                following = timer.ticket
                return false
            }
            due.append(timer)
            bytes += timer.data.count
            return true
        }
        cursor = max(cursor, min(following, Ticket(due: now + 1, position: 0, serial: 0)))
        nextLook = following.due
        return due
    }

    // MARK: Names

    static func nameKey(owner: Bytes, name: Bytes) -> Bytes {
        Table.timerNames.key { key in
            key.append(owner)
            key.append(0)
            key.append(name)
        }
    }

    /// The owner's timers that have one of those names, or with `nil` any name.
    func named(_ names: [Bytes]?, of owner: Bytes) throws(StoreError) -> [(nameKey: Bytes, ticket: Ticket)] {
        var found: [(nameKey: Bytes, ticket: Ticket)] = []
        guard let names else {
            try rows.scan(Self.nameKey(owner: owner, name: Bytes()).asPrefix) { key, value throws(StoreError) in
                found.append((key, try Ticket(key: value)))
                return true
            }
            return found
        }
        var seen = Set<Bytes>()
        for name in names where names.count == 1 || seen.insert(name).inserted {
            // No timer has a name too long for a key.
            guard name.count <= 1024, case let key = Self.nameKey(owner: owner, name: name),
                let value = try rows.value(at: key)
            else { continue }
            found.append((key, try Ticket(key: value)))
        }
        return found
    }
}
