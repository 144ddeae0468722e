import BusbarJSON
import BusbarStore
import BusbarSystem
import CBusbarSQLite
import Glibc

/// Copies a store to a single file and back. `progress` is told the bytes written, and about how many there will be.
package enum Backup {
    /// Writes the store as it is at one moment, whether or not a daemon is serving it.
    package static func write(folder: String, to destination: String, progress: (Int64, Int64) -> Void)
        throws(StoreError) -> Verification
    {
        // The copy is made in a new folder, so that nothing of anyone else's is in its way.
        let scratch = try StoreError.translating { () throws(SystemError) in
            try Path.makeTemporaryFolder(in: Path.folder(of: destination), prefix: ".busbar-backup-")
        }
        defer { Path.remove(scratch) }
        let partial = scratch + "/copy"
        let verification = try copy(DataFolder.databasePath(in: folder), to: partial, progress: progress)
        do {
            let writer = try SQLiteWriter(path: partial, reserve: nil)
            try Transfer.markAsCopy(try SQLiteReader(path: partial), through: writer)
            try writer.finishAsCopy()
        }
        try StoreError.translating { () throws(SystemError) in
            try File(reading: partial).sync()
            try Path.move(partial, to: destination)
        }
        return verification
    }

    /// Makes the backup the folder's store, under a new id. Whatever store is there stays until the copy is sound.
    package static func restore(_ backup: String, to folder: DataFolder, progress: (Int64, Int64) -> Void)
        throws(StoreError) -> Verification
    {
        let partial = folder.restoringPath
        defer { removeDatabase(partial) }
        let verification = try copy(backup, to: partial, progress: progress)
        do {
            let writer = try SQLiteWriter(path: partial, reserve: nil)
            try Transfer.giveNewID(try SQLiteReader(path: partial), through: writer)
            try writer.finish()
        }
        guard Path.size(of: partial + "-wal") == 0 else {
            throw StoreError(.full, "There is no room for the store in \(folder.path).")
        }
        removeDatabase(folder.databasePath)
        try StoreError.translating { () throws(SystemError) in
            Path.matchOwnerToFolder(try File(partial, flags: O_RDONLY | O_NOFOLLOW))
            try Path.move(partial, to: folder.databasePath)
        }
        try folder.mark(migratedTo: nil)
        Path.remove(folder.markPath)
        folder.reserve.restore()
        return verification
    }

    /// `VACUUM INTO` reads one snapshot. SQLite's stepped backup would start again at each of the daemon's writes.
    private static func copy(_ source: String, to destination: String, progress: (Int64, Int64) -> Void)
        throws(StoreError) -> Verification
    {
        removeDatabase(destination)
        let connection = try SQLiteReader(path: source).connection
        let total = try connection.number(
            "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, "
                + "pragma_page_size"
        )
        // Made here first, so that it is no more readable than the store.
        _ = try StoreError.translating { () throws(SystemError) in try File(writing: destination) }
        try withoutActuallyEscaping(progress) { progress throws(StoreError) in
            var report = { progress(Path.size(of: destination), total) }
            try withUnsafeMutablePointer(to: &report) { report throws(StoreError) in
                sqlite3_progress_handler(
                    connection.handle, 2000,
                    { report in
                        report?.assumingMemoryBound(to: (() -> Void).self).pointee()
                        return 0
                    }, report)
                defer { sqlite3_progress_handler(connection.handle, 0, nil, nil) }
                try Statement("VACUUM INTO CAST(? AS TEXT)", on: connection).run(.bytes(Bytes(destination)))
            }
        }
        let verification = try Verification(of: SQLiteReader(path: destination))
        if let problem = verification.damage.first { throw StoreError(.damaged, "\(source) is damaged. \(problem)") }
        return verification
    }

    private static func removeDatabase(_ path: String) {
        // The file goes first. Without its log it would pass for a sound, older store.
        for suffix in ["", "-wal", "-shm", "-journal"] { Path.remove(path + suffix) }
    }
}
