import BusbarJSON

extension Ledger {
    /// The most that one step removes, so that the commit which carries it stays short.
    private static let stepBytes: Int64 = 4 << 20
    private static let stepBlocks = 2048
    private static let stepDeletions = 2048

    static func key(ofDeletion seq: Int64) -> Bytes {
        Table.deletions.key { $0.append(bigEndian: UInt64(seq), width: 8) }
    }

    /// Puts one small step of pruning into the next commit. Returns whether more is due at once.
    ///
    /// - Parameter keptSeq: Changes above this outlive the age limit, though not the size limit.
    package func prune(now: Timestamp, keepingAbove keptSeq: Int64) throws(StoreError) -> Bool {
        ids.forget(by: retention, now: now, pruned: journal.pruned, synced: journal.synced)
        guard pruning.isEmpty else { return true }
        let cutoff = (now - retention.age).milliseconds
        let start = journal.pruned
        var end = start
        var count = 0
        var isCutShort = false
        try store.forEachBlock(after: start.position, withRecords: false) { block in
            let isTooOld = block.end.milliseconds < cutoff && block.end.seq <= keptSeq
            let isTooMuch = journal.synced.offset - end.offset > retention.size
            guard block.end.position <= journal.synced.position, isTooOld || isTooMuch else { return false }
            // Only what the rows already reflect may go.
            let isCheckpointed = block.end.position <= checkpointer.stored.place.position
            if !isCheckpointed, !checkpointer.isSweeping { checkpointer.isWanted = true }
            isCutShort = !isCheckpointed || count == Self.stepBlocks || end.offset - start.offset >= Self.stepBytes
            if !isCutShort { (end, count) = (block.end, count + 1) }
            return !isCutShort
        }
        guard count > 0 else { return isCutShort }
        journal.pruned = end
        pruning.pruneThrough = end.position
        pruning.trims = Ticket.endings(before: end)
        pruning.rows = [Pruned(place: end).row]
        return isCutShort
    }

    /// Removes some of the deleted entities whose deletions are pruned. Returns whether more are left.
    package func forgetDeletedEntities(now: Timestamp) throws(StoreError) -> Bool {
        guard journal.pruned.seq > 0 else { return false }
        var deletions: [(key: Bytes, entity: Bytes)] = []
        try rows.scan(Table.deletions.range.lowerBound..<Self.key(ofDeletion: journal.pruned.seq + 1)) { key, entity in
            deletions.append((key, entity))
            return deletions.count < Self.stepDeletions
        }
        var writes: [RowWrite] = []
        for deletion in deletions {
            let entity = try rows.entity(at: deletion.entity)
            if !entity.exists, entity.seq <= journal.pruned.seq { writes.append(.remove(deletion.entity)) }
            writes.append(.remove(deletion.key))
        }
        if !writes.isEmpty { write(writes, at: now) }
        return deletions.count == Self.stepDeletions
    }
}
