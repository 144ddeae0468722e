import BusbarJSON

/// The records in order: those in the store, those on their way there, and the newest of all, not yet in a block.
package final class Journal {
    private let store: any StoreReader
    /// After the last record appended.
    package private(set) var end: Place
    /// After the last record that is durable.
    package private(set) var synced: Place
    /// After the last record that is gone.
    package internal(set) var pruned: Place
    /// The latest time of day in the records that are pruned, in milliseconds, or -1.
    package internal(set) var prunedTime: Int64
    /// What has been removed of each plugin's records, ahead of the others.
    package internal(set) var removals: Removals
    /// Every block that is read has been through these, though the store may still have the bytes.
    package internal(set) var erasures = Erasures() { didSet { readAhead = [] } }
    package let summary: JournalSummary

    private var openRecords = Buffer()
    private var openIDs = Buffer()
    private var openCount: Int64 = 0
    private var openContents = BlockContents()
    /// Every block that is not yet durable, and a few before them, which live readers are likely to ask for.
    private var recent = Queue<Block>()
    private var recentBytes = 0
    /// After the last record that was handed over in a commit.
    package private(set) var sealed: Place
    /// The blocks that were last read from the store, in order.
    private var readAhead: [Block] = []

    static let blockBytes = 32 << 10
    private static let recentLimit = 2 << 20
    /// About what a database spends on a row besides its values.
    static let blockOverhead = 64

    init(store: any StoreReader, end: Place, pruned: Pruned) throws(StoreError) {
        self.store = store
        summary = try JournalSummary(store: store, pruned: pruned.place)
        removals = try Removals.read(from: store) ?? Removals()
        prunedTime = pruned.time
        self.end = end
        synced = end
        sealed = end
        self.pruned = pruned.place
    }

    /// The bytes that the next commit will carry.
    package var unsealedBytes: Int { Int(end.offset - sealed.offset) + openRecords.count }
    package var hasUnsealedRecords: Bool { end.position > sealed.position }
    package var bytesEverSynced: Int64 { synced.offset }
    /// The bytes retained.
    package var size: Int64 { max(synced.offset - pruned.offset - summary.usage.freed, 0) }

    // MARK: Appending

    func append(_ encoded: Bytes, of record: borrowing Record, milliseconds: Int64, idFingerprint: UInt32?) {
        openRecords.append(field: encoded)
        openContents.add(record, bytes: encoded.count)
        if let idFingerprint {
            openIDs.append(number: openCount)
            openIDs.append(bigEndian: UInt64(idFingerprint), width: 4)
        }
        openCount += 1
        end.position += 1
        if record.isChange { end.seq += 1 }
        end.milliseconds = max(end.milliseconds, milliseconds)
        if openRecords.count >= Self.blockBytes { closeBlock() }
    }

    private func closeBlock() {
        guard openCount > 0 else { return }
        end.offset += Int64(openRecords.count + openIDs.count + Self.blockOverhead)
        recent.append(
            Block(
                end: end, count: openCount, ids: openIDs.bytes(), records: openRecords.bytes(),
                contents: exchange(&openContents, with: BlockContents())))
        recentBytes += openRecords.count + 4 * Self.blockOverhead
        openRecords.removeAll()
        openIDs.removeAll()
        openCount = 0
    }

    /// The blocks that no commit has carried yet.
    func seal() -> [Block] {
        closeBlock()
        defer { sealed = end }
        return recentBlocks(after: sealed.position)
    }

    /// Notes that all that was sealed is durable, and returns it.
    func didSync() -> [Block] {
        let blocks = recentBlocks(after: synced.position).filter { $0.end.position <= sealed.position }
        synced = sealed
        while recentBytes > Self.recentLimit, let oldest = recent.first, oldest.end.position <= synced.position {
            recentBytes -= oldest.records.count + 4 * Self.blockOverhead
            recent.popFirst()
        }
        // They have not left memory, so reading them cannot fail.
        return erasures.isEmpty ? blocks : blocks.compactMap { try? erasures.apply(to: $0) }
    }

    /// Hears that the store's blocks up to a position are no longer as they were.
    func forgetBlocks(through position: Int64) {
        readAhead = []
        while let oldest = recent.first, oldest.end.position <= position {
            recentBytes -= oldest.records.count + 4 * Self.blockOverhead
            recent.popFirst()
        }
    }

    private func recentBlocks(after position: Int64) -> [Block] {
        var first = recent.count
        while first > 0, recent[first - 1].end.position > position { first -= 1 }
        return Array(recent[first...])
    }

    // MARK: Reading

    /// The record at a position, unless it is pruned or yet to come.
    package func record(at position: Int64) throws(StoreError) -> Record? {
        var found: Record?
        try block(at: position)?.forEachRecord(from: position) { first, record in
            if first == position { found = record }
            return false
        }
        return found
    }

    /// The change with a seq, unless it is pruned or yet to come.
    package func change(_ seq: Int64) throws(StoreError) -> Record? {
        var found: Record?
        try block(withChange: seq)?.forEachRecord(seqs: seq...seq) { _, record in
            found = record
            return false
        }
        return found
    }

    /// Whether a change can be read without the store.
    package func isInMemory(change seq: Int64) -> Bool {
        recent.first.map { seq > $0.end.seq - $0.count } == true
            || readAhead.first.map { seq > $0.end.seq - $0.count && seq <= readAhead[readAhead.count - 1].end.seq }
                == true
    }

    package func block(at position: Int64) throws(StoreError) -> Block? {
        guard position > pruned.position, position <= end.position else { return nil }
        if position > end.position - openCount { closeBlock() }
        if let first = recent.first, position >= first.firstPosition {
            return try erasures.apply(to: Self.first(in: recent) { $0.position >= position })
        }
        if let first = readAhead.first, let last = readAhead.last,
            (first.firstPosition...last.end.position).contains(position)
        {
            return Self.first(in: readAhead) { $0.position >= position }
        }
        let block = try keep(store.blocks(from: position, limit: 1, withRecords: true))
        guard block.firstPosition <= position else { throw Self.gap }
        return block
    }

    /// The block that has that change, or had it. With `readsOn`, the next ones are fetched with it.
    package func block(withChange seq: Int64, readsOn: Bool = false) throws(StoreError) -> Block? {
        guard seq > pruned.seq, seq <= end.seq else { return nil }
        if seq > max(recent.last?.end.seq ?? 0, sealed.seq) { closeBlock() }
        if let block = try Self.block(withChange: seq, in: recent) { return try erasures.apply(to: block) }
        if let block = try Self.block(withChange: seq, in: readAhead) { return block }
        if readsOn, let last = readAhead.last?.end, last.seq == seq - 1, last.position >= pruned.position {
            _ = try keep(store.blocks(from: last.position + 1, limit: 256, bytes: 256 << 10, withRecords: true))
            if let block = try Self.block(withChange: seq, in: readAhead) { return block }
        }
        return try keep(store.block(reaching: seq).map { [$0] } ?? [])
    }

    private static func block(withChange seq: Int64, in blocks: some RandomAccessCollection<Block>) throws(StoreError)
        -> Block?
    {
        guard let first = blocks.first, let last = blocks.last, seq <= last.end.seq else { return nil }
        guard seq <= first.end.seq else { return Self.first(in: blocks) { $0.seq >= seq } }
        // Only the first block itself can tell whether it has the change.
        guard first.end.seq - first.count < seq else { return nil }
        var found = false
        try first.forEachRecord(seqs: Block.changes) { _, record in
            found = record.seq <= seq
            return false
        }
        return found ? first : nil
    }

    private static func first(in blocks: some RandomAccessCollection<Block>, where isReached: (Place) -> Bool) -> Block
    {
        func block(_ offset: Int) -> Block { blocks[blocks.index(blocks.startIndex, offsetBy: offset)] }
        return block(partition(0..<blocks.count - 1) { !isReached(block($0).end) })
    }

    /// Checks and keeps blocks that have been read, and returns the first.
    private func keep(_ stored: [StoredBlock]) throws(StoreError) -> Block {
        readAhead = []
        for each in stored {
            // Damage further on is an error only to whoever asks for that block.
            guard let block = readAhead.isEmpty ? try Block(each) : try? Block(each),
                readAhead.last.map({ $0.end.position + 1 == block.firstPosition }) != false
            else { break }
            readAhead.append(try erasures.apply(to: block))
        }
        guard let first = readAhead.first else { throw Self.gap }
        return first
    }

    static var gap: StoreError { StoreError(.damaged, "Part of the journal is missing. Run verify.") }
}

extension StoreReader {
    /// Calls `body` with each block after a position, in order, until it returns `false`. Throws if one is missing.
    func forEachBlock(after position: Int64, withRecords: Bool, _ body: (Block) throws(StoreError) -> Bool)
        throws(StoreError)
    {
        var next = position + 1
        // Pruning asks every second, and mostly stops at the first.
        var limit = 1
        while case let page = try blocks(from: next, limit: limit, withRecords: withRecords), !page.isEmpty {
            limit = withRecords ? 16 : 256
            for stored in page {
                let block = try Block(stored, withRecords: withRecords)
                guard block.firstPosition <= next else {
                    throw StoreError(.damaged, "The journal lacks the records \(next) to \(block.firstPosition - 1).")
                }
                guard try body(block) else { return }
                next = block.end.position + 1
            }
        }
    }
}
