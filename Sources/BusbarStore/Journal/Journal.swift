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

    private var openRecords = Buffer()
    private var openIDs = Buffer()
    private var openCount: Int64 = 0
    /// Every block that is not yet durable, and a few before them, which live readers are likely to ask for.
    private var recent = Queue<Block>()
    private var recentBytes = 0
    /// After the last record that was handed over in a commit.
    package private(set) var sealed: Place
    private var lastRead: Block?

    private static let blockBytes = 32 << 10
    private static let recentLimit = 2 << 20
    /// About what a database spends on a row besides its values.
    private static let blockOverhead = 64

    init(store: any StoreReader, end: Place, pruned: Place) {
        self.store = store
        self.end = end
        synced = end
        sealed = end
        self.pruned = pruned
    }

    /// The bytes that the next commit will carry.
    package var unsealedBytes: Int { Int(end.offset - sealed.offset) + openRecords.count }
    package var hasUnsealedRecords: Bool { end.position > sealed.position }
    /// The bytes retained.
    package var size: Int64 { synced.offset - pruned.offset }

    // MARK: Appending

    func append(_ encoded: Bytes, isChange: Bool, milliseconds: Int64, idFingerprint: UInt32?) {
        openRecords.append(field: encoded)
        if let idFingerprint {
            openIDs.append(number: openCount)
            openIDs.append(bigEndian: UInt64(idFingerprint), width: 4)
        }
        openCount += 1
        end.position += 1
        if isChange { end.seq += 1 }
        end.milliseconds = max(end.milliseconds, milliseconds)
        if openRecords.count >= Self.blockBytes { closeBlock() }
    }

    private func closeBlock() {
        guard openCount > 0 else { return }
        end.offset += Int64(openRecords.count + openIDs.count + Self.blockOverhead)
        recent.append(Block(end: end, count: openCount, ids: openIDs.bytes(), records: openRecords.bytes()))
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
        return blocks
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
        try block(at: position)?.forEachRecord(from: position) { _, record in
            found = record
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

    /// Whether a change is recent enough to be read without the store.
    package func isInMemory(change seq: Int64) -> Bool { recent.first.map { seq > $0.end.seq - $0.count } ?? false }

    private func block(at position: Int64) throws(StoreError) -> Block? {
        guard position > pruned.position, position <= end.position else { return nil }
        if position > end.position - openCount { closeBlock() }
        if let first = recent.first, position >= first.firstPosition { return firstRecent { $0.position >= position } }
        if let lastRead, (lastRead.firstPosition...lastRead.end.position).contains(position) { return lastRead }
        let block = try check(store.blocks(from: position, limit: 1, withRecords: true).first)
        guard block.firstPosition <= position else { throw Self.gap }
        return block
    }

    package func block(withChange seq: Int64) throws(StoreError) -> Block? {
        guard seq > pruned.seq, seq <= end.seq else { return nil }
        if seq > max(recent.last?.end.seq ?? 0, sealed.seq) { closeBlock() }
        // Where the first block in memory ends at or after the change, only that block can tell whether it has it.
        for known in [recent.first, lastRead] {
            if let known, known.end.seq >= seq, known.end.seq - known.count < seq, try has(seq, known) { return known }
        }
        if let first = recent.first, seq > first.end.seq { return firstRecent { $0.seq >= seq } }
        return try check(store.block(reaching: seq))
    }

    private func has(_ seq: Int64, _ block: Block) throws(StoreError) -> Bool {
        var found = false
        try block.forEachRecord(seqs: Block.changes) { _, first in
            found = first.seq <= seq
            return false
        }
        return found
    }

    private func firstRecent(where isReached: (Place) -> Bool) -> Block {
        var (low, high) = (0, recent.count - 1)
        while low < high {
            let middle = (low + high) / 2
            if isReached(recent[middle].end) { high = middle } else { low = middle + 1 }
        }
        return recent[low]
    }

    private func check(_ stored: StoredBlock?) throws(StoreError) -> Block {
        guard let stored else { throw Self.gap }
        let block = try Block(stored)
        lastRead = block
        return block
    }

    static var gap: StoreError { StoreError(.damaged, "Part of the journal is missing. Run verify.") }
}

extension StoreReader {
    /// Calls `body` with each block after a position, in order, until it returns `false`. Throws if one is missing.
    func forEachBlock(after position: Int64, withRecords: Bool, _ body: (Block) throws(StoreError) -> Bool)
        throws(StoreError)
    {
        var next = position + 1
        while case let page = try blocks(from: next, limit: withRecords ? 16 : 256, withRecords: withRecords),
            !page.isEmpty
        {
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
