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
    package private(set) var identity: Identity
    package var retention: Retention

    package let store: any StoreReader
    let ids: IDIndex
    var checkpointer: Checkpointer
    /// The pruning that the next commit will carry.
    var pruning = Commit()
    /// How far the store itself is pruned. Readers go by `journal.pruned`, which runs ahead.
    private var storedPruned: Place
    private var sealedPruned: Place
    private var unnotedIDs = 0
    private var scratch = Buffer()

    /// Recovers from whatever the store holds, and writes nothing. `progress` is called now and then.
    package init(
        store: any StoreReader, lineage: Bytes = Bytes(), tuning: Tuning = Tuning(), retention: Retention = Retention(),
        now: Timestamp, entropy: inout some RandomNumberGenerator, progress: () -> Void = {}
    ) throws(StoreError) {
        defer { store.finishReading() }
        identity = try store.identity() ?? Identity(entropy: &entropy, now: now, lineage: lineage)
        if identity.lineage != lineage {
            (identity.store, identity.lineage) = (Identity.newName(using: &entropy), lineage)
        }
        let checkpoint = try Checkpoint.read(from: store) ?? Checkpoint()
        let pruned = try Pruned.read(from: store)?.place ?? Place()
        if checkpoint.place.position > pruned.position,
            try store.blocks(from: checkpoint.place.position, limit: 1, withRecords: false).isEmpty
        {
            throw StoreError(
                .damaged, "The journal ends short of its checkpoint at record \(checkpoint.place.position). Run verify."
            )
        }
        hash = KeyedHash(key: identity.hashKey)
        rows = try Rows(store: store, hash: hash, budget: tuning.cacheBytes)

        let since = max(identity.createdMilliseconds, checkpoint.idsSinceMilliseconds)
        let ids = IDIndex(hash: hash, floor: max(checkpoint.idFloor, pruned.position), sinceMilliseconds: since)
        try store.forEachBlock(after: ids.floor, withRecords: false) { block throws(StoreError) in
            var count = 0
            try block.forEachID { _, fingerprint in ids.expect(fingerprint) }
            try block.forEachID { position, fingerprint in
                ids.insert(fingerprint, at: position)
                count += 1
            }
            ids.note(count, upTo: block.end)
            ids.forget(by: retention, now: now, pruned: pruned, synced: block.end)
            progress()
            return true
        }

        var end = checkpoint.place
        var scratch = Buffer()
        try store.forEachBlock(after: end.position, withRecords: true) { [rows] block throws(StoreError) in
            try block.lendEachRecord { record throws(StoreError) in
                rows.apply(record, writes: try record.writes(), scratch: &scratch)
            }
            end = block.end
            progress()
            return true
        }
        ids.forget(by: retention, now: now, pruned: pruned, synced: end)

        self.store = store
        self.ids = ids
        self.retention = retention
        journal = Journal(store: store, end: end, pruned: pruned)
        checkpointer = Checkpointer(stored: checkpoint, tuning: tuning)
        (storedPruned, sealedPruned) = (pruned, pruned)
    }

    /// Every outcome from this time on can be found by its id.
    package var idsSince: Timestamp { Timestamp(milliseconds: ids.sinceMilliseconds) }

    package func fingerprint(id: Bytes, client: Bytes) -> UInt32 { ids.fingerprint(id: id, client: client) }

    /// Starts loading what is known of an id that will soon be looked up.
    package func expect(idFingerprint: UInt32) { ids.expect(idFingerprint) }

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

    /// Appends a record at the next position. A change must have the next seq.
    package func append(_ record: borrowing Record, writes: [RowWrite] = [], idFingerprint known: UInt32? = nil) {
        precondition(record.seq == 0 || record.seq == journal.end.seq + 1, "Changes are numbered without gaps.")
        let fingerprint = record.hasClientID ? known ?? ids.fingerprint(id: record.id, client: record.client) : nil
        scratch.removeAll()
        record.encode(with: writes, into: &scratch)
        let (isChange, milliseconds) = (record.isChange, record.milliseconds)
        scratch.lend {
            journal.append($0, isChange: isChange, milliseconds: milliseconds, idFingerprint: fingerprint)
        }
        if let fingerprint {
            ids.insert(fingerprint, at: journal.end.position)
            unnotedIDs += 1
        }
        rows.apply(record, writes: writes, scratch: &scratch)
    }

    /// Appends a record that only changes rows.
    package func write(_ writes: [RowWrite], at time: Timestamp) {
        append(Record(.housekeeping, time: time), writes: writes)
    }

    /// The first commit of a new ledger. Once it is durable, so is all that recovery read.
    ///
    /// - Parameter padding: Bytes to write and leave, to see whether a full disk has room again. The next opening
    ///   without padding frees them.
    package func opening(term: Bytes, padding: Int) -> Commit {
        var commit = Commit()
        commit.rows = [
            identity.row, Row(sealing: term + Bytes([UInt8](repeating: 0, count: padding)), at: Table.meta.key("term")),
        ]
        return commit
    }

    package var hasWorkToSeal: Bool {
        journal.hasUnsealedRecords || !pruning.isEmpty || checkpointer.isWanted || checkpointer.isSweeping
    }

    /// All that has gathered since the last commit, if anything has. Only one commit may be under way.
    package func seal() -> Commit? {
        guard hasWorkToSeal else { return nil }
        var commit = pruning
        pruning = Commit()
        sealedPruned = journal.pruned
        commit.blocks = journal.seal().map(\.stored)
        commit.mayUseReserve = commit.blocks.isEmpty
        ids.note(unnotedIDs, upTo: journal.end)
        unnotedIDs = 0
        let now = Checkpoint(place: journal.end, idFloor: ids.floor, idsSinceMilliseconds: ids.sinceMilliseconds)
        checkpointer.step(rows: rows, now: now, into: &commit)
        if commit.isEmpty { checkpointer.isWanted = false }
        return commit.isEmpty ? nil : commit
    }

    /// Hears that the sealed commit is durable, and returns its blocks.
    package func didCommit(at now: Timestamp) -> [Block] {
        store.finishReading()
        checkpointer.finishStep(rows: rows, wasCommitted: true)
        rows.makeRoom()
        storedPruned = sealedPruned
        let blocks = journal.didSync()
        ids.forget(by: retention, now: now, pruned: journal.pruned, synced: journal.synced)
        return blocks
    }

    /// Hears that a sealed commit without records failed and left the store as it was.
    package func didNotCommit() {
        checkpointer.finishStep(rows: rows, wasCommitted: false)
        journal.pruned = storedPruned
        pruning = Commit()
    }

    /// Lets go of the store's snapshot, so that its log can be reused.
    package func finishReading() {
        store.finishReading()
    }
}

extension Rows {
    /// Makes the rows reflect a record.
    fileprivate func apply(_ record: borrowing Record, writes: [RowWrite], scratch: inout Buffer) {
        if record.isChange {
            scratch.removeAll()
            Entity.appendKey(plugin: record.plugin, key: record.key, to: &scratch)
            let keyCount = scratch.count
            record.appendEntityRow(to: &scratch)
            let deletion = record.view.isEmpty ? record.seq : nil
            scratch.lend { both in
                let key = both.slice(0..<keyCount)
                write(key, value: both.slice(from: keyCount))
                if let deletion { write(Ledger.key(ofDeletion: deletion), value: key) }
            }
        }
        for change in writes { write(change.key, value: change.value, isFirst: change.isFirst) }
    }
}

extension StoreReader {
    /// The store's identity, or `nil` if it is empty.
    package func identity() throws(StoreError) -> Identity? {
        if let identity = try Identity.read(from: self) { return identity }
        let all = Table.everything
        guard try blocks(from: 0, limit: 1, withRecords: false).isEmpty,
            try rows(from: all.lowerBound, below: all.upperBound, limit: 1, bytes: 1).isEmpty
        else {
            throw StoreError(.damaged, "The store has data but no identity. If a migrate was cut short, run it again.")
        }
        return nil
    }
}
