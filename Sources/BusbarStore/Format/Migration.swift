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
        // Format 2 adds kinds of row, and fields at the ends of rows. What lacks them reads as it did, so the
        // step only tries a recovery. A store that is damaged thus keeps its format.
        Migration { store, _, _ throws(StoreError) in
            var entropy = SystemRandomNumberGenerator()
            let epoch = ClockSample(boot: Bytes(), uptime: 0, time: Timestamp(milliseconds: 0))
            _ = try Ledger(store: store, now: epoch, entropy: &entropy)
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
