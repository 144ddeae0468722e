import BusbarStore

/// The store's tables.
enum Schema {
    /// "Bbar", which marks the file as ours.
    private static let applicationID: Int64 = 0x4262_6172

    /// A value past this is kept in `large_rows`. In `rows`, SQLite would read all of it to compare its key.
    static let largestInlineValue = 512

    private static let tables = """
        CREATE TABLE journal (
            position INTEGER PRIMARY KEY, seq INTEGER NOT NULL, summary BLOB NOT NULL, records BLOB NOT NULL
        );
        CREATE TABLE rows (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID;
        CREATE TABLE large_rows (key BLOB PRIMARY KEY, value BLOB NOT NULL);
        """

    /// Returns whether the file has our tables, or `false` if it has none at all. Throws if it has anything else.
    static func check(_ connection: Connection) throws(StoreError) -> Bool {
        guard try connection.number("SELECT count(*) FROM sqlite_schema") > 0 else { return false }
        guard try connection.number("PRAGMA application_id") == applicationID else {
            throw StoreError(.incompatible, "\(connection.path) is an SQLite file, but not a Busbar store.")
        }
        try StoreFormat.check(try connection.number("PRAGMA user_version"), of: connection.path)
        return true
    }

    static func create(on connection: Connection) throws(StoreError) {
        try connection.execute(
            "BEGIN; \(tables) PRAGMA application_id = \(applicationID); PRAGMA user_version = "
                + "\(StoreFormat.version); COMMIT"
        )
    }
}
