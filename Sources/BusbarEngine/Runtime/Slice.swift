import BusbarJSON
import BusbarStore

/// How many rows one slice of a long scan may still read. It counts work and not time, so a simulation can repeat it.
struct Slice {
    private(set) var rows: Int
    private(set) var bytes = 1 << 20

    /// Each slice pays a trip to a distant store, and so is longer there.
    init(for ledger: Ledger, atMost limit: Int = .max) {
        rows = min(ledger.store.isDistant ? 4096 : 512, limit)
    }

    mutating func goesOn(after row: Bytes) -> Bool {
        rows -= 1
        bytes -= row.count
        return rows > 0 && bytes > 0
    }
}
