import BusbarJSON

/// Rebuilds what a ledger keeps in memory, from a store's checkpoint and the journal after it.
struct Recovery {
    let checkpoint: Checkpoint
    let pruned: Place
    let prunedTime: Int64
    private let store: any StoreReader
    private let identity: Identity

    init(of store: any StoreReader, identity: Identity) throws(StoreError) {
        self.store = store
        self.identity = identity
        checkpoint = try Checkpoint.read(from: store) ?? Checkpoint()
        let row = try Pruned.read(from: store) ?? Pruned()
        (pruned, prunedTime) = (row.place, row.time)
        let position = checkpoint.place.position
        if position > pruned.position, try store.blocks(from: position, limit: 1, withRecords: false).isEmpty {
            throw StoreError(.damaged, "The journal ends short of its checkpoint at record \(position). Run verify.")
        }
    }

    /// The index of the ids that are still to be remembered, from the blocks' summaries.
    func ids(hash: KeyedHash, origin: ClockRow.Origin?, retention: Retention, progress: () -> Void) throws(StoreError)
        -> IDIndex
    {
        var since = checkpoint.idsSinceMilliseconds
        if checkpoint.place.position <= origin?.position ?? .max {
            // Format 1 began this at the store's creation, and kept it on the time of day.
            since = since == identity.createdMilliseconds ? 0 : min(since, origin.map { $0.milliseconds + 1 } ?? .max)
        }
        let ids = IDIndex(hash: hash, floor: max(checkpoint.idFloor, pruned.position), sinceMilliseconds: since)
        let pruned = origin?.plausible(pruned) ?? pruned
        try store.forEachBlock(after: ids.floor, withRecords: false) { block throws(StoreError) in
            var count = 0
            try block.forEachID { _, fingerprint in ids.prefetch(fingerprint) }
            try block.forEachID { position, fingerprint in
                ids.insert(fingerprint, at: position)
                count += 1
            }
            let end = origin?.plausible(block.end) ?? block.end
            ids.note(count, upTo: end)
            // The clock is not known until the journal's end is, so only the limit on their number counts here.
            ids.forget(by: retention, now: 0, pruned: pruned, synced: end)
            progress()
            return true
        }
        return ids
    }

    /// Applies the records after the checkpoint, and returns the journal's end. What an unfinished checkpoint has
    /// stored is left out, or the rows of two checkpoints would be in memory at once.
    func replay(into rows: Rows, progress: () -> Void) throws(StoreError) -> Place {
        var end = checkpoint.place
        var scratch = Buffer()
        try store.forEachBlock(after: end.position, withRecords: true) { block throws(StoreError) in
            let swept = checkpoint.progress.flatMap { block.end.position <= $0.position ? $0.next : nil }
            try block.lendEachRecord { record throws(StoreError) in
                rows.apply(record, writes: try record.writes(), scratch: &scratch) { swept?.isPast($0) != true }
            }
            end = block.end
            progress()
            return true
        }
        return end
    }
}

extension Rows {
    /// Makes the rows reflect a record.
    @inline(__always)
    func apply(
        _ record: borrowing Record, writes: [RowWrite], scratch: inout Buffer,
        where isWanted: (_ key: Bytes) -> Bool = { _ in true }
    ) {
        if record.isChange {
            scratch.removeAll()
            Entity.appendKey(plugin: record.plugin, key: record.key, to: &scratch)
            let keyCount = scratch.count
            record.appendEntityRow(to: &scratch)
            let deletion = record.view.isEmpty ? Table.key(ofDeletion: record.seq) : nil
            scratch.lend { both in
                let key = both.slice(0..<keyCount)
                if isWanted(key) { write(key, value: both.slice(from: keyCount)) }
                if let deletion, isWanted(deletion) { write(deletion, value: key) }
            }
        }
        for index in writes.indices where isWanted(writes[index].key) { write(writes[index]) }
    }
}

extension StoreReader {
    /// The store's identity, or `nil` if it is empty.
    package func identity() throws(StoreError) -> Identity? {
        if let identity = try Identity.read(from: self) { return identity }
        let all = Table.everything
        guard try blocks(from: 0, limit: 1, withRecords: false).isEmpty,
            try rows(from: all.lowerBound, below: all.upperBound, limit: 1, bytes: 1).isEmpty
        else {
            throw StoreError(.damaged, "The store has data but no identity. If a migrate was cut short, run it again.")
        }
        return nil
    }
}
