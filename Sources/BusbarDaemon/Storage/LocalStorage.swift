import BusbarJSON
import BusbarSQLite
import BusbarStore
import BusbarSystem
import Synchronization

/// An SQLite store in the data folder.
final class LocalStorage: Storage {
    /// The writer moves between the two threads. Each holds the lock while it uses it.
    private final class Writer: @unchecked Sendable {
        /// Whether the next commit is likely to be quick enough for the engine's thread to wait for it.
        let isQuick = Atomic(false)
        private let writer: SQLiteWriter
        private let lock = Mutex(())

        init(_ writer: SQLiteWriter) {
            self.writer = writer
        }

        /// Also returns whether a checkpoint should follow. On a slow disk its extra syncs cost more than it gains.
        func commit(_ commit: Commit) -> (event: StoreEvent, wantsCheckpoint: Bool) {
            lock.withLock { _ in
                let quickEnough = Deadline(after: .milliseconds(5))
                do throws(StoreError) { try writer.commit(commit) } catch {
                    isQuick.store(false, ordering: .relaxed)
                    return (.committed(error), false)
                }
                let wantsCheckpoint = writer.isCheckpointDue || writer.isCheckpointHandy && !quickEnough.hasPassed
                isQuick.store(!quickEnough.hasPassed && !wantsCheckpoint, ordering: .relaxed)
                return (.committed(nil), wantsCheckpoint)
            }
        }

        func checkpoint() throws(StoreError) {
            try lock.withLock { _ throws(StoreError) in try writer.checkpointAhead() }
        }

        func finish() throws(StoreError) {
            try lock.withLock { _ throws(StoreError) in try writer.finish() }
        }
    }

    let name: String
    let hasLapsed = false
    let isLeadCertain = true
    private let folder: DataFolder
    private let writer: Writer
    private let commits: Mailbox<Commit>

    /// The largest commit that is made on the engine's thread: a few commands.
    private static let inlineBytes = 1024

    init(folder: DataFolder, events: Mailbox<StoreEvent>, log: Log) throws {
        let store = try folder.open()
        try Migration.run(on: store.reader, through: store.writer, progress: log.noteMigration)
        let writer = Writer(store.writer)
        let commits = Mailbox<Commit>(doorbell: try Doorbell())
        name = folder.databasePath
        self.folder = folder
        self.writer = writer
        self.commits = commits
        startThread(named: "store") {
            while true {
                for commit in commits.wait(nil) {
                    let (event, wantsCheckpoint) = writer.commit(commit)
                    events.post(event)
                    guard wantsCheckpoint else { continue }
                    do throws(StoreError) { try writer.checkpoint() } catch { events.post(.lost(error)) }
                }
            }
        }
        // A copy of the file was made at another time.
        let lineage = Bytes("\(Path.birth(of: name)?.microseconds ?? 0)")
        events.post(.leading(reader: store.reader, provenance: Provenance(lineage: lineage)))
    }

    var bytesOnDisk: Int64? { Path.size(of: name) + Path.size(of: name + "-wal") }

    func commit(_ commit: Commit, isAlone: Bool) -> StoreEvent? {
        if isAlone, commit.byteCount <= Self.inlineBytes, commit.pruneThrough == nil, commit.wipe == nil,
            writer.isQuick.load(ordering: .relaxed)
        {
            return writer.commit(commit).event
        }
        commits.post(commit)
        return nil
    }

    /// After a failed sync, only a restart can find out what the disk holds.
    func resign() -> Bool { false }

    /// Leaves the whole store in its one file, for whoever copies that.
    func close(log: Log) throws(StoreError) {
        try writer.finish()
        guard Path.size(of: name + "-wal") > 0 else { return }
        log.write(.warning, "Part of the store stays in \(name)-wal, since the disk is full or a reader is at work.")
    }
}
