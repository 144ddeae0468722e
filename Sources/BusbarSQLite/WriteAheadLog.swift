import BusbarJSON
import BusbarStore
import BusbarSystem
import CBusbarSQLite
import Glibc

/// Watches a connection's write-ahead log, and moves it into the file in place of SQLite, which would keep a failure to
/// itself.
final class WriteAheadLog {
    private let connection: Connection
    /// The pages in the log, as of the last commit.
    private var pages: Int32 = 0
    /// The first commit begins with a checkpoint, which syncs whatever a crash left in the log.
    private var dueAtPages: Int32 = 0
    /// The pages that the last commit added, and those added since the last checkpoint.
    private var newPages: (last: Int32, all: Int32) = (0, 0)

    private static let limitPages: Int32 = 2000
    /// Moving a full log holds commits up for tens of milliseconds. Large commits fill it so often that this shows, and
    /// they mean that many commands are in flight: enough to keep the engine busy while this much is moved.
    private static let early: (commitPages: Int32, logPages: Int32) = (10, 160)

    init(of connection: Connection) {
        self.connection = connection
        sqlite3_wal_hook(
            connection.handle,
            { log, _, _, pages in
                Unmanaged<WriteAheadLog>.fromOpaque(log!).takeUnretainedValue().note(pages)
                return SQLITE_OK
            }, Unmanaged.passUnretained(self).toOpaque())
    }

    var awaitsFirstCheckpoint: Bool { dueAtPages == 0 }
    var isCheckpointDue: Bool { pages >= dueAtPages }
    var isCheckpointHandy: Bool { newPages.last >= Self.early.commitPages && newPages.all >= Self.early.logPages }

    private func note(_ count: Int32) {
        // There are fewer than before if SQLite has begun the log again.
        let added = count > pages ? count - pages : count
        if count <= pages, !awaitsFirstCheckpoint { dueAtPages = Self.limitPages }
        pages = count
        newPages = (added, newPages.all + added)
    }

    /// Returns whether it went through. A full disk is no error, nor is a reader that stays, such as a backup, which is
    /// waited for only briefly. The log then grows until it has gone.
    func checkpoint(mode: Int32) throws(StoreError) -> Bool {
        sqlite3_busy_timeout(connection.handle, 20)
        let status = sqlite3_wal_checkpoint_v2(connection.handle, nil, mode, nil, nil)
        sqlite3_busy_timeout(connection.handle, 5000)
        newPages = (0, 0)
        if mode != SQLITE_CHECKPOINT_PASSIVE {
            if status == SQLITE_OK { pages = 0 }
            dueAtPages = pages + Self.limitPages
        }
        do {
            if status & 0xFF != SQLITE_BUSY { try connection.check(status) }
        } catch {
            guard error.kind == .full else { throw error }
        }
        return status == SQLITE_OK
    }

    /// Fills the log's file with zeros up to its usual size, if there is room. A sync that only overwrites has no
    /// metadata to write, and takes about half as long. SQLite reads no further than its last valid frame, and has no
    /// locks on this file that closing it could drop.
    func layOut() throws(StoreError) {
        let (path, page) = (connection.path + "-wal", Bytes([UInt8](repeating: 0, count: 4096)))
        let missing = Int64(Self.limitPages + 100) * 4120 - Path.size(of: path)
        guard missing > 0, Path.room(at: path) > 8 * missing, let log = try? File(path, flags: O_WRONLY | O_APPEND)
        else { return }
        for _ in 0..<missing / 4096 { try? log.write(page) }
        try StoreError.translating { () throws(SystemError) in try log.sync() }
    }
}
