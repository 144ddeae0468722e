import BusbarJSON
import BusbarSQLite
import BusbarStore
import BusbarSystem
import Synchronization

/// An SQLite store in the data folder.
final class LocalStorage: Storage {
    /// The writer moves between the two threads, and one commit at a time is all that there ever is.
    private final class Writer: @unchecked Sendable {
        let writer: SQLiteWriter
        /// Whether recent commits were quick enough for the engine's thread to wait for one.
        let isQuick = Atomic(false)

        init(_ writer: SQLiteWriter) {
            self.writer = writer
        }

        func commit(_ commit: Commit) -> StoreEvent {
            let patience = Deadline(after: .milliseconds(5))
            defer { isQuick.store(!patience.hasPassed && !writer.isCheckpointDue, ordering: .relaxed) }
            do { try writer.commit(commit) } catch { return .committed(error) }
            return .committed(nil)
        }
    }

    let name: String
    let hasLapsed = false
    private let folder: DataFolder
    private let writer: Writer
    private let commits: Mailbox<Commit>

    /// The largest commit that is made on the engine's thread: a few commands.
    private static let inlineBytes = 1024

    init(folder: DataFolder, events: Mailbox<StoreEvent>) throws {
        let store = try folder.open()
        let (writer, commits) = (Writer(store.writer), Mailbox<Commit>(doorbell: try Doorbell()))
        (name, self.folder, self.writer, self.commits) = (folder.databasePath, folder, writer, commits)
        _ = Thread(name: "store") {
            while true {
                for commit in commits.wait(nil) { events.post(writer.commit(commit)) }
            }
        }
        events.post(.leading(reader: store.reader, lineage: Bytes()))
    }

    var bytesOnDisk: Int64? { Path.size(of: name) + Path.size(of: name + "-wal") }

    func commit(_ commit: Commit, isAlone: Bool) -> StoreEvent? {
        if isAlone, commit.byteCount <= Self.inlineBytes, commit.pruneThrough == nil,
            writer.isQuick.load(ordering: .relaxed)
        {
            return writer.commit(commit)
        }
        commits.post(commit)
        return nil
    }

    /// After a failed sync, only a restart can find out what the disk holds.
    func resign() -> Bool { false }

    /// Leaves the whole store in its one file, for whoever copies that.
    func close() { try? writer.writer.finish() }
}
