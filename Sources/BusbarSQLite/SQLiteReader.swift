import BusbarJSON
import BusbarStore
import CSQLite

/// Reads a store's file through a connection that cannot write, so that it can never race the writer's checkpoints.
package final class SQLiteReader: StoreReader {
    let connection: Connection
    private let begin: Statement
    private let end: Statement
    private let oneValue: Statement
    private let someRows: Statement
    private let someBlocks: Statement
    private let someSummaries: Statement
    private let blockBySeq: Statement

    package init(path: String) throws(StoreError) {
        let connection = try Connection(path: path, flags: SQLITE_OPEN_READONLY)
        guard try Schema.check(connection) else { throw StoreError(.incompatible, "\(path) is not a Busbar store.") }
        let value = "coalesce(value, (SELECT value FROM large_rows WHERE large_rows.key = rows.key))"
        self.connection = connection
        begin = try Statement("BEGIN", on: connection)
        end = try Statement("COMMIT", on: connection)
        oneValue = try Statement("SELECT \(value) FROM rows WHERE key = ?", on: connection)
        someRows = try Statement(
            "SELECT key, \(value) FROM rows WHERE key >= ? AND key < ? ORDER BY key", on: connection)
        let fromPosition = "FROM journal WHERE position >= ? ORDER BY position"
        someBlocks = try Statement("SELECT position, seq, summary, records \(fromPosition)", on: connection)
        someSummaries = try Statement("SELECT position, seq, summary, x'' \(fromPosition)", on: connection)
        blockBySeq = try Statement(
            "SELECT position, seq, summary, records FROM journal WHERE seq >= ? ORDER BY seq, position LIMIT 1",
            on: connection)
    }

    package func value(at key: Bytes) throws(StoreError) -> Bytes? {
        try read(oneValue, [.bytes(key)], limit: 1) { $0.bytes(0) }.first
    }

    package func rows(from key: Bytes, below end: Bytes, limit: Int, bytes: Int) throws(StoreError) -> [Row] {
        var rows: [Row] = []
        var size = 0
        try beginReading()
        try someRows.query([.bytes(key), .bytes(end)]) { row in
            rows.append(Row(key: row.bytes(0), value: row.bytes(1)))
            size += rows[rows.count - 1].value.count
            return rows.count < limit && size < bytes
        }
        return rows
    }

    package func blocks(from position: Int64, limit: Int, withRecords: Bool) throws(StoreError) -> [StoredBlock] {
        try read(withRecords ? someBlocks : someSummaries, [.number(position)], limit: limit, Self.block)
    }

    package func block(reaching seq: Int64) throws(StoreError) -> StoredBlock? {
        try read(blockBySeq, [.number(seq)], limit: 1, Self.block).first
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
        if !connection.isInTransaction { try begin.run() }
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
