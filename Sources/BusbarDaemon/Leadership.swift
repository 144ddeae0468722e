import BusbarEngine
import BusbarJSON
import BusbarPostgres
import BusbarProtocol
import BusbarSQLite
import BusbarStore
import BusbarSystem

/// Joins the node to its storage: whether it has the store, and the commits that pass between them.
final class Leadership {
    enum Role {
        /// Nothing is known yet.
        case starting
        /// The node has the store. It answers once its first commit is durable.
        case leader
        case standby(leader: String)
        case storeless(StoreError)
    }

    let storage: any Storage
    private(set) var role = Role.starting
    private let node: Node
    private let folder: DataFolder
    private let marks: MarkFile?
    /// When the commit that is under way must have ended for the store to count as making progress.
    private var commitDeadline: Deadline?
    private var wasCommitInline = false
    /// Whether the last commit was of more than a lone command or two, so that more are likely to be on their way.
    private var wasBusy = false

    private static let loneBytes = 1024
    private static let stalledCommit = Duration.seconds(15)

    init(node: Node, storage: any Storage, folder: DataFolder, log: Log) {
        self.node = node
        self.storage = storage
        self.folder = folder
        do { marks = try MarkFile(path: folder.markPath) } catch {
            marks = nil
            log.write(.warning, "\(error) A rewind of the store will show only to readers that give their term.")
        }
    }

    var hasStore: Bool { if case .leader = role { true } else { false } }
    var isStalled: Bool { commitDeadline?.hasPassed ?? false }
    /// Whether a commit is about to end, or commands come one at a time.
    var expectsInput: Bool { wasCommitInline || commitDeadline != nil }

    private var location: MarkFile.Location { storage is SharedStorage ? .database : .folder }

    /// Gives the store up if the database has not been heard from for too long. Returns whether it did.
    func giveUpIfLapsed() throws -> Bool {
        guard hasStore, storage.hasLapsed else { return false }
        try lose(StoreError(.unavailable, "The database has not confirmed this daemon's lead."))
        return true
    }

    /// Starts the node's next commit, if it has one. Returns its end, if that has come already.
    func commit(isAlone: Bool) -> StoreEvent? {
        guard let commit = node.nextCommit() else { return nil }
        commitDeadline = Deadline(after: Self.stalledCommit)
        let event = storage.commit(commit, isAlone: isAlone && !wasBusy)
        wasCommitInline = event != nil
        wasBusy = !isAlone || commit.byteCount > Self.loneBytes
        return event
    }

    /// Throws if the daemon cannot go on. `progress` is called now and then during a recovery.
    func handle(_ event: StoreEvent, progress: () -> Void) throws {
        switch event {
        case .committed(let failure):
            guard hasStore else { return }
            commitDeadline = nil
            do { try node.finishCommit(failure) } catch { return try lose(error) }
            if node.canCommit, let mark = node.mark { marks?.write(mark, at: location) }
        case .leading(let reader, var provenance):
            (storage as? SharedStorage)?.reader = reader as? PostgresReader
            role = .leader
            provenance.mark = MarkFile.read(at: folder.markPath)?.mark
            do { try node.lead(with: reader, provenance: provenance, progress: progress) } catch { try lose(error) }
        case .following(let leader, let bus, let store, let head):
            role = .standby(leader: leader)
            if !store.isEmpty { marks?.write(HighWaterMark(store: store, term: Bytes(), head: head), at: location) }
            node.observe(bus: bus, store: store, head: head)
            let details: JSON = leader.isEmpty ? [:] : ["leader": .string(leader)]
            node.standBy(because: Fault(.notLeader, "This daemon is a standby.", details))
        case .lost(let error):
            try lose(error)
        }
    }

    private func lose(_ error: StoreError) throws {
        node.standBy(because: Fault(.unavailable, "The store is not available."))
        let willReturn = !hasStore || storage.resign()
        role = .storeless(error)
        commitDeadline = nil
        if [.damaged, .incompatible].contains(error.kind) { throw error }
        guard willReturn else {
            throw Exit(.syncFailed, "\(error) Stopping, so that a restart can find out what the disk holds.")
        }
    }
}
