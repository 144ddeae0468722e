import BusbarStore

/// The store's tables. Keys and values are `bytea`, which sorts by bytes under any collation and takes any byte.
enum Schema {
    /// "Bbar": the first half of each advisory lock's key.
    static let lockSpace = 0x4262_6172

    /// Returns whether the schema has our tables. Throws if they are of another format.
    static func check(_ address: DatabaseAddress, on session: Session) throws(StoreError) -> Bool {
        let store = address.table("store")
        guard try session.row(Query("SELECT to_regclass('\(store)') IS NOT NULL"))?[0].boolean == true else {
            return false
        }
        let format = try session.row(Query("SELECT format FROM \(store)"))?[0].bigint ?? 0
        try StoreFormat.check(format, of: "The schema \(address.schema) in \(address)")
        return true
    }

    /// A publication of all tables forbids updating one that has no replica identity, as format 1's `store` has not.
    static func ensureReplicaIdentity(_ address: DatabaseAddress, on session: Session) throws(StoreError) {
        let store = address.table("store")
        let isMissing = Query("SELECT relreplident <> 'f' FROM pg_class WHERE oid = '\(store)'::regclass")
        if try session.row(isMissing)?[0].boolean == true {
            try session.run([Query("ALTER TABLE \(store) REPLICA IDENTITY FULL")])
        }
    }

    /// Makes the tables, unless another daemon that is starting too has just done so.
    static func create(_ address: DatabaseAddress, on session: Session) throws(StoreError) {
        let (store, journal, rows) = (address.table("store"), address.table("journal"), address.table("rows"))
        let script = """
            DO $$ BEGIN
                IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '\(address.schema)') THEN
                    CREATE SCHEMA "\(address.schema)";
                END IF;
                IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = '\(address.schema)' AND tablename = 'store')
                THEN
                    CREATE TABLE \(store) (format bigint NOT NULL, epoch bigint NOT NULL, leader bytea NOT NULL);
                    ALTER TABLE \(store) REPLICA IDENTITY FULL;
                    INSERT INTO \(store) VALUES (\(StoreFormat.version), 0, '');
                    CREATE TABLE \(journal) (
                        position bigint PRIMARY KEY, seq bigint NOT NULL, summary bytea NOT NULL, records bytea NOT NULL
                    );
                    ALTER TABLE \(journal) ALTER records SET STORAGE EXTERNAL;
                    CREATE INDEX ON \(journal) (seq, position);
                    CREATE TABLE \(rows) (key bytea PRIMARY KEY, value bytea NOT NULL) WITH (fillfactor = 70);
                END IF;
            END $$
            """
        try session.run([Query("SELECT pg_advisory_xact_lock(\(lockSpace), 0)"), Query(script)])
    }
}
