import BusbarJSON
import BusbarStore
import BusbarSystem
import CBusbarPostgres
import Glibc

/// A connection to PostgreSQL, used by one thread at a time. No call waits for ever.
final class Session {
    private let handle: OpaquePointer
    private let timeout: Duration
    private var preparedNames: [String: String] = [:]
    /// Whether the server has given up waiting for a replica, in which case a commit "succeeds".
    private var hasSkippedReplica = false
    private let onWarning: @Sendable (String) -> Void
    /// Once it is broken, the only cure is a new session.
    private(set) var isBroken = false

    /// `timeout` is how long the server may be silent. `onWarning` is told what it says besides its answers.
    init(_ address: DatabaseAddress, timeout: Duration, onWarning: @escaping @Sendable (String) -> Void)
        throws(StoreError)
    {
        // The URL comes last, so that its own settings win.
        let settings = [
            ("connect_timeout", "3"), ("keepalives_idle", "5"), ("keepalives_interval", "2"), ("keepalives_count", "3"),
            ("tcp_user_timeout", "10000"), ("target_session_attrs", "primary"), ("application_name", "busbar"),
            ("dbname", address.url),
        ]
        let keys = settings.map { UnsafePointer(strdup($0.0)) }
        let values = settings.map { UnsafePointer(strdup($0.1)) }
        defer { for text in keys + values { free(UnsafeMutablePointer(mutating: text)) } }
        guard let handle = PQconnectStartParams(keys + [nil], values + [nil], 1) else {
            throw StoreError(.unavailable, "There is no memory to connect to \(address).")
        }
        self.handle = handle
        self.timeout = timeout
        self.onWarning = onWarning
        // A server may warn while connecting, which libpq prints itself unless it has a receiver by then. Resetting
        // connects as PQconnectdb would, with a time-out for each host.
        PQsetNoticeReceiver(
            handle, { Unmanaged<Session>.fromOpaque($0!).takeUnretainedValue().hear($1) },
            Unmanaged.passUnretained(self).toOpaque())
        if PQstatus(handle) != CONNECTION_BAD { PQreset(handle) }
        guard PQstatus(handle) == CONNECTION_OK, PQsetnonblocking(handle, 1) == 0, PQenterPipelineMode(handle) == 1
        else {
            throw StoreError(.unavailable, "Cannot connect to \(address): \(lastError)")
        }
        // A session follows the server's reloads in all that it has not set itself. Without a time-out for locks, one
        // that waits behind a table lock would stay after we have gone.
        let pinned = [
            "client_min_messages = warning", "lock_timeout = 4000", "statement_timeout = 0",
            "default_transaction_isolation = 'read committed'", "row_security = off",
            // Every query goes by an index. A plan made while a table was small must not outlive that.
            "enable_seqscan = off", "jit = off",
        ]
        try run(pinned.map { Query("SET \($0)") })
    }

    deinit {
        PQfinish(handle)
    }

    var serverVersion: Int32 { PQserverVersion(handle) }
    var backendProcess: Int64 { Int64(PQbackendPID(handle)) }

    /// The first row of one query, if it has any.
    @discardableResult
    func row(_ query: Query) throws(StoreError) -> [Bytes]? {
        try run([query]).first
    }

    /// Runs the queries as one transaction in one round trip, and returns the last one's rows once it has committed.
    ///
    /// It throws `inDoubt` unless the server has said that the transaction failed.
    @discardableResult
    func run(_ queries: [Query]) throws(StoreError) -> [[Bytes]] {
        guard !isBroken else { throw StoreError(.unavailable, "The connection to the database is lost.") }
        isBroken = true
        hasSkippedReplica = false
        var expected = 0
        for query in queries { expected += try send(query) }
        guard PQpipelineSync(handle) == 1 else { throw lost }

        var rows: [[Bytes]] = []
        var refusal: StoreError?
        while true {
            guard let result = try nextResult() else {
                expected -= 1
                guard expected >= -1 else { throw lost }
                continue
            }
            defer { PQclear(result) }
            switch PQresultStatus(result) {
            case PGRES_PIPELINE_SYNC:
                guard !hasSkippedReplica || refusal != nil else {
                    throw StoreError(.inDoubt, "The database stopped waiting for its synchronous replica.")
                }
                if let refusal { throw refusal }
                isBroken = false
                return rows
            case PGRES_FATAL_ERROR:
                let message = Self.field("M", of: result) ?? lastError
                guard Self.field("V", of: result) == "ERROR" else {
                    throw StoreError(.inDoubt, "The database connection ended: \(message)")
                }
                refusal = refusal ?? StoreError(.unavailable, "The database says: \(message).")
            default:
                rows = Self.rows(of: result)
            }
        }
    }

    /// Returns the number of results to expect.
    private func send(_ query: Query) throws(StoreError) -> Int {
        let isNew = preparedNames[query.sql] == nil
        let name = preparedNames[query.sql] ?? "busbar_\(preparedNames.count)"
        let count = Int32(query.values.count)
        if isNew {
            guard PQsendPrepare(handle, name, query.sql, count, query.values.map(\.type)) == 1 else { throw lost }
            preparedNames[query.sql] = name
        }
        // The pointers stay good because `encoded` lives until libpq has copied them.
        let encoded = query.values.map(\.encoded)
        let starts = encoded.map { $0.withUnsafeBytes { $0.baseAddress?.assumingMemoryBound(to: CChar.self) } }
        let binary = [Int32](repeating: 1, count: encoded.count)
        let status = withExtendedLifetime(encoded) {
            PQsendQueryPrepared(handle, name, count, starts, encoded.map { Int32($0.count) }, binary, 1)
        }
        guard status == 1 else { throw lost }
        return isNew ? 2 : 1
    }

    /// The warning about the replica has the same SQLSTATE as any other, and a text in the server's language. The name
    /// of the function that raised it tells it apart.
    private func hear(_ notice: OpaquePointer?) {
        guard Self.field("V", of: notice) == "WARNING" else { return }
        if Self.field("R", of: notice) == "SyncRepWaitForLSN" { hasSkippedReplica = true }
        onWarning("The database warns: \(Self.field("M", of: notice) ?? "")")
    }

    private func nextResult() throws(StoreError) -> OpaquePointer? {
        var deadline = Deadline(after: timeout)
        while PQisBusy(handle) == 1 {
            let unsent = PQflush(handle)
            guard unsent >= 0 else { throw lost }
            guard PQisBusy(handle) == 1 else { break }
            guard !deadline.hasPassed else {
                throw StoreError(.inDoubt, "The database did not answer within \(timeout).")
            }
            // However slow the line, the time counts only while nothing moves.
            if waitUntilReady(PQsocket(handle), for: POLLIN | (unsent == 1 ? POLLOUT : 0), timeout: deadline.remaining)
            {
                deadline = Deadline(after: timeout)
            }
            guard PQconsumeInput(handle) == 1 else { throw lost }
        }
        return PQgetResult(handle)
    }

    private var lastError: String {
        String(cString: PQerrorMessage(handle)).split(whereSeparator: \.isWhitespace).joined(separator: " ")
    }

    private var lost: StoreError { StoreError(.inDoubt, "The database connection is lost: \(lastError)") }

    private static func field(_ code: Unicode.Scalar, of result: OpaquePointer?) -> String? {
        PQresultErrorField(result, Int32(code.value)).map { String(cString: $0) }
    }

    private static func rows(of result: OpaquePointer) -> [[Bytes]] {
        (0..<PQntuples(result)).map { row in
            (0..<PQnfields(result)).map { column in
                Bytes(
                    copying: UnsafeRawBufferPointer(
                        start: PQgetvalue(result, row, column), count: Int(PQgetlength(result, row, column))))
            }
        }
    }
}
