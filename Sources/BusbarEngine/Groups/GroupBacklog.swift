import BusbarJSON
import BusbarStore

/// One entity's changes that a group has found and not handled: first those on disk, and then those in memory.
final class GroupLine {
    let entity: Bytes
    /// Whether a member could be given its changes now.
    var isReady = true
    /// The pause after a failure.
    var pause: DeadlineQueue.Alarm?
    fileprivate(set) var row = LineRow()
    fileprivate var seqs: [Int64] = []
    /// The first run of those on disk, while it is in use.
    fileprivate var run: [Int64] = []
    fileprivate var isCrowded = false

    /// Whether it has changes in memory that no member could have now.
    fileprivate var isHeldUp: Bool { !seqs.isEmpty && (!isReady || row.runs > 0) }

    /// Whether all its changes are handled, so that the backlog has let it go.
    var isDone: Bool { row.runs == 0 && seqs.isEmpty }

    fileprivate init(entity: Bytes) {
        self.entity = entity
    }
}

/// Which of a group's changes are not handled yet. Each method that is given a transaction keeps the rows in step.
///
/// It finds changes in the journal only as members ask for them. Those that wait behind one which is out or has failed
/// go to disk in runs, so that however many there are, they take no memory and are never searched for again.
final class GroupBacklog {
    private(set) var row: GroupRow
    private(set) var lines: [Bytes: GroupLine] = [:]
    private let ledger: Ledger
    private let key: Bytes
    private var storedCursor: Int64
    /// Those of `row.open` whose entities are not known yet, after a restart.
    private var unsorted: ArraySlice<Int64>
    /// Those that are to leave `row.open` when it is next stored.
    private var closed: [Int64] = []
    /// The lines that have grown while they were not ready, and by how much.
    private var crowded: (lines: [GroupLine], count: Int) = ([], 0)

    private static let runLength = 512
    private static let crowdLimit = 2048

    init(name: Bytes, row: GroupRow, ledger: Ledger) {
        self.row = row
        self.ledger = ledger
        key = Table.groups.key(name)
        storedCursor = row.cursor
        unsorted = row.open[...]
    }

    func recover(entity: Bytes, row: LineRow) -> GroupLine {
        let line = GroupLine(entity: entity)
        line.row = row
        lines[entity] = line
        return line
    }

    var isEmpty: Bool { lines.isEmpty && unsorted.isEmpty }
    var isAtHead: Bool { unsorted.isEmpty && row.cursor >= ledger.journal.synced.seq }
    var hasMoved: Bool { row.cursor != storedCursor }

    /// The first change that is known not to be handled.
    var oldest: Int64? {
        (lines.values.lazy.filter { $0.row.runs > 0 }.map(\.row.oldest) + row.open.prefix(1)).min()
    }

    /// Moves past changes that are known not to match.
    func skip(to seq: Int64) { row.cursor = max(row.cursor, seq) }

    // MARK: Finding

    /// Reads on in the journal until it has found so many changes that are ready, or has done about so much work.
    /// `didAdd` is told of each new line. Returns the work.
    func search(for wanted: Int, lineLimit: Int, work budget: Int, didAdd: (GroupLine) -> Void) throws(StoreError)
        -> Int
    {
        let head = ledger.journal.synced.seq
        var (found, work) = (0, 0)
        var scratch = Buffer()
        while !isAtHead, found < wanted, work < budget, lines.count < lineLimit || !unsorted.isEmpty {
            let next = unsorted.first ?? row.cursor + 1
            work += ledger.store.isDistant && !ledger.journal.isInMemory(change: next) ? 1024 : 8
            guard let block = try ledger.journal.block(withChange: next, readsOn: true) else { break }
            var isWhole = true
            try block.lendChanges(next...head) { record in
                work += 1
                scratch.removeAll()
                scratch.appendTopic(plugin: record.plugin, key: record.key)
                guard takeIfOpen(record.seq) ?? scratch.lend(to: { $0.hasPrefix(row.topic) }) else { return true }
                if record.seq > row.cursor { (row.cursor, _) = (record.seq, row.open.append(record.seq)) }
                if add(record, didAdd: didAdd) { found += 1 }
                isWhole = found < wanted && (lines.count < lineLimit || !unsorted.isEmpty)
                return isWhole
            }
            work += block.byteCount / 4096
            guard isWhole else { break }
            while let removed = unsorted.first, removed <= block.end.seq { closed.append(unsorted.removeFirst()) }
            skip(to: min(block.end.seq, head))
        }
        return work
    }

    /// Returns `nil` for a change that has not been met before.
    private func takeIfOpen(_ seq: Int64) -> Bool? {
        while let removed = unsorted.first, removed < seq { closed.append(unsorted.removeFirst()) }
        guard seq <= row.cursor else { return nil }
        guard unsorted.first == seq else { return false }
        unsorted.removeFirst()
        return true
    }

    /// Returns whether a member could have the change now.
    private func add(_ record: borrowing Record, didAdd: (GroupLine) -> Void) -> Bool {
        let entity = Entity.key(plugin: record.plugin, key: record.key)
        let line = { (line: inout GroupLine) in line }(&lines[entity, default: GroupLine(entity: entity)])
        if line.isDone { didAdd(line) }
        line.seqs.append(record.seq)
        guard line.isHeldUp else { return true }
        crowded.count += 1
        if !exchange(&line.isCrowded, with: true) { crowded.lines.append(line) }
        return false
    }

    /// Returns whether so many changes wait in memory behind others that they should go to disk. Most wait only for a
    /// delivery to end, so each that is out allows a few more, and those that have moved on are counted out first.
    func reviewCrowding(deliveries: Int) -> Bool {
        let limit = Self.crowdLimit + 4 * deliveries
        guard crowded.count >= limit else { return false }
        for line in crowded.lines { line.isCrowded = line.isHeldUp }
        crowded.lines.removeAll { !$0.isCrowded }
        crowded.count = crowded.lines.reduce(0) { $0 + $1.seqs.count }
        return crowded.count >= limit / 2
    }

    func relieve(in transaction: inout Transaction, keepingDetails: (GroupLine) -> Bytes) {
        for line in exchange(&crowded, with: ([], 0)).lines {
            line.isCrowded = false
            spill(line, in: &transaction)
            transaction.put(keepingDetails(line), at: row.lineKey(line.entity))
        }
    }

    private func spill(_ line: GroupLine, in transaction: inout Transaction) {
        let seqs = exchange(&line.seqs, with: [])
        for start in stride(from: 0, to: seqs.count, by: Self.runLength) {
            let run = seqs[start...].prefix(Self.runLength)
            if line.row.runs == 0 { (line.run, line.row.oldest) = (Array(run), seqs[0]) }
            line.row.runs += 1
            transaction.put(
                Buffer.build { $0.append(seqs: run) }, at: row.runKey(line.entity, endingAt: run[run.endIndex - 1]))
        }
        closed += seqs
    }

    // MARK: Handling

    /// The line's oldest changes. There are never more than a run has, so that they are all in the first if it is
    /// spilt.
    func first(_ count: Int, of line: GroupLine) throws(StoreError) -> [Int64] {
        guard line.row.runs > 0 else {
            let count = min(count, Self.runLength)
            return line.seqs.count <= count ? line.seqs : Array(line.seqs.prefix(count))
        }
        if line.run.isEmpty {
            line.run = try firstRun(in: row.backlog(line.entity))
            guard let oldest = line.run.first else { throw BinaryReader.malformed }
            line.row.oldest = oldest
        }
        return Array(line.run.prefix(count))
    }

    private func firstRun(in range: Range<Bytes>) throws(StoreError) -> [Int64] {
        var run: [Int64] = []
        try ledger.rows.scan(range, expected: 1) { _, value throws(StoreError) in
            var reader = BinaryReader(value)
            run = try reader.seqs()
            return false
        }
        return run
    }

    /// Notes that so many of those which `first` gave are handled.
    func finish(_ count: Int, of line: GroupLine, in transaction: inout Transaction) {
        guard count > 0 else { return }
        if line.row.runs == 0 {
            closed += line.seqs.prefix(count)
            line.seqs.removeFirst(count)
        } else if let last = line.run.last {
            line.run.removeFirst(count)
            let key = row.runKey(line.entity, endingAt: last)
            if line.run.isEmpty {
                transaction.remove(key)
            } else {
                transaction.put(Buffer.build { $0.append(seqs: line.run[...]) }, at: key)
            }
            line.row.runs -= line.run.isEmpty ? 1 : 0
            if line.run.isEmpty, line.row.runs > 0 {
                // If this read fails, the next one tells the member.
                line.run = (try? firstRun(in: row.backlog(line.entity).rest(after: key))) ?? []
            }
            (line.row.oldest, line.row.attempts, line.row.isParked) = (line.run.first ?? last + 1, 0, false)
            if line.row.runs == 0 {
                transaction.remove(row.lineKey(line.entity))
            } else {
                transaction.put(line.row.encoded(), at: row.lineKey(line.entity))
            }
        }
        if line.isDone { lines[line.entity] = nil }
    }

    /// Notes how the attempts at the line's oldest change stand. `parking` has the change's command, and the cause.
    func note(
        attempts: Int64, parking: (command: Bytes, detail: Bytes)?, of line: GroupLine,
        in transaction: inout Transaction
    ) {
        spill(line, in: &transaction)
        (line.row.attempts, line.row.isParked) = (attempts, parking != nil)
        if parking != nil { line.run = [] }
        transaction.put(
            line.row.encoded(command: parking?.command ?? Bytes(), detail: parking?.detail ?? Bytes()),
            at: row.lineKey(line.entity))
    }

    /// Appends a record with those writes and the group's own row, and returns its position.
    @discardableResult
    func store(_ writes: (inout Transaction) -> Void = { _ in }) -> Int64 {
        ledger.write { transaction in
            writes(&transaction)
            var gone = exchange(&closed, with: []).sorted()[...]
            row.open = row.open.filter { seq in
                guard gone.first == seq else { return true }
                gone.removeFirst()
                return false
            }
            storedCursor = row.cursor
            transaction.put(row.encoded, at: key)
        }
    }
}
