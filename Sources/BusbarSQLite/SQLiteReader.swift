import BusbarJSON
import BusbarStore
import BusbarSystem
import CBusbarSQLite

/// Reads a store's file through a connection that cannot write, so that it can never race the writer's checkpoints.
package final class SQLiteReader: StoreReader {
    let connection: Connection
    private let beginning: Statement
    private let end: Statement
    private let oneValue: Statement
    private let someRows: Statement
    private let someRowsBackward: Statement
    /// The rows just before a key, and at or after it. Empty unless the store is being served.
    private let neighbours: [Statement]
    private let someBlocks: Statement
    private let someSummaries: Statement
    private let nextEnd: Statement
    private let lastEnd: Statement
    /// The end of the block that was last found by its seq. Most searches are for the next one.
    private var lastFound: (position: Int64, seq: Int64) = (0, 0)
    private var fetchThread: FetchThread?

    /// Waking the other thread takes as long as reading so many rows.
    private static let leastFetch = 12

    /// One that serves a daemon, and has a thread to fetch rows with.
    static func serving(_ path: String) throws(StoreError) -> SQLiteReader {
        let (reader, second) = (
            try SQLiteReader(path: path, isServing: true), try SQLiteReader(path: path, isServing: true)
        )
        reader.fetchThread = try StoreError.translating { () throws(SystemError) in try FetchThread(second) }
        return reader
    }

    /// With `isServing`, a read also checks the rows on either side of where it looked. A row whose key is damaged
    /// stays where it was, and a search that it misleads ends beside it. So damage is never taken for absence.
    package init(path: String, isServing: Bool = false) throws(StoreError) {
        let connection = try Connection(path: path, flags: SQLITE_OPEN_READONLY)
        guard try Schema.check(connection) else { throw StoreError(.incompatible, "\(path) is not a Busbar store.") }
        let value = "coalesce(value, (SELECT value FROM large_rows WHERE large_rows.key = rows.key))"
        self.connection = connection
        beginning = try Statement("BEGIN", on: connection)
        end = try Statement("COMMIT", on: connection)
        oneValue = try Statement("SELECT \(value) FROM rows WHERE key = ?", on: connection)
        someRows = try Statement(
            "SELECT key, \(value) FROM rows WHERE key >= ? AND key < ? ORDER BY key", on: connection)
        someRowsBackward = try Statement(
            "SELECT key, \(value) FROM rows WHERE key >= ? AND key < ? ORDER BY key DESC", on: connection)
        // A large value is not read. That its key is in both tables shows the key to be sound.
        let edge =
            "SELECT key, value, value IS NULL AND EXISTS (SELECT 1 FROM large_rows WHERE large_rows.key = rows.key) FROM rows"
        let sides = isServing ? ["key < ? ORDER BY key DESC", "key >= ? ORDER BY key"] : []
        neighbours = try sides.map { side throws(StoreError) in
            try Statement("\(edge) WHERE \(side) LIMIT 1", on: connection)
        }
        let fromPosition = "FROM journal WHERE position >= ? ORDER BY position"
        someBlocks = try Statement("SELECT position, seq, summary, records \(fromPosition)", on: connection)
        someSummaries = try Statement("SELECT position, seq, summary, x'' \(fromPosition)", on: connection)
        nextEnd = try Statement("SELECT position, seq \(fromPosition)", on: connection)
        lastEnd = try Statement("SELECT max(position) FROM journal", on: connection)
    }

    package func format() throws(StoreError) -> Int64 { try connection.number("PRAGMA user_version") }

    package func value(at key: Bytes) throws(StoreError) -> Bytes? {
        if let value = try read(oneValue, [.bytes(key)], limit: 1, { $0.bytes(0) }).first { return value }
        _ = try damagedRows(beside: key).first?.checkedValue()
        return nil
    }

    private func damagedRows(beside key: Bytes) throws(StoreError) -> [Row] {
        var damaged: [Row] = []
        for side in neighbours {
            let found = try read(side, [.bytes(key)], limit: 1) {
                $0.number(2) == 1 ? nil : Row(key: $0.bytes(0), value: $0.bytes(1))
            }
            if case let row?? = found.first, !row.isSound { damaged.append(row) }
        }
        return damaged
    }

    package func rows(from key: Bytes, below end: Bytes, descending: Bool, limit: Int, bytes: Int) throws(StoreError)
        -> [Row]
    {
        var page = RowPage()
        if key <= end { try read(key..<end, descending: descending, limit: limit, bytes: bytes, into: &page) }
        return page.rows
    }

    package func read(_ range: Range<Bytes>, descending: Bool, limit: Int, bytes: Int, into page: inout RowPage)
        throws(StoreError)
    {
        let (key, end) = (range.lowerBound, range.upperBound)
        try beginReading()
        try (descending ? someRowsBackward : someRows).query([.bytes(key), .bytes(end)]) { row in
            page.append(key: row.lentBytes(0), value: row.lentBytes(1))
            return page.count < limit && page.valueBytes < bytes
        }
        guard !neighbours.isEmpty, key < end else { return }
        // A damaged key may have sent the search past its row, or ended the range early. The caller meets it as damage.
        var edges = try damagedRows(beside: descending ? end : key)
        if page.count > 0, page.count < limit, page.valueBytes < bytes, case let last = page[page.count - 1].key {
            edges += try damagedRows(beside: descending ? last : last.successor)
        }
        for edge in edges where edge.key.first == key.first && !page.rows.contains(edge) {
            page.append(key: edge.key, value: edge.value)
        }
    }

    package func blocks(from position: Int64, limit: Int, bytes: Int, withRecords: Bool) throws(StoreError)
        -> [StoredBlock]
    {
        var blocks: [StoredBlock] = []
        var size = 0
        try beginReading()
        try (withRecords ? someBlocks : someSummaries).query([.number(position)]) { row in
            blocks.append(Self.block(row))
            size += blocks[blocks.count - 1].records.count
            return blocks.count < limit && size < bytes
        }
        return blocks
    }

    /// An index on seq would add a page to every commit. But seq grows with position and never faster, so the end of
    /// any earlier block tells how far on to look. Where few records are changes, halving gets there sooner.
    package func block(reaching seq: Int64) throws(StoreError) -> StoredBlock? {
        func earliest(after end: (position: Int64, seq: Int64)) -> Int64 {
            Int64(clamping: Int128(end.position) + Int128(seq) - Int128(end.seq))
        }
        var low = max(lastFound.seq < seq ? earliest(after: lastFound) : seq, 0)
        var high = try read(lastEnd, [], limit: 1) { $0.number(0) }.first ?? 0
        var isHalving = false
        while low < high {
            let probe = isHalving ? low + (high - low) / 2 : low
            let end = try read(nextEnd, [.number(probe)], limit: 1) { (position: $0.number(0), seq: $0.number(1)) }
                .first
            if let end, end.seq < seq { low = max(earliest(after: end), probe + 1) } else { high = probe }
            isHalving.toggle()
        }
        guard let block = try blocks(from: low, limit: 1, withRecords: true).first, block.seq >= seq else { return nil }
        lastFound = (block.position, block.seq)
        return block
    }

    package func begin(_ fetch: RowFetch) {
        if fetch.keys.count >= Self.leastFetch { fetchThread?.begin(fetch) }
    }

    package func finishReading() {
        if connection.isInTransaction { try? end.run() }
    }

    /// What SQLite itself finds wrong with the file.
    package func structuralDamage() throws(StoreError) -> [String] {
        do throws(StoreError) {
            let check = try Statement("PRAGMA integrity_check(20)", on: connection)
            return try read(check, [], limit: 20) { $0.bytes(0).string }.filter { $0 != "ok" }.map {
                "SQLite finds: \($0)"
            }
        } catch  where error.kind == .damaged {
            return [error.description]
        }
    }

    /// One transaction serves a run of reads, since each one costs system calls and empties the page cache.
    private func beginReading() throws(StoreError) {
        if !connection.isInTransaction { try beginning.run() }
    }

    private func read<Item>(
        _ statement: Statement, _ values: [Statement.Value], limit: Int, _ item: (Statement.Row) -> Item
    )
        throws(StoreError) -> [Item]
    {
        var items: [Item] = []
        try beginReading()
        try statement.query(values) { row in
            items.append(item(row))
            return items.count < limit
        }
        return items
    }

    private static func block(_ row: Statement.Row) -> StoredBlock {
        StoredBlock(position: row.number(0), seq: row.number(1), summary: row.bytes(2), records: row.bytes(3))
    }
}
