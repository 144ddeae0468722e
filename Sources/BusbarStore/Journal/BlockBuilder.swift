import BusbarJSON

/// Makes one block of the records of others, some of which are altered or removed.
struct BlockBuilder: ~Copyable {
    /// What becomes of a record.
    enum Fate {
        case kept
        case altered(Record, writes: [RowWrite])
        case removed
    }

    private var records = Buffer()
    private var ids = Buffer()
    private var scratch = Buffer()
    private var contents = BlockContents()
    private var count: Int64 = 0
    private var end = Place()
    private var removed: (records: Int64, changes: Int64) = (0, 0)
    /// What the blocks that went into it took, or had taken when they were appended.
    private var formerBytes: Int64 = 0
    private var sources = 0
    private var hasEdits = false

    var byteCount: Int { records.count }
    var isEmpty: Bool { sources == 0 }
    /// Whether it differs from what went into it.
    var isNew: Bool { hasEdits || sources > 1 }

    /// Takes the next block. The records are lent to `fate`.
    mutating func add(_ block: Block, fate: (Int64, borrowing Record) throws(StoreError) -> Fate) throws(StoreError) {
        var fingerprints = Queue<(position: Int64, value: UInt32)>()
        try block.forEachID { fingerprints.append(($0, $1)) }
        try block.forEachEntry { entry throws(StoreError) in
            switch entry {
            case .removed(let records, let changes):
                skip(records, changes: changes)
            case .record(let position, let encoded):
                let fingerprint = fingerprints.first?.position == position ? fingerprints.popFirst()?.value : nil
                let record = try Record(decoding: encoded)
                switch try fate(position, record) {
                case .kept:
                    append(encoded, of: record, fingerprint: fingerprint)
                case .altered(let altered, let writes):
                    scratch.removeAll()
                    altered.encode(with: writes, into: &scratch)
                    let text = scratch.bytes()
                    if text != encoded { hasEdits = true }
                    append(text, of: record, fingerprint: fingerprint)
                case .removed:
                    hasEdits = true
                    skip(1, changes: record.isChange ? 1 : 0)
                }
            }
        }
        formerBytes += Int64(block.records.count + block.ids.count + Journal.blockOverhead) + block.contents.usage.freed
        end = block.end
        sources += 1
    }

    mutating func finish() -> Block {
        closeRemoval()
        contents.usage.freed = max(formerBytes - Int64(records.count + ids.count + Journal.blockOverhead), 0)
        return Block(end: end, count: count, ids: ids.bytes(), records: records.bytes(), contents: contents)
    }

    private mutating func append(_ encoded: Bytes, of record: borrowing Record, fingerprint: UInt32?) {
        closeRemoval()
        records.append(field: encoded)
        contents.add(record, bytes: encoded.count)
        if let fingerprint {
            ids.append(number: count)
            ids.append(bigEndian: UInt64(fingerprint), width: 4)
        }
        count += 1
    }

    private mutating func skip(_ more: Int64, changes: Int64) {
        removed = (removed.records + more, removed.changes + changes)
        count += more
    }

    private mutating func closeRemoval() {
        guard removed.records > 0 else { return }
        for number in [0, removed.records, removed.changes] { records.append(number: number) }
        removed = (0, 0)
    }
}
