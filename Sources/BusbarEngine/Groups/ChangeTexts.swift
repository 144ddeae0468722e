import BusbarJSON
import BusbarProtocol
import BusbarStore

/// The first of some changes, as many as make a page, read in one pass through the journal.
struct ChangeTexts {
    /// Those up to here that it lacks have been removed.
    let last: Int64
    private let ranges: [Int64: Range<Int>]
    private let text: Bytes

    /// The seqs are in ascending order.
    init(_ seqs: [Int64], in ledger: Ledger) throws(StoreError) {
        var text = Buffer()
        var (last, ranges): (Int64, [Int64: Range<Int>]) = (0, [:])
        var wanted = seqs[...]
        var reads = ledger.store.isDistant ? 8 : 256
        ranges.reserveCapacity(seqs.count)
        while let next = wanted.first, text.count < Limit.pageBytes, reads > 0 {
            if !ledger.journal.isInMemory(change: next) { reads -= 1 }
            guard let block = try ledger.journal.block(withChange: next, readsOn: true) else { break }
            last = block.end.seq
            try block.forEachRecord(seqs: next...seqs[seqs.count - 1]) { _, record in
                wanted = wanted.drop { $0 < record.seq }
                guard wanted.first == record.seq else { return true }
                let start = text.count
                RecordReader.appendChange(record, to: &text)
                ranges[record.seq] = start..<text.count
                if text.count >= Limit.pageBytes { last = record.seq }
                return text.count < Limit.pageBytes
            }
            wanted = wanted.drop { [last] in $0 <= last }
        }
        (self.text, self.last, self.ranges) = (text.bytes(), last, ranges)
    }

    func has(_ seq: Int64) -> Bool { ranges[seq] != nil }

    func append(_ seq: Int64, to list: inout Buffer) {
        list.element()
        list.append(text.slice(ranges[seq] ?? 0..<0))
    }
}
