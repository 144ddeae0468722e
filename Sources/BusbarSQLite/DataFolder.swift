import BusbarJSON
import BusbarStore
import BusbarSystem
import Glibc

/// A data folder that this process has to itself.
///
/// The lock is on the folder itself, which nobody takes for a stale file and removes. It is on the file `lock` too,
/// which is where release 0.1.0 looks.
package final class DataFolder {
    package let path: String
    private let locks: [File]

    /// Makes the folder if need be, and locks it.
    package init(_ path: String) throws(StoreError) {
        locks = try StoreError.translating { () throws(SystemError) in
            try Path.makeFolder(path)
            return [try File(reading: path).locked(), try File.lock(path + "/lock")].compactMap(\.self)
        }
        guard locks.count == 2 else {
            throw StoreError(.inUse, "The data folder \(path) is in use by another process.")
        }
        Path.matchOwnerToFolder(locks[1])
        self.path = path
    }

    package static func databasePath(in folder: String) -> String { folder + "/busbar.db" }

    package var databasePath: String { Self.databasePath(in: path) }
    package var hasStore: Bool { Path.size(of: databasePath) > 0 }
    package var isMigrated: Bool { Path.kind(of: migratedPath) != nil }
    package var markPath: String { path + "/high-water" }
    package var crashNotesPath: String { path + "/running" }
    package var inputsPath: String { path + "/inputs" }
    /// Where a restore makes its copy.
    var restoringPath: String { databasePath + ".partial" }
    var reserve: Reserve { Reserve(path: path + "/reserve") }
    private var migratedPath: String { path + "/MIGRATED" }

    /// Whether the store that a folder's daemon last served is in PostgreSQL.
    package static func hasMoved(_ folder: String) -> Bool {
        Path.kind(of: folder + "/MIGRATED") != nil || MarkFile.read(at: folder + "/high-water")?.location == .database
    }

    /// The key of the digests of secret commands, which is made at the first call. It is no part of the store, and so
    /// of no backup.
    package func digestKey() throws(SystemError) -> Bytes {
        let keyPath = path + "/digest.key"
        if Path.size(of: keyPath) == SecretDigest.keyBytes { return try File(reading: keyPath).readAll(limit: 64) }
        guard Path.size(of: keyPath) == 0 else {
            throw SystemError("use \(keyPath), which must have \(SecretDigest.keyBytes) bytes", code: EINVAL)
        }
        let key = SecretDigest.newKey()
        let file = try File(keyPath, flags: O_WRONLY | O_CREAT | O_TRUNC, mode: 0o600)
        try file.write(key)
        try file.sync()
        return key
    }

    /// Why a database with no store in it should not be served from this folder, if it should not.
    package var objectionToEmptyDatabase: String? {
        guard isMigrated || MarkFile.read(at: markPath) != nil else { return nil }
        return "store.url names a database with no store, though this daemon has served one. Check store.url and "
            + "store.schema, or restore the database. To begin a new bus, empty \(path)."
    }

    /// Whether a data folder's file of that name is the daemon's own.
    package static func isOwnFile(_ name: String) -> Bool {
        name.hasPrefix("busbar.db")
            || ["lock", "running", "inputs", "reserve", "MIGRATED", "high-water", "digest.key"].contains(name)
    }

    /// Opens the store for serving, and makes one if there is none.
    package func open() throws(StoreError) -> (reader: SQLiteReader, writer: SQLiteWriter) {
        guard !isMigrated else {
            throw StoreError(
                .incompatible,
                "The store in \(path) has been migrated, and serving it would fork its history. See \(migratedPath).")
        }
        // SQLite would take an emptied file for a new one, and throw the log beside it away.
        guard hasStore || Path.size(of: databasePath + "-wal") == 0 else {
            throw StoreError(
                .damaged, "\(databasePath) is missing or empty, though its log is there. Restore a backup.")
        }
        guard hasStore || Path.kind(of: restoringPath) == nil else {
            throw StoreError(.damaged, "A restore into \(path) was cut short. Run it again.")
        }
        if !hasStore { try requireNew() }
        // SQLite would let everyone read it. The log takes its mode from this file.
        if !hasStore {
            _ = try StoreError.translating { () throws(SystemError) in try File(databasePath, flags: O_RDWR | O_CREAT) }
        }
        do {
            return try connect()
        } catch  where error.kind == .full {
            // Even reading needs room, for the log's index.
            reserve.release()
            return try connect()
        }
    }

    private func connect() throws(StoreError) -> (reader: SQLiteReader, writer: SQLiteWriter) {
        let writer = try SQLiteWriter(path: databasePath, reserve: reserve)
        return (try SQLiteReader.serving(databasePath), writer)
    }

    /// Throws if the folder has served a store before, which an empty one must not be taken for.
    private func requireNew() throws(StoreError) {
        let location = MarkFile.read(at: markPath)?.location
        guard location != .database else {
            throw StoreError(
                .incompatible,
                "This daemon's store is in PostgreSQL, and store.url is not set. To begin a new bus, empty \(path).")
        }
        guard location == nil, Path.kind(of: reserve.path) == nil else {
            throw StoreError(
                .damaged,
                "\(databasePath) is missing or empty, though a store was served from it. Restore a backup. To begin a "
                    + "new bus, empty \(path).")
        }
    }

    /// Keeps the store from being served again, or with `nil` allows it.
    package func mark(migratedTo destination: String?) throws(StoreError) {
        guard let destination else { return Path.remove(migratedPath) }
        let text = Bytes(
            "This store was migrated to \(destination).\nTo serve this copy all the same, delete this file.\n")
        // Only a copy that was cut short may be made again. Two in different places would share one store id.
        guard !isMigrated || (try? TextReader.contents(of: migratedPath, limit: 1 << 16)) == text else {
            throw StoreError(
                .incompatible, "The store in \(path) has already been migrated elsewhere. See \(migratedPath).")
        }
        try StoreError.translating { () throws(SystemError) in
            let file = try File(writing: migratedPath)
            try file.write(text)
            try file.sync()
            try File(reading: path).sync()
        }
    }
}

extension StoreError {
    static func translating<Result>(_ body: () throws(SystemError) -> Result) throws(StoreError) -> Result {
        do { return try body() } catch { throw StoreError(.unavailable, error.description) }
    }
}
