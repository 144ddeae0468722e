import BusbarJSON

/// The step from one format to the next. `Migration.run` takes a store through all that it lacks.
///
/// A step is a series of commits. The first already carries the new format's number, so that no older Busbar opens a
/// store which is half way. Each notes how far the step has come, so that a crash at any point only repeats a commit
/// that did not happen.
package struct Migration: Sendable {
    /// Adds the next writes to the commit, going on from a cursor that is empty at first. Returns the next cursor, or
    /// `nil` at the end.
    package typealias Batch = @Sendable (any StoreReader, _ cursor: Bytes, inout Commit) throws(StoreError) -> Bytes?

    private struct Unfinished: MetaRow {
        static let name: Bytes = "migration"

        let cursor: Bytes

        init(cursor: Bytes) {
            self.cursor = cursor
        }

        init(from reader: inout BinaryReader) throws(StoreError) {
            cursor = try reader.field()
        }

        func encode(into buffer: inout Buffer) { buffer.append(field: cursor) }
    }

    private let batch: Batch

    /// The first step leads from format 1 to format 2, and so on.
    package static let chain = [
        // Format 2 adds kinds of row, and fields at the ends of rows. What lacks them reads as it did. The step first
        // tries a recovery, so that a store which is damaged keeps its format.
        Migration { store, _, commit throws(StoreError) in
            let ledger = try Ledger(inspecting: store)
            guard ledger.journal.end.position > 0 else { return nil }
            commit.rows = JournalSummary.rows(forUnsummarizedUpTo: try store.end() ?? ledger.journal.end)
            commit.rows.append(Row(checksumming: Table.followUps.range.lowerBound, at: FollowUpIndex.backlogKey))
            return nil
        }
    ]

    package init(_ batch: @escaping Batch) {
        self.batch = batch
    }

    /// Brings the store to the chain's last format. Only its leader may call this. `progress` hears of each commit.
    package static func run(
        _ chain: [Migration] = chain, on store: any StoreReader, through writer: any StoreWriter,
        progress: (_ format: Int64) -> Void = { _ in }
    ) throws(StoreError) {
        defer { store.finishReading() }
        while true {
            let unfinished = try Unfinished.read(from: store)
            let format = try store.format() + (unfinished == nil ? 1 : 0)
            guard chain.indices.contains(Int(format) - 2) else { return }
            var commit = Commit()
            commit.format = format
            commit.mayUseReserve = true
            if let cursor = try chain[Int(format) - 2].batch(store, unfinished?.cursor ?? Bytes(), &commit) {
                commit.rows.append(Unfinished(cursor: cursor).row)
            } else {
                commit.removals.append(Unfinished.key)
            }
            store.finishReading()
            try writer.commit(commit)
            progress(format)
        }
    }
}

extension StoreReader {
    /// The end of the journal as it was stamped, if any block is left.
    fileprivate func end() throws(StoreError) -> Place? {
        var end: Place?
        let checkpoint = try Checkpoint.read(from: self)?.place.position ?? 0
        let pruned = try Pruned.read(from: self)?.place.position ?? 0
        try forEachBlock(after: max(checkpoint - 1, pruned), withRecords: false) { block in
            end = block.end
            return true
        }
        return end
    }
}
