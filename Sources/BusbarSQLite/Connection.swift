import BusbarJSON
import BusbarStore
import BusbarSystem
import CBusbarSQLite
import FoundationEssentials
import Glibc

/// A connection to an SQLite file, used by one thread at a time.
final class Connection {
    let handle: OpaquePointer
    let path: String

    init(path: String, flags: Int32) throws(StoreError) {
        var opened: OpaquePointer?
        var name = path
        var flags = flags | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_EXRESCODE
        // A reader makes the log's files if they are not there. Where it cannot, no writer is at work either.
        if flags & SQLITE_OPEN_READONLY != 0, Path.kind(of: path + "-wal") == nil,
            access(Path.folder(of: path), W_OK) != 0
        {
            name = URL(filePath: path).absoluteString + "?immutable=1"
            flags |= SQLITE_OPEN_URI
        }
        let status = sqlite3_open_v2(name, &opened, flags, nil)
        guard let opened else { throw StoreError(.unavailable, "There is no memory to open \(path).") }
        handle = opened
        self.path = path
        try check(status)
        sqlite3_busy_timeout(handle, 5000)
        // Until the file has proved to be a store that we may use, it must be left as it was found.
        busbar_sqlite3_skip_checkpoint_on_close(handle, 1)
    }

    deinit {
        sqlite3_close_v2(handle)
    }

    var isInTransaction: Bool { sqlite3_get_autocommit(handle) == 0 }
    /// How many rows the last statement changed.
    var changeCount: Int { Int(sqlite3_changes(handle)) }

    func execute(_ sql: String) throws(StoreError) {
        try check(sqlite3_exec(handle, sql, nil, nil, nil))
    }

    /// The one number that a query gives.
    func number(_ sql: String) throws(StoreError) -> Int64 {
        var number: Int64 = 0
        try Statement(sql, on: self).query([]) { row in
            number = row.number(0)
            return false
        }
        return number
    }

    func check(_ status: Int32) throws(StoreError) {
        guard status != SQLITE_OK else { return }
        let cause = sqlite3_system_errno(handle)
        let isFailedSync = [4, 5].contains(status >> 8) && status & 0xFF == SQLITE_IOERR
        var message = "\(path): \(String(cString: sqlite3_errmsg(handle)))"
        let kind: StoreError.Kind
        switch status & 0xFF {
        case SQLITE_FULL: kind = .full
        case SQLITE_CORRUPT, SQLITE_NOTADB, SQLITE_ERROR: kind = .damaged
        case SQLITE_IOERR, SQLITE_CANTOPEN:
            kind = [ENOSPC, EDQUOT].contains(cause) && !isFailedSync ? .full : .unavailable
            if cause != 0 { message += " (\(String(cString: strerror(cause))))" }
        default: kind = .unavailable
        }
        throw StoreError(kind, message + ".")
    }
}

/// A prepared statement.
final class Statement {
    enum Value {
        case number(Int64)
        case bytes(Bytes)
    }

    /// The current row of a query.
    struct Row {
        fileprivate let handle: OpaquePointer

        func number(_ column: Int32) -> Int64 { sqlite3_column_int64(handle, column) }

        func bytes(_ column: Int32) -> Bytes { lentBytes(column).detached() }

        /// They are good until the next row.
        func lentBytes(_ column: Int32) -> Bytes {
            // Only one thread uses a connection, so its values need not be protected.
            let value = sqlite3_column_value(handle, column)
            let start = sqlite3_value_blob(value)
            return Bytes.lend(UnsafeRawBufferPointer(start: start, count: Int(sqlite3_value_bytes(value)))) { $0 }
        }
    }

    private let handle: OpaquePointer
    private let connection: Connection

    init(_ sql: String, on connection: Connection) throws(StoreError) {
        var prepared: OpaquePointer?
        try connection.check(
            sqlite3_prepare_v3(connection.handle, sql, -1, UInt32(SQLITE_PREPARE_PERSISTENT), &prepared, nil))
        handle = prepared!
        self.connection = connection
    }

    deinit {
        sqlite3_finalize(handle)
    }

    func run(_ values: Value...) throws(StoreError) {
        try query(values) { _ in true }
    }

    /// Calls `body` with each row until it returns `false`.
    func query(_ values: [Value], _ body: (Row) -> Bool) throws(StoreError) {
        // The bytes are bound without a copy. `values` keeps them alive until the reset, and each use binds anew.
        defer { withExtendedLifetime(values) { _ = sqlite3_reset(handle) } }
        for (index, value) in zip(Int32(1)..., values) {
            switch value {
            case .number(let number): sqlite3_bind_int64(handle, index, number)
            case .bytes(let bytes):
                _ = bytes.withUnsafeBytes { sqlite3_bind_blob64(handle, index, $0.baseAddress, UInt64($0.count), nil) }
            }
        }
        var status = sqlite3_step(handle)
        while status == SQLITE_ROW {
            guard body(Row(handle: handle)) else { return }
            status = sqlite3_step(handle)
        }
        if status != SQLITE_DONE { try connection.check(status) }
    }
}
