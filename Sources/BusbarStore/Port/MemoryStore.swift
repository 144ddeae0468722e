import BusbarJSON

/// A store that lasts as long as the object, for tests and simulations. It belongs to one thread.
package final class MemoryStore: StoreReader, StoreWriter {
    private var journal = SortedList<StoredBlock>()
    private var table = SortedList<Row>()
    private var storedFormat: Int64
    package let isDistant: Bool

    package init(format: Int64 = StoreFormat.version, isDistant: Bool = false) {
        storedFormat = format
        self.isDistant = isDistant
    }

    /// A copy of the store as it is now, such as a backup is.
    package func copy() -> MemoryStore {
        let copy = MemoryStore(format: storedFormat, isDistant: isDistant)
        copy.journal = journal
        copy.table = table
        return copy
    }

    package func format() -> Int64 { storedFormat }

    package func value(at key: Bytes) -> Bytes? {
        table.elements { $0.key < key }.first { _ in true }.flatMap { $0.key == key ? $0.value : nil }
    }

    package func rows(from key: Bytes, below end: Bytes, descending: Bool, limit: Int, bytes: Int) -> [Row] {
        var rows: [Row] = []
        var size = 0
        for row in table.elements(after: { $0.key < (descending ? end : key) }, backward: descending) {
            guard descending ? row.key >= key : row.key < end, rows.count < limit, size < bytes else { break }
            rows.append(row)
            size += row.value.count
        }
        return rows
    }

    package func blocks(from position: Int64, limit: Int, bytes: Int, withRecords: Bool) -> [StoredBlock] {
        var room = bytes
        let blocks = journal.elements { $0.position < position }.prefix(limit).prefix { block in
            defer { if withRecords { room -= block.records.count } }
            return room > 0
        }
        return blocks.map {
            withRecords ? $0 : StoredBlock(position: $0.position, seq: $0.seq, summary: $0.summary, records: Bytes())
        }
    }

    package func block(reaching seq: Int64) -> StoredBlock? {
        journal.elements { $0.seq < seq }.first { _ in true }
    }

    package func begin(_ fetch: RowFetch) { fetch.run(on: self) }

    package func finishReading() {}

    package func commit(_ commit: Commit) {
        storedFormat = commit.format ?? storedFormat
        if let last = commit.pruneThrough {
            while journal.remove(after: { _ in false }, if: { $0.position <= last }) {}
        }
        for range in commit.trims {
            while table.remove(after: { $0.key < range.lowerBound }, if: { $0.key < range.upperBound }) {}
        }
        for (first, block) in commit.replacements {
            while journal.remove(after: { $0.position < first }, if: { $0.position <= block.position }) {}
        }
        for block in commit.replacements.map(\.block) + commit.blocks {
            journal.insert(block) { $0.position < block.position }
        }
        for key in commit.removals + commit.rows.map(\.key) {
            table.remove(after: { $0.key < key }, if: { $0.key == key })
        }
        for row in commit.rows { table.insert(row) { $0.key < row.key } }
    }
}
