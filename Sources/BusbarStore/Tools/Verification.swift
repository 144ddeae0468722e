import BusbarJSON

/// Reads a whole store and checks its checksums, its chains of positions and seqs, and its entities against the
/// journal.
package struct Verification {
    package private(set) var records: Int64 = 0
    /// Deleted ones included, while their deletions are retained.
    package private(set) var entities: Int64 = 0
    package private(set) var head: Int64 = 0
    /// What is damaged, a sentence each. Only the first hundred are kept.
    package private(set) var damage: [String] = []

    /// What the journal says of an entity.
    private struct Latest {
        let seq: Int64
        let checksum: UInt64
        let isCheckpointed: Bool
        let exists: Bool
    }

    private var latest: [Bytes: Latest] = [:]
    private var hasIndexes = false
    private var pruned = Place()
    private var checkpoint = Place()
    private var removals = Removals()

    /// `progress` is told how many records and rows have been read.
    package init(of store: any StoreReader, progress: (Int64) -> Void = { _ in }) throws(StoreError) {
        defer { store.finishReading() }
        do throws(StoreError) {
            _ = try store.identity()
            pruned = try Pruned.read(from: store)?.place ?? Place()
            checkpoint = try Checkpoint.read(from: store)?.place ?? Place()
            removals = try Removals.read(from: store) ?? Removals()
            try checkJournal(of: store, progress: progress)
            try checkRows(of: store, progress: progress)
            if damage.isEmpty, hasIndexes { try checkIndexes(of: store) }
        } catch  where error.kind == .damaged {
            note(error.description)
        }
    }

    private mutating func note(_ problem: String) {
        if damage.count < 100 { damage.append(problem) }
    }

    private mutating func checkJournal(of store: any StoreReader, progress: (Int64) -> Void) throws(StoreError) {
        var position = pruned.position
        head = pruned.seq
        while case let page = try store.blocks(from: position + 1, limit: 16, withRecords: true), !page.isEmpty {
            for stored in page {
                do throws(StoreError) {
                    let block = try Block(stored)
                    if block.firstPosition != position + 1 {
                        note("The journal lacks the records \(position + 1) to \(block.firstPosition - 1).")
                    }
                    try block.forEachEntry { entry throws(StoreError) in
                        switch entry {
                        case .record(let position, let encoded): try check(Record(decoding: encoded), at: position)
                        case .removed(_, let changes): head += changes
                        }
                    }
                } catch {
                    note("\(error) It held the changes after seq \(head), up to \(stored.seq).")
                }
                position = stored.position
                head = stored.seq
            }
            progress(records)
        }
        if position < checkpoint.position {
            note("The journal ends at record \(position), short of \(checkpoint.position).")
        }
    }

    private mutating func check(_ record: Record, at position: Int64) throws(StoreError) {
        records += 1
        let isCheckpointed = position <= checkpoint.position
        for write in try record.writes() {
            if write.key.first == Table.entities.rawValue { latest[write.key] = nil }
            if write.key == IndexDefinition.rowKey { hasIndexes = true }
        }
        guard record.isChange else { return }
        if record.seq != head + 1 { note("The change with seq \(record.seq) follows seq \(head).") }
        head = record.seq
        let key = Entity.key(plugin: record.plugin, key: record.key)
        let isChained = latest[key].map { $0.seq == record.prev } ?? (record.prev <= lastGone(of: key))
        if !isChained, damage.isEmpty {
            note("The change with seq \(record.seq) names the wrong prev, \(record.prev).")
        }
        latest[key] = Latest(
            seq: record.seq, checksum: Buffer.build(record.appendEntityRow).checksum(), isCheckpointed: isCheckpointed,
            exists: !record.view.isEmpty)
    }

    private mutating func checkRows(of store: any StoreReader, progress: (Int64) -> Void) throws(StoreError) {
        let isJournalWhole = damage.isEmpty
        var count = records
        try store.forEachPageOfRows { page throws(StoreError) in
            for row in page {
                let expected = latest.removeValue(forKey: row.key)
                if row.key == IndexDefinition.rowKey { hasIndexes = true }
                do throws(StoreError) {
                    let value = try row.checkedValue()
                    guard row.key.first == Table.entities.rawValue else { continue }
                    let entity = try Entity(row: value)
                    if expected?.exists ?? entity.exists { entities += 1 }
                    if isJournalWhole, !agrees(entity, value, at: row.key, with: expected) {
                        note("\(Table.describe(row.key)), at seq \(entity.seq), differs from the journal.")
                    }
                } catch {
                    note(error.description)
                }
            }
            count += Int64(page.count)
            progress(count)
        }
        entities += Int64(latest.values.count(where: \.exists))
        for (key, expected) in latest.sorted(by: { $0.value.seq < $1.value.seq }) where expected.isCheckpointed {
            note("\(Table.describe(key)) is missing; the journal has it at seq \(expected.seq).")
        }
    }

    /// The seq up to which an entity's changes may have been pruned or removed.
    private func lastGone(of entityKey: Bytes) -> Int64 {
        removals.marks.isEmpty ? pruned.seq : max(pruned.seq, removals[Entity.name(ofRow: entityKey).plugin].seq)
    }

    /// Compares the sum of each index's entries' checksums with that of the entries which its entities call for.
    private mutating func checkIndexes(of store: any StoreReader) throws(StoreError) {
        let rows = try Ledger(inspecting: store).rows
        for index in try IndexDefinition.all(in: rows) where index.stage == .ready {
            var difference: UInt64 = 0
            try rows.scan(Entity.key(plugin: index.plugin, key: Bytes()).asPrefix) { key, row throws(StoreError) in
                guard case let entity = try Entity(row: row), entity.exists else { return true }
                let entry = index.entry(key: Entity.name(ofRow: key).key, view: entity.view)
                difference &+= entry.key.checksum(seed: entry.value.checksum())
                return true
            }
            try rows.scan(index.range) { key, value in
                difference &-= key.checksum(seed: value.checksum())
                return true
            }
            guard difference != 0 else { continue }
            note("The index \(index.name.string.quoted) differs from its entities. Drop it, reload, and add it again.")
        }
    }

    /// A row may lag behind the journal only where the journal's change is after the checkpoint.
    private func agrees(_ entity: Entity, _ value: Bytes, at key: Bytes, with expected: Latest?) -> Bool {
        guard let expected else { return entity.seq <= lastGone(of: key) }
        return entity.seq == expected.seq
            ? value.checksum() == expected.checksum : entity.seq < expected.seq && !expected.isCheckpointed
    }
}

extension StoreReader {
    /// Calls `body` with all rows, as they are stored.
    func forEachPageOfRows(_ body: ([Row]) throws(StoreError) -> Void) throws(StoreError) {
        var range = Table.everything
        while case let page = try rows(from: range.lowerBound, below: range.upperBound, limit: 4096, bytes: 4 << 20),
            let last = page.last
        {
            try body(page)
            guard last.key.successor < range.upperBound else { return }
            range = last.key.successor..<range.upperBound
        }
    }
}
