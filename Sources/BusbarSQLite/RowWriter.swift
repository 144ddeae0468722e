import BusbarJSON
import BusbarStore
import CBusbarSQLite

/// Changes `rows` within a transaction, and keeps `large_rows` in step with it.
///
/// The usual statements pass over a row whose value is in `large_rows`. Only if they change fewer rows than they were
/// given is that table looked at, so small rows pay nothing for it.
struct RowWriter {
    private let connection: Connection
    private let putOne: Statement
    private let putMany: Statement
    private let removeSmall: Statement
    private let putLarge: Statement
    private let pointToLarge: Statement
    /// One for each table.
    private let removals: [Statement]
    private let trims: [Statement]

    /// Starting and ending a statement costs as much as writing a row.
    private static let rowsAtOnce = 32

    init(_ connection: Connection) throws(StoreError) {
        // Format 1 has triggers for this job, which cost a fifth of every change.
        busbar_sqlite3_disable_triggers(connection.handle)
        // A failure ends the whole transaction, so SQLite need not copy pages to undo one statement.
        let insert = "INSERT OR FAIL INTO"
        let upsert = "ON CONFLICT DO UPDATE SET value = excluded.value"
        let many = repeatElement("(?, ?)", count: Self.rowsAtOnce).joined(separator: ", ")
        let (tables, isSmall) = (["rows", "large_rows"], "value IS NOT NULL")
        self.connection = connection
        putOne = try Statement("\(insert) rows VALUES (?, ?) \(upsert) WHERE \(isSmall)", on: connection)
        putMany = try Statement("\(insert) rows VALUES \(many) \(upsert) WHERE \(isSmall)", on: connection)
        removeSmall = try Statement("DELETE FROM rows WHERE key = ? AND \(isSmall)", on: connection)
        putLarge = try Statement("\(insert) large_rows VALUES (?, ?) \(upsert)", on: connection)
        pointToLarge = try Statement("\(insert) rows VALUES (?, NULL) \(upsert) WHERE \(isSmall)", on: connection)
        removals = try tables.map { table throws(StoreError) in
            try Statement("DELETE FROM \(table) WHERE key = ?", on: connection)
        }
        trims = try tables.map { table throws(StoreError) in
            try Statement("DELETE FROM \(table) WHERE key >= ? AND key < ?", on: connection)
        }
    }

    func trim(_ range: Range<Bytes>) throws(StoreError) {
        for trim in trims { try trim.run(.bytes(range.lowerBound), .bytes(range.upperBound)) }
    }

    func remove(_ key: Bytes) throws(StoreError) {
        try removeSmall.run(.bytes(key))
        if connection.changeCount == 0 { try removeFromBothTables(key) }
    }

    func put(_ rows: [Row]) throws(StoreError) {
        var start = 0
        while start < rows.count {
            let run = rows[start...].prefix(Self.rowsAtOnce).prefix { $0.value.count <= Schema.largestInlineValue }
            let isDone = run.count == Self.rowsAtOnce ? try putAtOnce(run) : false
            if !isDone { for row in run { try putSmall(row) } }
            start = run.endIndex
            guard run.isEmpty else { continue }
            try putLarge.run(.bytes(rows[start].key), .bytes(rows[start].value))
            try pointToLarge.run(.bytes(rows[start].key))
            start += 1
        }
    }

    /// Returns whether none was passed over.
    private func putAtOnce(_ run: ArraySlice<Row>) throws(StoreError) -> Bool {
        var values: [Statement.Value] = []
        values.reserveCapacity(2 * run.count)
        for row in run {
            values.append(.bytes(row.key))
            values.append(.bytes(row.value))
        }
        try putMany.query(values) { _ in true }
        return connection.changeCount == run.count
    }

    private func putSmall(_ row: Row) throws(StoreError) {
        try putOne.run(.bytes(row.key), .bytes(row.value))
        guard connection.changeCount == 0 else { return }
        try removeFromBothTables(row.key)
        try putOne.run(.bytes(row.key), .bytes(row.value))
    }

    private func removeFromBothTables(_ key: Bytes) throws(StoreError) {
        for removal in removals { try removal.run(.bytes(key)) }
    }
}
