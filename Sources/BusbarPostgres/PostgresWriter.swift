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
    /// What the store must look like for this leader to go on: its epoch, this incarnation of the tables, and the
    /// journal's last block. The last two change if a dump is restored under it.
    private var fence: (epoch: Int64, table: Int64, lastPosition: Int64)?
    /// Whether the leader before this one may still think that it leads.
    package private(set) var hasUnresignedPredecessor = false

    /// How long the database waits for a silent leader. A leader must stop serving sooner than this.
    package static let silenceLimit = Duration.seconds(10)

    /// Connects, and makes the tables if there are none. With `objectionIfEmpty` it throws that instead.
    package init(
        _ address: DatabaseAddress, objectionIfEmpty: String? = nil,
        onWarning: @escaping @Sendable (String) -> Void = { _ in }
    ) throws(StoreError) {
        session = try Session(address, timeout: Self.silenceLimit, onWarning: onWarning)
        self.address = address
        store = address.table("store")
        journal = address.table("journal")
        table = address.table("rows")
        guard session.serverVersion >= 140_000 else {
            throw StoreError(
                .incompatible, "\(address) is older than PostgreSQL 14, and cannot time a silent leader out.")
        }
        guard try session.row(Query("SELECT pg_backend_pid()::bigint"))?[0].bigint == session.backendProcess else {
            throw StoreError(
                .incompatible, "\(address) is a connection pooler, which cannot hold a leader's lock. Connect directly."
            )
        }
        // Whatever the server's setting is or becomes, this session's commits wait for the disk.
        let setting = "coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on')"
        try session.run([Query("SELECT set_config('synchronous_commit', \(setting), false)")])
        if try !Schema.check(address, on: session) {
            if let objectionIfEmpty { throw StoreError(.incompatible, objectionIfEmpty) }
            try Schema.create(address, on: session)
        }
        let silenceLimit = Self.silenceLimit.milliseconds
        let settings = [
            "idle_session_timeout = \(silenceLimit)", "idle_in_transaction_session_timeout = \(silenceLimit)",
            "tcp_user_timeout = \(silenceLimit)",
            "tcp_keepalives_idle = 5", "tcp_keepalives_interval = 2", "tcp_keepalives_count = 3",
        ]
        try session.run(settings.map { Query("SET \($0)") })
    }

    // MARK: Election

    /// Takes the lead if nobody has it, and returns whether it did.
    package func tryToLead(advertising endpoint: String) throws(StoreError) -> Bool {
        let lock = "SELECT pg_try_advisory_lock(\(Schema.lockSpace), '\(store)'::regclass::oid::bigint::bit(32)::int)"
        guard try session.row(Query(lock))?[0].boolean == true else { return false }
        try Schema.ensureReplicaIdentity(address, on: session)
        hasUnresignedPredecessor = try session.row(Query("SELECT leader <> '' FROM \(store)"))?[0].boolean ?? false
        let raise = Query("UPDATE \(store) SET epoch = epoch + 1, leader = $1", .bytes(Bytes(endpoint)))
        let state = Query("SELECT epoch, tableoid::bigint, \(lastPosition) FROM \(store)")
        guard let row = try session.run([raise, state]).first else {
            throw StoreError(.unavailable, "The table \(store) is empty. A restore may be under way.")
        }
        fence = (row[0].bigint, row[1].bigint, row[2].bigint)
        return true
    }

    /// Says that this leader answers no more, so that the next need not wait for it.
    package func resign() throws(StoreError) {
        try session.run([Query("UPDATE \(store) SET leader = '' WHERE epoch = $1", .number(fence?.epoch ?? -1))])
    }

    /// What a standby can know of the leader. It also ends the session of one that froze in the middle of a commit,
    /// which none of the database's time-outs covers.
    package func observeLeader() throws(StoreError) -> (endpoint: String, identity: Row?, head: Int64) {
        let stalled = """
            SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
            WHERE locktype = 'advisory' AND granted AND classid = \(Schema.lockSpace) AND objid = '\(store)'::regclass
                AND datname = current_database() AND pg_has_role(usesysid, 'USAGE')
                AND state_change < now() - interval '\(Self.silenceLimit.milliseconds + 1000) milliseconds'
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

    /// Names the database's history: its cluster, its timeline, this incarnation of the tables, and the database. A
    /// promoted replica, a point-in-time recovery, a restored dump and a clone each change it.
    package func lineage() throws(StoreError) -> Bytes {
        let sql = """
            SELECT system_identifier || '/' || left(pg_walfile_name(pg_current_wal_lsn()), 8)
                || '/' || '\(store)'::regclass::oid || '/' || (SELECT oid FROM pg_database WHERE datname = current_database())
            FROM pg_control_system()
            """
        return try session.row(Query(sql))?[0] ?? Bytes()
    }

    /// The time by the database's clock, which is the same for every daemon.
    package func clockMilliseconds() throws(StoreError) -> Int64 {
        try session.row(Query("SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint"))?[0].bigint ?? 0
    }

    /// Whether commits wait for a replica.
    package func isReplicated() throws(StoreError) -> Bool {
        try session.row(Query("SELECT NOT (\(Self.isUnreplicated))"))?[0].boolean ?? false
    }

    private static let isUnreplicated =
        "current_setting('synchronous_standby_names') = '' OR current_setting('synchronous_commit') = 'local'"

    /// Names the server's settings that weaken the guarantees.
    package func unsafeSettings() throws(StoreError) -> [String] {
        let checks = [
            ("current_setting('fsync') = 'off'", "fsync is off, so a power cut can destroy the store."),
            ("current_setting('full_page_writes') = 'off'", "full_page_writes is off, so a power cut can tear pages."),
            (
                "(SELECT reset_val = 'off' FROM pg_settings WHERE name = 'synchronous_commit')",
                "synchronous_commit is off. Busbar turns it on for its own session."
            ),
            (Self.isUnreplicated, "no replica is synchronous, so promoting one can lose acknowledged commands."),
            (
                "EXISTS (SELECT FROM pg_class WHERE relpersistence <> 'p' AND relnamespace = '\"\(address.schema)\"'::regnamespace)",
                "a table of the store is unlogged, so a crash empties it."
            ),
        ]
        let found = try session.row(Query("SELECT " + checks.map(\.0).joined(separator: ", "))) ?? []
        return zip(checks, found).filter(\.1.boolean).map { "In \(address), \($0.0.1)" }
    }

    // MARK: Leading

    private var lastPosition: String { "(SELECT coalesce(max(position), 0) FROM \(journal))" }

    /// A query over the store's one row, if that is as this leader left it.
    private func whileLeading(_ sql: (_ row: String) -> String) -> Query {
        let row = "SELECT FROM \(store) WHERE epoch = $1 AND tableoid::bigint = $2 AND \(lastPosition) = $3"
        return Query(
            sql(row), .number(fence?.epoch ?? -1), .number(fence?.table ?? 0), .number(fence?.lastPosition ?? 0))
    }

    /// Shows the database that the leader is alive. Throws if it no longer leads.
    package func confirmLead() throws(StoreError) {
        guard try session.row(whileLeading { "SELECT EXISTS (\($0))" })?[0].boolean == true else {
            throw StoreError(.unavailable, "Another daemon has taken the lead, or the tables have been refilled.")
        }
    }

    package func commit(_ commit: Commit) throws(StoreError) {
        // If the fence does not hold this divides by zero, which fails the transaction. The row lock keeps the epoch
        // until it ends.
        var queries = [whileLeading { "SELECT 1 / count(*) FROM (\($0) FOR SHARE) AS still_leading" }]
        if let position = commit.pruneThrough {
            queries.append(Query("DELETE FROM \(journal) WHERE position <= $1", .number(position)))
        }
        queries += commit.trims.map {
            Query("DELETE FROM \(table) WHERE key >= $1 AND key < $2", .bytes($0.lowerBound), .bytes($0.upperBound))
        }
        queries += commit.replacements.map {
            Query(
                "DELETE FROM \(journal) WHERE position BETWEEN $1 AND $2", .number($0.first), .number($0.block.position)
            )
        }
        queries += (commit.replacements.map(\.block) + commit.blocks).map {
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
        if let format = commit.format { queries.append(Query("UPDATE \(store) SET format = $1", .number(format))) }
        try session.run(queries)
        if commit.pruneThrough ?? -1 >= fence?.lastPosition ?? 0 { fence?.lastPosition = 0 }
        if let last = commit.blocks.last { fence?.lastPosition = last.position }
    }
}
