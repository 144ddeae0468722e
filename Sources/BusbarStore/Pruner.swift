import BusbarJSON

/// Decides what is past retention, and gathers its removal for the next commit, a step at a time.
struct Pruner {
    /// What bounds a step.
    struct Limits {
        let retention: Retention
        /// Changes above this outlive the age limit, though not the size limit.
        let keptSeq: Int64
        /// Only what the rows reflect may go.
        let checkpoint: Place
        /// On a full disk there is no room to complete a checkpoint first, so each step moves it on a little.
        let isDiskFull: Bool
    }

    enum Outlook {
        case done
        case moreDue
        case needsCheckpoint
    }

    private let store: any StoreReader
    private let journal: Journal
    private let clock: BusClock
    private var storedTime: Int64
    /// The pass over the entities' latest outcomes that is under way, and how far the journal was pruned at the last.
    private var nextOutcome: Bytes?
    private var forgottenPosition: Int64 = 0
    /// How far the store itself is pruned. Readers go by `journal.pruned`, which runs ahead.
    private var stored: Place
    /// The journal's length at the last step.
    private var lastOffset: Int64
    /// Whether timers' endings may be left whose records are pruned.
    private var hasStaleEndings: Bool
    /// No deletion up to this seq is left to forget.
    private var forgottenSeq: Int64 = 0

    /// A step removes about this much, so that the commit which carries it stays short.
    private static let stepBytes: Int64 = 4 << 20
    private static let stepBlocks = 2048
    private static let stepRows = 4096

    init(store: any StoreReader, journal: Journal, clock: BusClock) {
        self.store = store
        self.journal = journal
        self.clock = clock
        stored = journal.pruned
        storedTime = journal.prunedTime
        lastOffset = journal.synced.offset
        hasStaleEndings = journal.pruned.position > 0
    }

    mutating func prepare(within limits: Limits, into step: inout Upkeep) throws(StoreError) -> Outlook {
        let outlook = try pruneBlocks(within: limits, into: &step)
        if hasStaleEndings { try trimTimerEndings(into: &step.commit) }
        return hasStaleEndings && outlook == .done ? .moreDue : outlook
    }

    mutating func finishStep(wasCommitted: Bool) {
        if wasCommitted { (stored, storedTime) = (journal.pruned, journal.prunedTime) }
        (journal.pruned, journal.prunedTime) = (stored, storedTime)
    }

    private mutating func pruneBlocks(within limits: Limits, into next: inout Upkeep) throws(StoreError) -> Outlook {
        let cutoff = clock.measured - limits.retention.age.milliseconds
        let start = journal.pruned
        // A step outpaces what has been appended since the last one, so pruning keeps up with any load.
        let appended = journal.synced.offset - exchange(&lastOffset, with: journal.synced.offset)
        let budget = limits.isDiskFull ? Self.stepBytes / 4 : Self.stepBytes + 2 * min(appended, 4 * Self.stepBytes)
        let movesCheckpoint = limits.isDiskFull && !journal.hasUnsealedRecords
        var end = start
        var count = 0
        var keys = Set<Bytes>()
        var outlook = Outlook.done
        var removed = Usage()
        var time = journal.prunedTime
        try store.forEachBlock(after: start.position, withRecords: movesCheckpoint) { block throws(StoreError) in
            let place = clock.plausible(block.end)
            let isTooOld = place.milliseconds < cutoff && place.seq <= limits.keptSeq
            let isTooMuch = journal.size - (end.offset - start.offset - removed.freed) > limits.retention.size
            guard place.position <= journal.synced.position, isTooOld || isTooMuch else { return false }
            let isCheckpointed = place.position <= limits.checkpoint.position
            if count == Self.stepBlocks || end.offset - start.offset >= budget { outlook = .moreDue }
            if !isCheckpointed, !movesCheckpoint { outlook = .needsCheckpoint }
            guard outlook == .done else { return false }
            if !isCheckpointed {
                try block.lendEachRecord { record throws(StoreError) in keys.formUnion(try record.writtenKeys()) }
            }
            end = place
            removed.add(block.contents.usage)
            time = max(time, block.contents.times.latest)
            count += 1
            return true
        }
        guard count > 0 else { return outlook }
        journal.pruned = end
        // A clock that was once far ahead must not make all of the past unknown for good.
        journal.prunedTime = min(time, clock.time.milliseconds)
        next.removed = removed
        hasStaleEndings = true
        let firstKept = Ticket(due: 0, position: end.position + 1, serial: 0)
        next.commit.pruneThrough = end.position
        next.commit.trims = [Table.endings.range.lowerBound..<firstKept.key(in: .endings)]
        next.commit.rows = [Pruned(place: end, time: journal.prunedTime).row]
        if end.position > limits.checkpoint.position { next.checkpoint = (end, keys) }
        return outlook
    }

    /// Timers' endings sort by when they were due, which is nearly the order of their records.
    private mutating func trimTimerEndings(into commit: inout Commit) throws(StoreError) {
        hasStaleEndings = false
        let delayed = Ticket.firstTimer.key(in: .endings)..<Table.endings.range.upperBound
        for range in [delayed, Table.clockEndings.range] {
            var rows = StoredRows(store, in: range, known: nil) { _ in }
            var end: Bytes?
            var count = 0
            while count < Self.stepRows, let row = try rows.next() {
                var reader = BinaryReader(row.value)
                guard try reader.number() <= journal.pruned.position else { break }
                end = row.key.successor
                count += 1
            }
            if let end { commit.trims.append(range.lowerBound..<end) }
            if count == Self.stepRows { hasStaleEndings = true }
        }
    }

    /// Removes some of the rows that lead to an entity's latest outcome, where that is pruned. Returns whether more are
    /// likely to be left.
    mutating func forgetOutcomes(in rows: Rows, through transaction: inout Transaction) throws(StoreError) -> Bool {
        let pruned = journal.pruned.position
        if nextOutcome == nil, exchange(&forgottenPosition, with: pruned) == pruned { return false }
        var (seen, stale) = (0, 0)
        var next: Bytes?
        try rows.scan((nextOutcome ?? Table.outcomes.range.lowerBound)..<Table.outcomes.range.upperBound) {
            key, value throws(StoreError) in
            var reader = BinaryReader(value)
            if try reader.number() <= pruned {
                transaction.remove(key)
                stale += 1
            }
            seen += 1
            if seen == 1024 { next = key.successor }
            return next == nil
        }
        nextOutcome = next
        return next != nil && stale > seen / 8
    }

    /// Removes some of the deleted entities whose deletions are pruned. Returns whether more are left.
    mutating func forgetDeletedEntities(in rows: Rows, through transaction: inout Transaction) throws(StoreError)
        -> Bool
    {
        let pruned = journal.pruned.seq
        guard forgottenSeq < pruned else { return false }
        var deletions: [(key: Bytes, entity: Bytes)] = []
        let limit = store.isDistant ? 256 : 2048
        try rows.scan(Table.key(ofDeletion: forgottenSeq + 1)..<Table.key(ofDeletion: pruned + 1)) { key, entity in
            deletions.append((key, entity))
            return deletions.count < limit
        }
        let upcoming = UpcomingReads(keys: deletions.map(\.entity))
        let usual = rows.upcomingReads
        rows.upcomingReads = { upcoming }
        defer { rows.upcomingReads = usual }
        for deletion in deletions {
            let entity = try rows.entity(at: deletion.entity)
            if !entity.exists, entity.seq <= pruned { transaction.remove(deletion.entity) }
            transaction.remove(deletion.key)
        }
        guard deletions.count == limit, let last = deletions.last else {
            forgottenSeq = pruned
            return false
        }
        var reader = BinaryReader(last.key, at: 1)
        forgottenSeq = Int64(try reader.bigEndian(width: 8))
        return true
    }
}
