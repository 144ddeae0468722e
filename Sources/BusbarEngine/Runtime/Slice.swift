import BusbarJSON
import BusbarStore

/// How many rows one slice of a long scan may still read. It counts work and not time, so a simulation can repeat it.
struct Slice {
    /// Ends a slice that meets a long run of removed rows.
    final class Removals {
        /// The key at which it did.
        private(set) var end: Bytes?
        private var count = 0

        func pass(_ key: Bytes) -> Bool {
            count += 1
            if count == 4096 { end = key.detached() }
            return end == nil
        }
    }

    private(set) var rows: Int
    private(set) var bytes = 1 << 20

    /// Each slice pays a trip to a distant store, and so is longer there.
    /// It can be long too while nobody else wants the thread.
    init(for ledger: Ledger, atMost limit: Int = .max, isLong: Bool = false) {
        rows = min(ledger.store.isDistant || isLong ? 4096 : 512, limit)
    }

    mutating func goesOn(after row: Bytes, passes: Int = 1) -> Bool {
        rows -= 1
        bytes -= row.count * passes
        return rows > 0 && bytes > 0
    }
}
