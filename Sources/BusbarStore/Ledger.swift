import BusbarJSON

/// The store as the engine sees it: a journal to append to, with the rows and ids that follow from it.
///
/// It runs ahead of the disk. `append` takes effect here at once; `seal` hands over what has gathered as one commit,
/// and `didCommit` hears that it is durable. If a commit with records fails, the ledger is void: open another.
package final class Ledger {
    /// Sizes that trade memory against work. Tests shrink them to make rare paths common.
    package struct Tuning: Sendable {
        package var cacheBytes = 96 << 20
        /// How much journal may follow the checkpoint.
        package var tailBytes = (8 << 20)...(128 << 20)
        /// How much of the cache one step of a checkpoint writes.
        package var sweepBytes = 256 << 10

        package init() {}
    }

    package let journal: Journal
    package let rows: Rows
    package let hash: KeyedHash
    package let clock: BusClock
    package let store: any StoreReader
    package let identity: Identity
    /// Only terms whose opening is durable are in it.
    package private(set) var history: History
    /// Whether this opening found that the store may have been rewound, and gave it a new id.
    package let wasRewound: Bool
    package var retention: Retention { didSet { scrubber.retentionDidChange() } }

    private let ids: IDIndex
    private var checkpointer: Checkpointer
    private var pruner: Pruner
    private var scrubber: Scrubber
    private var upkeep: Upkeep?
    /// Set while a commit has a step of upkeep, to the last position that it rewrites.
    private var sealedUpkeep: Int64?
    /// Whether pruning has had to wait for another step, and so goes next.
    private var isPruningNext = false
    private var unnotedIDs = 0
    private var sealedBytes = 0
    /// Whether the clocks are to be stored even if nothing else is.
    private var hasClockStepped = false
    private var scratch = Buffer()

    /// Recovers from whatever the store holds, and writes nothing. `progress` is called now and then.
    package init(
        store: any StoreReader, provenance: Provenance = Provenance(), tuning: Tuning = Tuning(),
        retention: Retention = Retention(), now: ClockSample, entropy: inout some RandomNumberGenerator,
        progress: () -> Void = {}
    ) throws(StoreError) {
        let found = try store.identity()
        if found == nil, let objection = provenance.objectionIfEmpty { throw StoreError(.incompatible, objection) }
        var identity = found ?? Identity(entropy: &entropy, now: now.time, lineage: provenance.lineage)
        let recovery = try Recovery(of: store, identity: identity)
        let hash = KeyedHash(key: identity.hashKey)
        let rows = try Rows(store: store, hash: hash, budget: tuning.cacheBytes)
        let clockRow = try ClockRow.read(from: store)
        let ids = try recovery.ids(hash: hash, origin: clockRow?.origin, retention: retention, progress: progress)
        let end = try recovery.replay(into: rows, progress: progress)
        let clock = BusClock(resuming: clockRow, at: now, databaseOffset: provenance.databaseClockOffset, end: end)
        let pruned = Pruned(place: clock.plausible(recovery.pruned), time: recovery.prunedTime)
        let journal = try Journal(store: store, end: clock.plausible(end), pruned: pruned)
        try rows.scan(Table.erasures.range) { key, value throws(StoreError) in
            var reader = BinaryReader(value)
            let entity = Entity.name(ofRow: key)
            journal.erasures.insert(plugin: entity.plugin, key: entity.key, position: try reader.number())
            return true
        }
        ids.limitStamps(to: clock.measured)
        ids.forget(by: retention, now: clock.measured, pruned: journal.pruned, synced: end)

        var history = try History.read(from: store) ?? History()
        let wasRewound = found != nil && provenance.suggestsRewind(of: identity, history: history, head: end.seq)
        if wasRewound {
            identity.store = Identity.newID(using: &entropy)
            history.rewinds += 1
        }
        identity.lineage = provenance.lineage
        history.isReplicated = provenance.isReplicated

        self.store = store
        self.identity = identity
        self.hash = hash
        self.rows = rows
        self.ids = ids
        self.clock = clock
        self.journal = journal
        self.history = history
        self.wasRewound = wasRewound
        self.retention = retention
        checkpointer = Checkpointer(stored: recovery.checkpoint, tuning: tuning)
        pruner = Pruner(store: store, journal: journal, clock: clock)
        scrubber = try Scrubber(store: store, journal: journal, clock: clock)
    }

    /// Recovers only to read.
    convenience init(inspecting store: any StoreReader) throws(StoreError) {
        var entropy = SystemRandomNumberGenerator()
        var retention = Retention()
        retention.idCount = 1
        let epoch = ClockSample(boot: Bytes(), uptime: 0, time: Timestamp(milliseconds: 0))
        try self.init(store: store, retention: retention, now: epoch, entropy: &entropy)
    }

    /// Follows the machine's clock, as read at the clock's last `advance`. Returns how far that has stepped, if it has.
    package func followClock(_ machineTime: Timestamp) -> Duration? {
        guard let step = clock.follow(machineTime) else { return nil }
        hasClockStepped = true
        return step
    }

    // MARK: Ids

    /// Every outcome from this time on can be found by its id.
    package var idsSince: Timestamp {
        let created = Timestamp(milliseconds: identity.createdMilliseconds)
        let since = idsSinceMilliseconds(of: nil)
        return since > 0 ? clock.time(ofMeasured: since) : min(created, clock.time)
    }

    /// `nil` stands for all plugins.
    private func idsSinceMilliseconds(of plugin: Bytes?) -> Int64 {
        let marks = plugin.map { [journal.removals[$0]] } ?? Array(journal.removals.marks.values)
        return marks.reduce(ids.sinceMilliseconds) { max($0, $1.idsSinceMilliseconds) }
    }

    /// No id in a record up to this position is remembered.
    package var idFloor: Int64 { ids.floor }

    /// Whether an outcome that was stored no more than so many milliseconds ago may have been forgotten.
    package func hasForgottenIDs(within milliseconds: Int64, of plugin: Bytes? = nil) -> Bool {
        let since = idsSinceMilliseconds(of: plugin)
        return since > 0 && milliseconds > clock.measured - since
    }

    package func fingerprint(id: Bytes, client: Bytes) -> UInt32 { ids.fingerprint(id: id, client: client) }

    /// Starts loading what is known of an id and an entity that will soon be looked up, by their fingerprints.
    package func prefetch(id: UInt32?, entity: UInt32?) {
        if let id { ids.prefetch(id) }
        if let entity { rows.prefetch(entity) }
    }

    /// Whether an id with this fingerprint may have a record. Most have none, which this tells quickly.
    package func mayKnow(idFingerprint: UInt32) -> Bool { ids.has(idFingerprint) }

    /// The record of an id that a client chose.
    package func record(id: Bytes, client: Bytes) throws(StoreError) -> (position: Int64, record: Record)? {
        try ids.first(ids.fingerprint(id: id, client: client), end: journal.end.position) {
            position throws(StoreError) in
            guard let record = try journal.record(at: position), record.id == id, record.client == client else {
                return nil
            }
            return (position, record)
        }
    }

    /// The record that ended the command with a ticket and that id, unless it is unfinished or pruned.
    package func record(of ticket: Ticket, id: Bytes) throws(StoreError) -> (position: Int64, record: Record)? {
        var position = ticket.position
        if let ending = try rows.value(at: ticket.key(in: .endings)) {
            var reader = BinaryReader(ending)
            position = try reader.number()
        }
        guard let record = try journal.record(at: position), record.id == id else { return nil }
        return (position, record)
    }

    // MARK: Appending

    /// Begins the transaction of the next record.
    @inline(__always)
    package func begin() -> Transaction { Transaction(after: journal.end) }

    /// Appends the record with the transaction's writes, all of which take effect at once.
    package func append(
        _ record: borrowing Record, with transaction: borrowing Transaction, idFingerprint known: UInt32? = nil
    ) {
        precondition(transaction.position == journal.end.position + 1, "Another record has taken the position.")
        precondition(record.seq == 0 || record.seq == transaction.seq, "Changes are numbered without gaps.")
        let fingerprint = record.hasClientID ? known ?? ids.fingerprint(id: record.id, client: record.client) : nil
        scratch.removeAll()
        record.encode(with: transaction.writes, into: &scratch)
        let milliseconds = clock.measured
        scratch.lend { journal.append($0, of: record, milliseconds: milliseconds, idFingerprint: fingerprint) }
        if let fingerprint {
            ids.insert(fingerprint, at: journal.end.position)
            unnotedIDs += 1
        }
        rows.apply(record, writes: transaction.writes, scratch: &scratch)
    }

    /// Appends a record that only changes rows, and returns its position.
    @discardableResult
    package func write(_ fill: (inout Transaction) -> Void) -> Int64 {
        var transaction = begin()
        fill(&transaction)
        append(Record(.housekeeping, time: clock.time), with: transaction)
        return transaction.position
    }

    /// Makes a refusal, or a success that changed nothing, the latest on its entity's chain of those.
    package func chain(_ record: inout Record, toEntity entityKey: Bytes, in transaction: inout Transaction)
        throws(StoreError)
    {
        record.earlierOutcome = try latestOutcome(ofEntity: entityKey)
        let position = transaction.position
        transaction.put(Buffer.build { $0.append(number: position) }, at: Table.outcomes.key(ofEntity: entityKey))
    }

    /// The position of the latest on that chain, or 0.
    package func latestOutcome(ofEntity entityKey: Bytes) throws(StoreError) -> Int64 {
        var reader = BinaryReader(try rows.value(at: Table.outcomes.key(ofEntity: entityKey)) ?? Bytes([0]))
        return try reader.number()
    }

    /// Says that the transaction's record erases an entity. It must be appended next.
    package func erase(plugin: Bytes, key: Bytes, in transaction: inout Transaction) {
        let position = transaction.position
        let entityKey = Entity.key(plugin: plugin, key: key)
        transaction.put(Buffer.build { $0.append(number: position) }, at: Table.erasures.key(ofEntity: entityKey))
        journal.erasures.insert(plugin: plugin, key: key, position: position)
    }

    // MARK: Upkeep

    /// Whether a step is waiting for its commit, so that no other can be made.
    package var hasUpkeep: Bool { upkeep != nil || sealedUpkeep != nil }

    package var isWiping: Bool { upkeep?.commit.wipe != nil }

    /// Whether so many changed rows wait for a checkpoint that work which can wait should add none.
    package var isBehindOnRows: Bool { checkpointer.isBehind(on: rows) }

    /// Whether the store's rows reflect the record at that position. If not, a checkpoint is asked for.
    package func isCheckpointed(_ position: Int64) -> Bool {
        if checkpointer.stored.place.position < position { checkpointer.hurry() }
        return checkpointer.stored.place.position >= position
    }

    /// Puts one small step of pruning into the next commit. Returns whether more is due at once.
    ///
    /// - Parameter keptSeq: Changes above this outlive the age limit, though not the size limit.
    package func prune(keepingAbove keptSeq: Int64, isDiskFull: Bool = false) throws(StoreError) -> Bool {
        ids.forget(by: retention, now: clock.measured, pruned: journal.pruned, synced: journal.synced)
        isPruningNext = hasUpkeep
        guard !hasUpkeep else { return true }
        let limits = Pruner.Limits(
            retention: retention, keptSeq: keptSeq, checkpoint: checkpointer.stored.place, isDiskFull: isDiskFull)
        var step = Upkeep()
        defer { if !step.commit.isEmpty { upkeep = step } }
        let outlook = try pruner.prepare(within: limits, into: &step)
        if outlook == .needsCheckpoint { checkpointer.hurry() }
        return outlook != .done
    }

    /// Removes some of the rows that only lead to records which are pruned. Returns whether more are left.
    package func forgetWhatIsPruned() throws(StoreError) -> Bool {
        var transaction = begin()
        let hasDeletions = try pruner.forgetDeletedEntities(in: rows, through: &transaction)
        let hasOutcomes = (try? pruner.forgetOutcomes(in: rows, through: &transaction)) ?? false
        if !transaction.isEmpty { append(Record(.housekeeping, time: clock.time), with: transaction) }
        return hasDeletions || hasOutcomes
    }

    /// Takes a step toward overwriting what has been erased. Returns whether more is due.
    package func scrubErasures() throws(StoreError) -> Bool {
        try scrub { step throws(StoreError) in
            try scrubber.erase(checkpoint: checkpointer.stored.place.position, into: &step)
        }
    }

    /// Takes a step toward removing a plugin's records that are past its own age. Returns whether more is due.
    package func removeOldRecords(of plugin: Bytes, keepingAbove keptSeq: Int64) throws(StoreError) -> Bool {
        guard let age = retention.pluginAges[plugin] else { return false }
        return try scrub { step throws(StoreError) in
            try scrubber.remove(
                plugin, olderThan: age, keptSeq: keptSeq, checkpoint: checkpointer.stored.place.position, into: &step)
        }
    }

    private func scrub(_ plan: (inout Upkeep) throws(StoreError) -> Scrubber.Outlook) throws(StoreError) -> Bool {
        guard !hasUpkeep, !isPruningNext else { return !journal.erasures.isEmpty || !retention.pluginAges.isEmpty }
        var step = Upkeep()
        let outlook = try plan(&step)
        if step.commit.isEmpty { scrubber.finishStep(wasCommitted: true) } else { upkeep = step }
        if outlook == .needsCheckpoint { checkpointer.hurry() }
        if case .erased(let position) = outlook {
            let entities = journal.erasures.remove(through: position)
            write { for entity in entities { $0.remove(Table.erasures.key(ofEntity: entity)) } }
        }
        return outlook != .done
    }

    /// Removes some of the stored rows in a range that nothing writes to any more, and whose last write is
    /// checkpointed. Returns whether any may be left.
    package func trim(_ range: Range<Bytes>) throws(StoreError) -> Bool {
        guard !hasUpkeep, !isPruningNext else { return true }
        let page = try store.rows(from: range.lowerBound, below: range.upperBound, limit: 1024, bytes: 1 << 20)
        guard let last = page.last(where: { range.contains($0.key) }) else { return false }
        upkeep = Upkeep()
        upkeep?.commit.trims = [range.lowerBound..<last.key.successor]
        return true
    }

    private func finishUpkeep(wasCommitted: Bool) {
        journal.summary.finishCommit(wasCommitted: wasCommitted)
        guard let rewritten = sealedUpkeep.take() else { return }
        pruner.finishStep(wasCommitted: wasCommitted)
        scrubber.finishStep(wasCommitted: wasCommitted)
        if rewritten > 0 { journal.forgetBlocks(through: rewritten) }
    }

    // MARK: Committing

    /// The first commit of a new ledger. Once it is durable, so is all that recovery read.
    ///
    /// - Parameter padding: Bytes to write and leave, to see whether a full disk has room again. The next opening
    ///   without padding frees them.
    package func opening(term: Bytes, padding: Int) -> Commit {
        var commit = Commit()
        commit.rows = [
            identity.row, history.beginning(term, at: journal.end.seq).row, clock.row.row,
            Row(checksumming: term + Bytes([UInt8](repeating: 0, count: padding)), at: Table.meta.key("term")),
        ]
        return commit
    }

    /// Hears that an opening is durable.
    package func didOpen(term: Bytes) {
        history = history.beginning(term, at: journal.end.seq)
    }

    package var hasWorkToSeal: Bool {
        journal.hasUnsealedRecords || upkeep != nil || checkpointer.isWanted || checkpointer.isSweeping
            || hasClockStepped
    }

    /// All that has gathered since the last commit, if anything has. Only one commit may be under way.
    package func seal() -> Commit? {
        guard hasWorkToSeal else { return nil }
        let step = upkeep.take()
        var commit = step?.commit ?? Commit()
        sealedUpkeep = step.map { $0.commit.replacements.last?.block.position ?? 0 }
        let blocks = journal.seal()
        commit.blocks = blocks.map(\.stored)
        journal.summary.seal(blocks, removed: step?.removed ?? Usage(), into: &commit)
        commit.mayUseReserve = commit.blocks.isEmpty
        ids.note(unnotedIDs, upTo: journal.end)
        unnotedIDs = 0
        var now = Checkpoint(place: journal.end, idFloor: ids.floor, idsSinceMilliseconds: ids.sinceMilliseconds)
        if let (place, keys) = step?.checkpoint {
            now.place = place
            checkpointer.advance(to: now, keys: keys, rows: rows, into: &commit)
        } else {
            checkpointer.step(rows: rows, now: now, into: &commit)
        }
        if commit.isEmpty { checkpointer.isWanted = false }
        if exchange(&hasClockStepped, with: false) || !commit.isEmpty, let clockRow = clock.rowIfDue() {
            commit.rows.append(clockRow.row)
            clock.didSeal()
        }
        sealedBytes = commit.byteCount
        return commit.isEmpty ? nil : commit
    }

    /// Hears that the sealed commit is durable, and returns its blocks.
    package func didCommit() -> [Block] {
        store.finishReading()
        checkpointer.finishStep(rows: rows, wasCommitted: true)
        rows.makeRoom(after: sealedBytes)
        finishUpkeep(wasCommitted: true)
        let blocks = journal.didSync()
        ids.forget(by: retention, now: clock.measured, pruned: journal.pruned, synced: journal.synced)
        return blocks
    }

    /// Hears that a sealed commit without records failed and left the store as it was.
    package func didNotCommit() {
        checkpointer.finishStep(rows: rows, wasCommitted: false)
        finishUpkeep(wasCommitted: false)
        clock.didNotCommit()
    }

    /// Lets go of the store's snapshot, so that its log can be reused.
    package func finishReading() {
        store.finishReading()
    }
}
