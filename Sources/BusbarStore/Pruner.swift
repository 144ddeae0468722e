import BusbarJSON

/// Decides what is past retention, and gathers its removal for the next commit, a step at a time.
struct Pruner {
    /// One step's removals.
    struct Step {
        var commit = Commit()
        /// Set where the step takes the checkpoint along: the place that it reaches, and the rows to write for that.
        var checkpoint: (place: Place, keys: Set<Bytes>)?
    }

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
    private var step: Step?
    /// How far the store itself is pruned. Readers go by `journal.pruned`, which runs ahead.
    private var stored: Place
    private var sealed: Place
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
        sealed = journal.pruned
        lastOffset = journal.synced.offset
        hasStaleEndings = journal.pruned.position > 0
    }

    var hasStep: Bool { step != nil }

    /// Prepares the next step, unless one is waiting for a commit.
    mutating func prepare(within limits: Limits) throws(StoreError) -> Outlook {
        guard step == nil else { return .moreDue }
        var next = Step()
        defer { if !next.commit.isEmpty { step = next } }
        let outlook = try pruneBlocks(within: limits, into: &next)
        if hasStaleEndings { try trimTimerEndings(into: &next.commit) }
        return hasStaleEndings && outlook == .done ? .moreDue : outlook
    }

    mutating func seal() -> Step {
        sealed = journal.pruned
        return step.take() ?? Step()
    }

    mutating func didCommit() { stored = sealed }

    mutating func didNotCommit() {
        journal.pruned = stored
        step = nil
    }

    private mutating func pruneBlocks(within limits: Limits, into next: inout Step) throws(StoreError) -> Outlook {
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
        try store.forEachBlock(after: start.position, withRecords: movesCheckpoint) { block throws(StoreError) in
            let place = clock.plausible(block.end)
            let isTooOld = place.milliseconds < cutoff && place.seq <= limits.keptSeq
            let isTooMuch = journal.synced.offset - end.offset > limits.retention.size
            guard place.position <= journal.synced.position, isTooOld || isTooMuch else { return false }
            let isCheckpointed = place.position <= limits.checkpoint.position
            if count == Self.stepBlocks || end.offset - start.offset >= budget { outlook = .moreDue }
            if !isCheckpointed, !movesCheckpoint { outlook = .needsCheckpoint }
            guard outlook == .done else { return false }
            if !isCheckpointed {
                try block.lendEachRecord { record throws(StoreError) in keys.formUnion(try record.writtenKeys()) }
            }
            end = place
            count += 1
            return true
        }
        guard count > 0 else { return outlook }
        journal.pruned = end
        hasStaleEndings = true
        let firstKept = Ticket(due: 0, position: end.position + 1, serial: 0)
        next.commit.pruneThrough = end.position
        next.commit.trims = [Table.endings.range.lowerBound..<firstKept.key(in: .endings)]
        next.commit.rows = [Pruned(place: end).row]
        if end.position > limits.checkpoint.position { next.checkpoint = (end, keys) }
        return outlook
    }

    /// Timers' endings sort by when they were due, which is nearly the order of their records.
    private mutating func trimTimerEndings(into commit: inout Commit) throws(StoreError) {
        hasStaleEndings = false
        let delayed = Ticket.firstTimer.key(in: .endings)..<Table.endings.range.upperBound
        for range in [delayed, Table.clockEndings.range] {
            var rows = StoredRows(store, in: range, known: nil) { _ in }
            var last: Bytes?
            var count = 0
            while count < Self.stepRows, let row = try rows.next() {
                var reader = BinaryReader(row.value)
                guard try reader.number() <= journal.pruned.position else { break }
                last = row.key
                count += 1
            }
            if let last { commit.trims.append(range.lowerBound..<last.successor) }
            if count == Self.stepRows { hasStaleEndings = true }
        }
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
        var upcoming = UpcomingReads()
        upcoming.keys = deletions.map(\.entity)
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
