import BusbarJSON

/// What is known of the whole journal without reading it: when its stretches were written, and whose its bytes are.
package final class JournalSummary {
    /// A run of blocks, which begins where the one before it ends.
    private struct Stretch {
        var end = Place()
        var times = TimeSpan()

        var key: Bytes { Table.stretches.key { $0.append(bigEndian: UInt64(end.position), width: 8) } }

        var row: Row {
            let value = Buffer.build { value in
                end.encode(into: &value)
                times.encode(into: &value)
            }
            return Row(checksumming: value, at: key)
        }
    }

    /// All that is not in a stretch's row, as of the end of the open stretch. Recovery adds the later blocks.
    private struct Totals: MetaRow {
        static let name: Bytes = "summary"

        var open = Stretch()
        var usage = Usage()

        init() {}

        init(from reader: inout BinaryReader) throws(StoreError) {
            open = Stretch(end: try Place(from: &reader), times: try TimeSpan(from: &reader))
            usage = try Usage(from: &reader)
        }

        func encode(into buffer: inout Buffer) {
            open.end.encode(into: &buffer)
            open.times.encode(into: &buffer)
            usage.encode(into: &buffer)
        }
    }

    private var stretches = Queue<Stretch>()
    private var totals: Totals
    private var openedAt = Place()
    /// What the commit under way takes away, and how far it prunes.
    private var sealed: (removed: Usage, pruned: Int64)?

    private static let stretchRecords: Int64 = 4096
    private static let stretchBytes: Int64 = 1 << 20

    init(store: any StoreReader, pruned: Place) throws(StoreError) {
        totals = try Totals.read(from: store) ?? Totals()
        var rows = StoredRows(store, in: Table.stretches.range, known: nil, onDamage: nil)
        while let row = try rows.next() {
            var reader = BinaryReader(row.value)
            stretches.append(Stretch(end: try Place(from: &reader), times: try TimeSpan(from: &reader)))
        }
        openedAt = stretches.last?.end ?? pruned
        try store.forEachBlock(after: max(totals.open.end.position, pruned.position), withRecords: false) { block in
            add(block)
            return true
        }
    }

    /// The row for a journal of format 1 that ends there, which is taken as one stretch.
    static func rows(forUnsummarizedUpTo end: Place) -> [Row] {
        var totals = Totals()
        totals.open.end = end
        return [Stretch(end: end, times: TimeSpan(0...end.milliseconds)).row, totals.row]
    }

    package var usage: Usage { totals.usage }

    private func add(_ block: Block) {
        totals.open.end = block.end
        totals.open.times.add(block.contents.times)
        totals.usage.add(block.contents.usage)
    }

    /// Adds its rows to a commit that has those blocks, and takes away so much.
    func seal(_ blocks: [Block], removed: Usage, into commit: inout Commit) {
        for block in blocks { add(block) }
        let end = totals.open.end
        let isFull =
            end.position - openedAt.position >= Self.stretchRecords || end.offset - openedAt.offset >= Self.stretchBytes
        let closes = isFull && !blocks.isEmpty
        if closes {
            stretches.append(totals.open)
            commit.rows.append(totals.open.row)
            totals.open.times = TimeSpan()
            openedAt = end
        }
        guard closes || commit.pruneThrough != nil || !commit.replacements.isEmpty else { return }
        var next = totals
        next.usage.add(removed, times: -1)
        commit.rows.append(next.row)
        sealed = (removed, commit.pruneThrough ?? 0)
        if let last = stretches.prefix(while: { $0.end.position <= commit.pruneThrough ?? 0 }).last {
            commit.trims.append(Table.stretches.range.lowerBound..<last.key.successor)
        }
    }

    func finishCommit(wasCommitted: Bool) {
        guard let (removed, pruned) = sealed.take(), wasCommitted else { return }
        totals.usage.add(removed, times: -1)
        while stretches.first?.end.position ?? .max <= pruned { stretches.popFirst() }
    }

    /// A place up to which every record is from before that time of day. A few after it may be too.
    package func place(before milliseconds: Int64) -> Place {
        let earlier = stretches.prefix { $0.times.latest < milliseconds }
        if earlier.count == stretches.count, totals.open.times.latest < milliseconds { return totals.open.end }
        return earlier.last?.end ?? Place()
    }

    /// A place after which every record that has been sealed is from after that time of day. A few before it may be
    /// too.
    package func place(after milliseconds: Int64) -> Place {
        guard totals.open.times.earliest > milliseconds else { return totals.open.end }
        return stretches.last { $0.times.earliest <= milliseconds }?.end ?? Place()
    }
}
