import BusbarJSON
import BusbarStore

/// Stands for election, and writes once it leads.
///
/// The leader holds an advisory lock and writes on the connection that holds it. Since a lock's holder is not told of
/// losing it, each leader also raises an epoch, which every commit checks.
package final class PostgresWriter: StoreWriter {
    private let session: Session
    private let address: DatabaseAddress
    private let store: String
    private let journal: String
    private let table: String
    private var epoch: Int64?

    /// How long the database waits for a silent leader. A leader must stop serving sooner than this.
    package static let lease = Duration.seconds(10)

    /// Connects, and makes the tables if there are none.
    package init(_ address: DatabaseAddress) throws(StoreError) {
        session = try Session(address, timeout: Self.lease)
        self.address = address
        (store, journal, table) = (address.table("store"), address.table("journal"), address.table("rows"))
        guard session.serverVersion >= 140_000 else {
            throw StoreError(
                .incompatible, "\(address) is older than PostgreSQL 14, and cannot time a silent leader out.")
        }
        guard try session.row(Query("SELECT pg_backend_pid()::bigint"))?[0].bigint == session.backendProcess else {
            throw StoreError(
                .incompatible, "\(address) is a connection pooler, which cannot hold a leader's lock. Connect directly."
            )
        }
        if try !Schema.check(address, on: session) { try Schema.create(address, on: session) }
        let lease = Self.lease.milliseconds
        let settings = [
            "idle_session_timeout = \(lease)", "idle_in_transaction_session_timeout = \(lease)",
            "tcp_user_timeout = \(lease)",
            "tcp_keepalives_idle = 5", "tcp_keepalives_interval = 2", "tcp_keepalives_count = 3",
            "statement_timeout = 0",
            "enable_seqscan = off", "jit = off",
        ]
        try session.run(settings.map { Query("SET \($0)") })
    }

    // MARK: Election

    /// Takes the lead if nobody has it, and returns whether it did.
    package func tryToLead(advertising endpoint: String) throws(StoreError) -> Bool {
        let lock = "SELECT pg_try_advisory_lock(\(Schema.lockSpace), '\(store)'::regclass::oid::bigint::bit(32)::int)"
        guard try session.row(Query(lock))?[0].boolean == true else { return false }
        let raise = Query("UPDATE \(store) SET epoch = epoch + 1, leader = $1 RETURNING epoch", .bytes(Bytes(endpoint)))
        epoch = try session.row(raise)?[0].bigint
        return true
    }

    /// What a standby can know of the leader. It also ends the session of one that froze in the middle of a commit,
    /// which none of the database's time-outs covers.
    package func observeLeader() throws(StoreError) -> (endpoint: String, identity: Row?, head: Int64) {
        let stalled = """
            SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
            WHERE locktype = 'advisory' AND granted AND classid = \(Schema.lockSpace) AND objid = '\(store)'::regclass
                AND datname = current_database() AND pg_has_role(usesysid, 'USAGE')
                AND state_change < now() - interval '\(Self.lease.milliseconds + 1000) milliseconds'
            """
        let state = """
            SELECT leader, (SELECT value FROM \(table) WHERE key = $1), (SELECT coalesce(max(seq), 0) FROM \(journal))
            FROM \(store)
            """
        guard let row = try session.run([Query(stalled), Query(state, .bytes(Identity.rowKey))]).first else {
            return ("", nil, 0)
        }
        return (row[0].string, row[1].isEmpty ? nil : Row(key: Identity.rowKey, value: row[1]), row[2].bigint)
    }

    /// Names the database's history: its cluster, its timeline, and this incarnation of the tables. A promoted replica,
    /// a point-in-time recovery and a restored dump each change it.
    package func lineage() throws(StoreError) -> Bytes {
        let sql = """
            SELECT system_identifier || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8)
                || '/' || '\(store)'::regclass::oid
            FROM pg_control_system()
            """
        return try session.row(Query(sql))?[0] ?? Bytes()
    }

    /// Has this session's commits wait for the disk, and names the server's settings that weaken the guarantees.
    package func unsafeSettings() throws(StoreError) -> [String] {
        let checks = [
            ("current_setting('fsync') = 'off'", "fsync is off, so a power cut can destroy the store."),
            ("current_setting('full_page_writes') = 'off'", "full_page_writes is off, so a power cut can tear pages."),
            (
                "current_setting('synchronous_commit') = 'off'",
                "synchronous_commit is off. Busbar turns it on for its own session."
            ),
            (
                "current_setting('synchronous_standby_names') = '' OR current_setting('synchronous_commit') = 'local'",
                "no replica is synchronous, so promoting one can lose acknowledged commands."
            ),
        ]
        let found = try session.row(Query("SELECT " + checks.map(\.0).joined(separator: ", "))) ?? []
        try session.run([
            Query(
                "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') "
                    + "= 'off'"
            )
        ])
        return zip(checks, found).filter(\.1.boolean).map { "In \(address), \($0.0.1)" }
    }

    // MARK: Leading

    /// Shows the database that the leader is alive. Throws if it no longer leads.
    package func confirmLead() throws(StoreError) {
        guard try session.row(Query("SELECT epoch FROM \(store)"))?[0].bigint == epoch else {
            throw StoreError(.unavailable, "Another daemon has taken the lead.")
        }
    }

    package func commit(_ commit: Commit) throws(StoreError) {
        // With another epoch this divides by zero, which fails the transaction. The row lock keeps the epoch until it
        // ends.
        let fence = "SELECT 1 / count(*) FROM (SELECT FROM \(store) WHERE epoch = $1 FOR SHARE) AS still_leading"
        var queries = [Query(fence, .number(epoch ?? -1))]
        if let position = commit.pruneThrough {
            queries.append(Query("DELETE FROM \(journal) WHERE position <= $1", .number(position)))
        }
        queries += commit.trims.map {
            Query("DELETE FROM \(table) WHERE key >= $1 AND key < $2", .bytes($0.lowerBound), .bytes($0.upperBound))
        }
        queries += commit.blocks.map {
            Query(
                "INSERT INTO \(journal) VALUES ($1, $2, $3, $4)", .number($0.position), .number($0.seq),
                .bytes($0.summary), .bytes($0.records))
        }
        if !commit.removals.isEmpty {
            queries.append(Query("DELETE FROM \(table) WHERE key = ANY($1)", .list(commit.removals)))
        }
        if !commit.rows.isEmpty {
            let upsert =
                "INSERT INTO \(table) SELECT * FROM unnest($1, $2) ON CONFLICT (key) DO UPDATE SET value = "
                + "excluded.value"
            queries.append(Query(upsert, .list(commit.rows.map(\.key)), .list(commit.rows.map(\.value))))
        }
        try session.run(queries)
    }
}
