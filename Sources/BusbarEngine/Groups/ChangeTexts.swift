import BusbarJSON
import BusbarProtocol
import BusbarStore

/// The first of some changes, as many as make a page, read in one pass through the journal.
struct ChangeTexts {
    /// Those up to here that it lacks have been removed.
    let last: Int64
    /// The changes that it has, in ascending order, each with the end of its text.
    private var found: [(seq: Int64, end: Int)] = []
    private let text: Bytes

    /// The seqs are in ascending order.
    init(_ seqs: [Int64], in ledger: Ledger) throws(StoreError) {
        var text = Buffer(capacity: 256 * min(seqs.count + 1, 1024))
        var (last, next): (Int64, Int) = (0, 0)
        var found: [(seq: Int64, end: Int)] = []
        var reads = ledger.store.isDistant ? 8 : 256
        found.reserveCapacity(seqs.count)
        while next < seqs.count, text.count < Limit.pageBytes, reads > 0 {
            if !ledger.journal.isInMemory(change: seqs[next]) { reads -= 1 }
            guard let block = try ledger.journal.block(withChange: seqs[next], readsOn: true) else { break }
            last = block.end.seq
            try block.lendChanges(seqs[next]...seqs[seqs.count - 1]) { record in
                while seqs[next] < record.seq { next += 1 }
                guard seqs[next] == record.seq else { return true }
                RecordReader.appendChange(record, to: &text)
                found.append((record.seq, text.count))
                if text.count >= Limit.pageBytes { last = record.seq }
                return text.count < Limit.pageBytes && record.seq < seqs[seqs.count - 1]
            }
            while next < seqs.count, seqs[next] <= last { next += 1 }
        }
        self.text = text.bytes()
        self.last = last
        self.found = found
    }

    /// The change's text, which is lent.
    subscript(seq: Int64) -> Bytes? {
        let low = partition(found.indices) { found[$0].seq < seq }
        guard low < found.count, found[low].seq == seq else { return nil }
        return text.unowned.slice((low == 0 ? 0 : found[low - 1].end)..<found[low].end)
    }
}
