import BusbarJSON
import BusbarStore

/// Reads a store in PostgreSQL, on a connection of its own.
package final class PostgresReader: StoreReader {
    private let session: Session
    private let journal: String
    private let table: String
    private let store: String

    /// With `snapshot`, every read sees the store as it was at the first, whatever a leader writes meanwhile.
    package init(
        _ address: DatabaseAddress, snapshot: Bool = false, onWarning: @escaping @Sendable (String) -> Void = { _ in }
    ) throws(StoreError) {
        session = try Session(address, timeout: .seconds(snapshot ? 60 : 5), onWarning: onWarning)
        journal = address.table("journal")
        table = address.table("rows")
        store = address.table("store")
        guard try Schema.check(address, on: session) else {
            throw StoreError(.incompatible, "\(address) has no store in the schema \(address.schema).")
        }
        try session.run([Query("SET idle_session_timeout = 0")])
        if snapshot { try session.run([Query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")]) }
    }

    /// Whether the connection is lost. The reader does not connect again, as that would stall the engine.
    package var isBroken: Bool { session.isBroken }

    package let isDistant = true

    package func format() throws(StoreError) -> Int64 {
        try read(Query("SELECT format FROM \(store)")).first?[0].bigint ?? 0
    }

    package func rows(in ranges: [Range<Bytes>], limit: Int, bytes: Int) throws(StoreError) -> [[Row]?] {
        let sql = """
            SELECT number, key, CASE WHEN sum(length(value)) OVER (ORDER BY number, key) < $4 THEN value END
            FROM unnest($1, $2) WITH ORDINALITY AS ranges (low, high, number),
                LATERAL (SELECT key, value FROM \(table) WHERE key >= low AND key < high ORDER BY key LIMIT $3 + 1) AS found
            ORDER BY number, key
            """
        let query = Query(
            sql, .list(ranges.map(\.lowerBound)), .list(ranges.map(\.upperBound)), .number(Int64(limit)),
            .number(Int64(bytes)))
        var found = [[Row]?](repeating: [], count: ranges.count)
        for row in try read(query) {
            let index = Int(row[0].bigint) - 1
            found[index]?.append(Row(key: row[1], value: row[2]))
            if row[2].isEmpty || found[index]?.count ?? 0 > limit { found[index] = nil }
        }
        return found
    }

    package func value(at key: Bytes) throws(StoreError) -> Bytes? {
        try read(Query("SELECT value FROM \(table) WHERE key = $1", .bytes(key))).first?[0]
    }

    package func rows(from key: Bytes, below end: Bytes, descending: Bool, limit: Int, bytes: Int) throws(StoreError)
        -> [Row]
    {
        let order = descending ? "ORDER BY key DESC" : "ORDER BY key"
        let sql = """
            SELECT key, value FROM (
                SELECT key, value, sum(length(value)) OVER (\(order)) - length(value) AS earlier
                FROM (SELECT key, value FROM \(table) WHERE key >= $1 AND key < $2 \(order) LIMIT $3) AS page
            ) AS sized WHERE earlier < $4 \(order)
            """
        let query = Query(sql, .bytes(key), .bytes(end), .number(Int64(limit)), .number(Int64(bytes)))
        return try read(query).map { Row(key: $0[0], value: $0[1]) }
    }

    package func blocks(from position: Int64, limit: Int, bytes: Int, withRecords: Bool) throws(StoreError)
        -> [StoredBlock]
    {
        let records = withRecords ? "records" : "''::bytea AS records"
        let sql = """
            SELECT position, seq, summary, records FROM (
                SELECT *, sum(length(records)) OVER (ORDER BY position) - length(records) AS earlier FROM (
                    SELECT position, seq, summary, \(records) FROM \(journal) WHERE position >= $1 ORDER BY position LIMIT $2
                ) AS page
            ) AS sized WHERE earlier < $3 ORDER BY position
            """
        return try read(Query(sql, .number(position), .number(Int64(limit)), .number(Int64(bytes)))).map(Self.block)
    }

    package func block(reaching seq: Int64) throws(StoreError) -> StoredBlock? {
        let sql =
            "SELECT position, seq, summary, records FROM \(journal) WHERE seq >= $1 ORDER BY seq, position LIMIT 1"
        return try read(Query(sql, .number(seq))).map(Self.block).first
    }

    package func finishReading() {}

    private func read(_ query: Query) throws(StoreError) -> [[Bytes]] {
        do { return try session.run([query]) } catch { throw StoreError(.unavailable, error.description) }
    }

    private static func block(_ row: [Bytes]) -> StoredBlock {
        StoredBlock(position: row[0].bigint, seq: row[1].bigint, summary: row[2], records: row[3])
    }
}
