import BusbarJSON
import BusbarStore
import BusbarSystem
import Glibc

/// A data folder that this process has to itself.
///
/// The lock is a file of its own, since closing any descriptor on the database would drop SQLite's locks on it.
package final class DataFolder {
    package let path: String
    private let lock: File

    /// Makes the folder if need be, and locks it.
    package init(_ path: String) throws(StoreError) {
        let lock = try StoreError.translating { () throws(SystemError) in
            try Path.makeFolder(path)
            return try File.lock(path + "/lock")
        }
        guard let lock else { throw StoreError(.inUse, "The data folder \(path) is in use by another process.") }
        Path.matchOwnerToFolder(lock)
        self.path = path
        self.lock = lock
    }

    package static func databasePath(in folder: String) -> String { folder + "/busbar.db" }

    package var databasePath: String { Self.databasePath(in: path) }
    package var hasStore: Bool { Path.size(of: databasePath) > 0 }
    package var isMigrated: Bool { Path.kind(of: markPath) != nil }
    package var crashNotesPath: String { path + "/running" }
    /// Where a restore makes its copy.
    var restoringPath: String { databasePath + ".partial" }
    private var markPath: String { path + "/MIGRATED" }

    /// Whether a data folder's file of that name is the daemon's own.
    package static func isOwnFile(_ name: String) -> Bool {
        name.hasPrefix("busbar.db") || ["lock", "running", "reserve", "MIGRATED"].contains(name)
    }

    /// Opens the store for serving, and makes one if there is none.
    package func open() throws(StoreError) -> (reader: SQLiteReader, writer: SQLiteWriter) {
        guard !isMigrated else {
            throw StoreError(
                .incompatible,
                "The store in \(path) has been migrated, and serving it would fork its history. See \(markPath).")
        }
        // SQLite would take an emptied file for a new one, and throw the log beside it away.
        guard hasStore || Path.size(of: databasePath + "-wal") == 0 else {
            throw StoreError(
                .damaged, "\(databasePath) is missing or empty, though its log is there. Restore a backup.")
        }
        guard hasStore || Path.kind(of: restoringPath) == nil else {
            throw StoreError(.damaged, "A restore into \(path) was cut short. Run it again.")
        }
        // SQLite would let everyone read it. The log takes its mode from this file.
        if !hasStore {
            _ = try StoreError.translating { () throws(SystemError) in try File(databasePath, flags: O_RDWR | O_CREAT) }
        }
        let writer = try SQLiteWriter(path: databasePath, reserve: Reserve(path: path + "/reserve"))
        return (try SQLiteReader(path: databasePath), writer)
    }

    /// Keeps the store from being served again, or with `nil` allows it.
    package func mark(migratedTo destination: String?) throws(StoreError) {
        guard let destination else { return Path.remove(markPath) }
        let text = Bytes(
            "This store was migrated to \(destination).\nTo serve this copy all the same, delete this file.\n")
        // Only a copy that was cut short may be made again. Two in different places would share one store id.
        guard !isMigrated || (try? TextReader.contents(of: markPath, limit: 1 << 16)) == text else {
            throw StoreError(
                .incompatible, "The store in \(path) has already been migrated elsewhere. See \(markPath).")
        }
        try StoreError.translating { () throws(SystemError) in
            let file = try File(writing: markPath)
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
