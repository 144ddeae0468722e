import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Follow-ups' rows, and all their counts.
///
/// A follow-up is a row that its cause's record writes and its own record removes, which is why it takes effect exactly
/// once.
final class FollowUpStore {
    /// The undelayed follow-ups that are yet to finish, parked ones aside.
    private(set) var pending: Int64 = 0
    /// The timers that are yet to finish, parked ones aside.
    private(set) var timers: Int64 = 0
    private var parkedTimers: Int64 = 0
    private var parkedInFlows: Int64 = 0

    private let ledger: Ledger
    private var storedCounts: (timers: Int64, parked: Int64) = (0, 0)

    private static let countsKey = Table.meta.key("counts")

    init(ledger: Ledger) {
        self.ledger = ledger
    }

    /// Reads the counts, and calls `found` with each undelayed follow-up, the parked ones first. Timers stay on disk.
    func recover(found: (FollowUp, _ isParked: Bool) -> Void) throws(StoreError) {
        for table in [Table.parked, .followUps] {
            try ledger.rows.scanFollowUps(table.range.lowerBound..<Ticket.firstTimer.key(in: table)) { followUp in
                if table == .parked { parkedInFlows += 1 } else { pending += 1 }
                found(followUp, table == .parked)
                return true
            }
        }
        guard let counts = try ledger.rows.value(at: Self.countsKey) else { return }
        var reader = BinaryReader(counts)
        storedCounts = (try reader.number(), try reader.number())
        timers = storedCounts.timers
        parkedTimers = storedCounts.parked - parkedInFlows
    }

    var parked: Int64 { parkedTimers + parkedInFlows }
    /// What counts toward the limit on unfinished follow-ups.
    var unfinished: Int64 { pending + parkedInFlows }
    var hasTimers: Bool { timers + parkedTimers > 0 }

    // MARK: Reading

    func pending(_ ticket: Ticket) throws(StoreError) -> FollowUp? { try ledger.rows.followUp(ticket, in: .followUps) }

    func parked(id: Bytes) throws -> FollowUp {
        guard let ticket = Ticket(id: id), let found = try ledger.rows.followUp(ticket, in: .parked), found.id == id
        else { throw Fault(.notFound, "Nothing is parked under the id \(id.string.quoted).") }
        return found
    }

    func hasRow(at key: Bytes) -> Bool { (try? ledger.rows.value(at: key)) != nil }

    /// The owner's timers that have one of those names, or with `nil` any name.
    func timers(named names: [Bytes]?, of owner: Bytes) throws(StoreError) -> [NamedTimer] {
        guard hasTimers else { return [] }
        var rows: [(key: Bytes, value: Bytes)] = []
        if let names {
            var seen = Set<Bytes>()
            // No timer has a name that is too long for a key.
            for name in names where name.count <= Limit.keyBytes && (names.count == 1 || seen.insert(name).inserted) {
                let key = FollowUp.nameKey(owner: owner, name: name)
                if let value = try ledger.rows.value(at: key) { rows.append((key, value)) }
            }
        } else {
            try ledger.rows.scan(UpcomingReads.timerNames(of: owner)) { key, value in
                rows.append((key, value))
                return true
            }
        }
        return try rows.map { key, value throws(StoreError) in
            let ticket = try Ticket(key: value)
            let parkedRow = parkedTimers > 0 ? try ledger.rows.value(at: ticket.key(in: .parked)) : nil
            return NamedTimer(nameKey: key, ticket: ticket, isParked: parkedRow != nil)
        }
    }

    // MARK: Writing

    /// The transaction must then be appended, since the counts change at once.
    func apply(_ transition: FollowUpTransition, in transaction: inout Transaction) {
        switch transition {
        case .add(let followUp):
            let key = followUp.ticket.key(in: .followUps)
            transaction.insert(followUp.row, at: key)
            if !followUp.name.isEmpty { transaction.put(key, at: followUp.nameKey) }
            count(followUp.ticket, pending: 1)
        case .finish(let followUp):
            transaction.remove(followUp.ticket.key(in: .followUps))
            if !followUp.name.isEmpty { transaction.remove(followUp.nameKey) }
            count(followUp.ticket, pending: -1)
        case .cancel(let timer):
            transaction.remove(timer.nameKey)
            transaction.remove(timer.ticket.key(in: timer.isParked ? .parked : .followUps))
            if timer.isParked { count(timer.ticket, parked: -1) } else { count(timer.ticket, pending: -1) }
        case .update(let followUp):
            transaction.put(followUp.row, at: followUp.ticket.key(in: .followUps))
        case .park(let followUp):
            transaction.remove(followUp.ticket.key(in: .followUps))
            transaction.put(followUp.row, at: followUp.ticket.key(in: .parked))
            count(followUp.ticket, pending: -1, parked: 1)
        case .unpark(let followUp, _):
            transaction.remove(followUp.ticket.key(in: .parked))
            transaction.put(followUp.row, at: followUp.ticket.key(in: .followUps))
            count(followUp.ticket, pending: 1, parked: -1)
        case .discard(let followUp):
            transaction.remove(followUp.ticket.key(in: .parked))
            if !followUp.name.isEmpty { transaction.remove(followUp.nameKey) }
            count(followUp.ticket, parked: -1)
        case .dropParked(let key):
            transaction.remove(key)
            count(.firstTimer, parked: -1)
        }
    }

    /// Stores the counts with the batch that changed them, so that recovery need not count a million timers.
    func storeCounts() {
        guard storedCounts != (timers, parked) else { return }
        storedCounts = (timers, parked)
        let row = Buffer.build { row in
            row.append(number: timers)
            row.append(number: parked)
        }
        ledger.write { $0.put(row, at: Self.countsKey) }
    }

    private func count(_ ticket: Ticket, pending morePending: Int64 = 0, parked moreParked: Int64 = 0) {
        if ticket.isTimer {
            timers += morePending
            parkedTimers += moreParked
        } else {
            pending += morePending
            parkedInFlows += moreParked
        }
        precondition(min(timers, parkedTimers, pending, parkedInFlows) >= 0, "A follow-up has ended twice.")
    }
}
