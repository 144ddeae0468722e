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

    /// The follow-up with that ticket, if it is yet to finish.
    func unfinished(_ ticket: Ticket) throws(StoreError) -> (followUp: FollowUp, isParked: Bool)? {
        if let pending = try pending(ticket) { return (pending, false) }
        return try ledger.rows.followUp(ticket, in: .parked).map { ($0, true) }
    }

    func unfinished(id: Bytes) throws(StoreError) -> (followUp: FollowUp, isParked: Bool)? {
        guard let ticket = Ticket(id: id), let found = try unfinished(ticket), found.followUp.id == id else {
            return nil
        }
        return found
    }

    /// The first tickets in one section of what an entity has sent, and of what is aimed at it.
    func tickets(of entity: Bytes, in section: FollowUpIndex.Section, limit: Int) throws(StoreError) -> [Ticket] {
        var tickets: [Ticket] = []
        try ledger.rows.scan(FollowUpIndex.range(of: entity, section)) { key, _ throws(StoreError) in
            tickets.append(try FollowUpIndex.ticket(in: key))
            return tickets.count < limit
        }
        return tickets
    }

    /// The tickets of the first timers by name that an entity has set, parked or not.
    func namedTickets(of entity: Bytes, limit: Int) throws(StoreError) -> [Ticket] {
        var tickets: [Ticket] = []
        try ledger.rows.scan(UpcomingReads.timerNames(of: entity)) { _, value throws(StoreError) in
            tickets.append(try Ticket(key: value))
            return tickets.count < limit
        }
        return tickets
    }

    /// The follow-ups with the first of those tickets that are in a table, as many as fill about so many bytes.
    func followUps(_ tickets: [Ticket], in table: Table, bytes: Int) throws(StoreError) -> [FollowUp] {
        let keys = tickets.map { $0.key(in: table) }
        var followUps: [FollowUp] = []
        for case (let key, let row?) in zip(keys, try ledger.rows.values(at: keys, bytes: bytes)) {
            followUps.append(try FollowUp(key: key, value: row))
        }
        return followUps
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
            let parkedRow = parkedTimers > 0 ? try ledger.rows.value(at: Ticket(key: value).key(in: .parked)) : nil
            return try NamedTimer(nameKey: key, value: value, isParked: parkedRow != nil)
        }
    }

    // MARK: Writing

    /// The transaction must then be appended, since the counts change at once.
    func apply(_ transition: FollowUpTransition, in transaction: inout Transaction) {
        switch transition {
        case .add(let followUp):
            transaction.insert(followUp.row, at: followUp.ticket.key(in: .followUps))
            index(followUp, isParked: false, in: &transaction)
            count(followUp.ticket, pending: 1)
        case .finish(let followUp):
            remove(followUp, isParked: false, in: &transaction)
        case .discard(let followUp):
            remove(followUp, isParked: true, in: &transaction)
        case .cancel(let timer):
            for key in [timer.nameKey, timer.ticket.key(in: timer.isParked ? .parked : .followUps)] + timer.indexKeys {
                transaction.remove(key)
            }
            if timer.isParked { count(timer.ticket, parked: -1) } else { count(timer.ticket, pending: -1) }
        case .update(let followUp):
            transaction.put(followUp.row, at: followUp.ticket.key(in: .followUps))
        case .park(let followUp):
            remove(followUp, isParked: false, in: &transaction)
            restore(followUp, isParked: true, in: &transaction)
        case .unpark(let followUp, _):
            remove(followUp, isParked: true, in: &transaction)
            restore(followUp, isParked: false, in: &transaction)
        case .forgetReply(let followUp, let isParked):
            remove(followUp, isParked: isParked, in: &transaction)
            restore(followUp.withoutReply, isParked: isParked, in: &transaction)
        case .dropParked(let ticket, let target):
            transaction.remove(ticket.key(in: .parked))
            for key in FollowUpIndex.keys(
                ticket: ticket, source: Bytes(), target: target, isNamed: false, isParked: true)
            {
                transaction.remove(key)
            }
            count(ticket, parked: -1)
        }
    }

    private func restore(_ followUp: FollowUp, isParked: Bool, in transaction: inout Transaction) {
        transaction.put(followUp.row, at: followUp.ticket.key(in: isParked ? .parked : .followUps))
        index(followUp, isParked: isParked, in: &transaction)
        if isParked { count(followUp.ticket, parked: 1) } else { count(followUp.ticket, pending: 1) }
    }

    private func remove(_ followUp: FollowUp, isParked: Bool, in transaction: inout Transaction) {
        transaction.remove(followUp.ticket.key(in: isParked ? .parked : .followUps))
        if !followUp.name.isEmpty { transaction.remove(followUp.nameKey) }
        for key in FollowUpIndex.keys(of: followUp, isParked: isParked) { transaction.remove(key) }
        if isParked { count(followUp.ticket, parked: -1) } else { count(followUp.ticket, pending: -1) }
    }

    private func index(
        _ followUp: FollowUp, isParked: Bool, mayBeThere: Bool = false, in transaction: inout Transaction
    ) {
        if !followUp.name.isEmpty { transaction.put(NamedTimer(followUp).row, at: followUp.nameKey) }
        for key in FollowUpIndex.keys(of: followUp, isParked: isParked) {
            if mayBeThere { transaction.put(Bytes(), at: key) } else { transaction.insert(Bytes(), at: key) }
        }
    }

    /// Whether every follow-up can be found from its entities. Throws if that cannot come about now.
    func isIndexed(in runtime: EngineRuntime) throws -> Bool {
        guard try ledger.rows.value(at: FollowUpIndex.backlogKey) != nil else { return true }
        try runtime.requireWritable()
        return false
    }

    /// Indexes some of the follow-ups that format 1 stored. Returns whether more are left.
    func indexBacklog() throws(StoreError) -> Bool {
        guard let start = try ledger.rows.value(at: FollowUpIndex.backlogKey) else { return false }
        var transaction = ledger.begin()
        var slice = Slice(for: ledger)
        var next: Bytes?
        // A damaged one is reported when it comes due.
        let ignore = { (_: StoreError) in }
        try ledger.rows.scan(start..<Table.parked.range.upperBound, onDamage: ignore) { key, row throws(StoreError) in
            index(
                try FollowUp(key: key, value: row), isParked: key[0] == Table.parked.rawValue, mayBeThere: true,
                in: &transaction)
            if !slice.goesOn(after: row) { next = key.successor }
            return next == nil
        }
        if let next {
            transaction.put(next, at: FollowUpIndex.backlogKey)
        } else {
            transaction.remove(FollowUpIndex.backlogKey)
        }
        ledger.append(Record(.housekeeping, time: ledger.clock.time), with: transaction)
        return next != nil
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
