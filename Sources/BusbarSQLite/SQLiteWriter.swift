import BusbarJSON
import BusbarStore
import BusbarSystem
import CBusbarSQLite

/// Makes all of a store's writes and log checkpoints, on one connection: in SQLite up to 3.51.2, one connection's
/// checkpoint racing another's write can lose commits.
package final class SQLiteWriter: StoreWriter {
    private let connection: Connection
    private let begin: Statement
    private let end: Statement
    private let prune: Statement
    private let removeBlocks: Statement
    private let append: Statement
    private let rows: RowWriter
    private let reserve: Reserve?
    private let log: WriteAheadLog
    /// The store's file and its log, as they were found by their names at the first commit.
    private var files: [Path.FileID?] = []
    /// A checkpoint between commits has failed, perhaps in its sync, after which nothing may be written.
    private var failure: StoreError?
    private var wiping: (wipe: Wipe, wiper: PageWiper)?
    private var isWipeStepDue = false

    /// Opens the file, and makes it a store if it is empty.
    init(path: String, reserve: Reserve?) throws(StoreError) {
        let connection = try Connection(path: path, flags: SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE)
        let exists = try Schema.check(connection)
        // Only synchronous=FULL keeps a commit through a power cut. Debian turns secure_delete on, which would make
        // pruning write every page that it frees.
        try connection.execute(
            """
            PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF;
            PRAGMA journal_size_limit = \(32 << 20); PRAGMA cache_size = -4096; PRAGMA temp_store = MEMORY
            """)
        if !exists { try Schema.create(on: connection) }
        self.connection = connection
        self.reserve = reserve
        begin = try Statement("BEGIN IMMEDIATE", on: connection)
        end = try Statement("COMMIT", on: connection)
        prune = try Statement("DELETE FROM journal WHERE position <= ?", on: connection)
        removeBlocks = try Statement("DELETE FROM journal WHERE position BETWEEN ? AND ?", on: connection)
        append = try Statement("INSERT INTO journal VALUES (?, ?, ?, ?)", on: connection)
        rows = try RowWriter(connection)
        log = WriteAheadLog(of: connection)
    }

    /// Whether the next commit will first move the log into the file, which takes a while.
    package var isCheckpointDue: Bool { log.isCheckpointDue || isWipeStepDue }

    /// Whether a checkpoint now would be a short one that spares a long one.
    package var isCheckpointHandy: Bool { log.isCheckpointHandy }

    /// Makes a checkpoint between commits, when nobody is waiting for one yet.
    package func checkpointAhead() throws(StoreError) {
        do {
            guard !exchange(&isWipeStepDue, with: false) else { return try wipeSome() }
            try checkpoint(mode: isCheckpointDue ? SQLITE_CHECKPOINT_RESTART : SQLITE_CHECKPOINT_PASSIVE)
        } catch {
            failure = error
            throw error
        }
    }

    package func commit(_ commit: Commit) throws(StoreError) {
        if let failure { throw failure }
        if isWipeStepDue { try checkpointAhead() }
        if isCheckpointDue {
            let isFirst = log.awaitsFirstCheckpoint
            try checkpoint()
            if isFirst, reserve != nil { try log.layOut() }
        }
        do {
            try transact(commit)
        } catch  where error.kind == .full {
            // Emptying the log lets its space be used again.
            if commit.mayUseReserve { reserve?.release() }
            try checkpoint()
            try transact(commit)
        }
        try requireFilesInPlace()
        guard let wipe = commit.wipe else { return }
        if wiping?.wipe !== wipe {
            wiping = (wipe, PageWiper(connection))
            wipe.isUnfinished = true
        }
        isWipeStepDue = wipe.isUnfinished
    }

    /// Takes the step of a wipe that the last commit asked for. It can wait until that commit has been answered.
    private func wipeSome() throws(StoreError) {
        // With the log emptied into the file, every page is read from there, and the file can be changed in place.
        guard let (wipe, wiper) = wiping, try log.checkpoint(mode: SQLITE_CHECKPOINT_RESTART) else { return }
        guard try wiper.finishOrStep(), try log.checkpoint(mode: SQLITE_CHECKPOINT_TRUNCATE) else { return }
        wipe.isUnfinished = false
        if reserve != nil { try log.layOut() }
    }

    /// SQLite goes on writing to files that have been deleted or replaced, where nothing would be found again.
    private func requireFilesInPlace() throws(StoreError) {
        let found = [Path.id(of: connection.path), Path.id(of: connection.path + "-wal")]
        if files.isEmpty { files = found }
        guard found != files || found.contains(nil) else { return }
        let error = StoreError(.inDoubt, "\(connection.path) or its log has been deleted, moved or replaced.")
        failure = error
        throw error
    }

    /// Leaves the store as one file that needs no log, which can be read from a folder that cannot be written.
    func finishAsCopy() throws(StoreError) {
        try finish()
        try connection.execute("PRAGMA journal_mode = DELETE")
    }

    /// Moves all of the log into the file, and has the log removed when the last connection closes.
    package func finish() throws(StoreError) {
        if let failure { throw failure }
        // A log that is only reset would be replayed at the next opening, and hide any damage to the file's own pages.
        try checkpoint(mode: SQLITE_CHECKPOINT_TRUNCATE)
        busbar_sqlite3_skip_checkpoint_on_close(connection.handle, 0)
    }

    private func transact(_ commit: Commit) throws(StoreError) {
        defer { if connection.isInTransaction { try? connection.execute("ROLLBACK") } }
        try begin.run()
        if let position = commit.pruneThrough { try prune.run(.number(position)) }
        for range in commit.trims { try rows.trim(range) }
        for (first, block) in commit.replacements { try removeBlocks.run(.number(first), .number(block.position)) }
        for block in commit.replacements.map(\.block) + commit.blocks {
            try append.run(.number(block.position), .number(block.seq), .bytes(block.summary), .bytes(block.records))
        }
        for key in commit.removals { try rows.remove(key) }
        try rows.put(commit.rows)
        if let format = commit.format { try connection.execute("PRAGMA user_version = \(format)") }
        do {
            try end.run()
        } catch {
            // A commit whose sync failed can be there after a restart. So can one that reached the log and found no
            // room in the log's index, unless another commit overwrites it.
            let reachedLog = sqlite3_extended_errcode(connection.handle) & 0xFF != SQLITE_FULL
            if connection.isInTransaction { try? connection.execute("ROLLBACK") }
            let isVoid = error.kind == .full && (!reachedLog || (try? overwriteLogEnd()) != nil)
            throw isVoid ? error : StoreError(.inDoubt, error.description)
        }
    }

    /// Makes the smallest commit that there is, which changes nothing.
    private func overwriteLogEnd() throws(StoreError) {
        try connection.execute("PRAGMA user_version = \(try connection.number("PRAGMA user_version"))")
    }

    private func checkpoint(mode: Int32 = SQLITE_CHECKPOINT_RESTART) throws(StoreError) {
        if try log.checkpoint(mode: mode) { reserve?.restore() }
    }
}
