import BusbarJSON
import BusbarStore

/// Finds an entity's last change below a seq. It searches from both sides at once: back along the entity's own changes,
/// which is quick if it has few, and back through the journal, which is quick if it has many.
struct ChangeSearch {
    enum Result: Equatable {
        /// Its seq, or 0 if none is known. It need not be retained.
        case found(Int64)
        /// There may be one, but it is not retained.
        case gone
    }

    private let plugin: Bytes
    private let key: Bytes
    private let before: Int64
    private var own: Int64
    /// The journal has none of the entity's changes between this seq and `before`.
    private(set) var unsearched: Int64
    /// Nor has it any from `before` up to this seq, which matters once nothing is left below.
    private var searchedAhead: Int64

    init(plugin: Bytes, key: Bytes, before: Int64, in ledger: Ledger) throws(StoreError) {
        self.plugin = plugin
        self.key = key
        self.before = before
        own = try ledger.rows.entity(at: Entity.key(plugin: plugin, key: key)).seq
        unsearched = before
        searchedAhead = before - 1
    }

    /// Whether all that is retained below `before` has been gone through.
    func hasExhausted(_ journal: Journal) -> Bool {
        unsearched <= max(journal.pruned.seq, journal.removals[plugin].seq)
    }

    /// Reads up to so many blocks. Returns `nil` if that was not enough.
    mutating func step(in journal: Journal, blocks: Int, untilExhausted: Bool) throws(StoreError) -> Result? {
        for _ in 0..<blocks / 2 {
            guard own >= before else { return .found(own) }
            if hasExhausted(journal) {
                guard !untilExhausted else { return .gone }
                if let first = try searchAhead(in: journal) { return .found(first) }
            } else if let block = try journal.block(withChange: unsearched) {
                var found: Int64?
                try block.forEachRecord(seqs: 1...unsearched) { _, record in
                    if record.key == key, record.plugin == plugin {
                        found = record.seq < before ? record.seq : record.prev
                    }
                    return true
                }
                if let found { return .found(found) }
                unsearched = try block.seqBefore()
            }
            guard let change = try journal.change(own) else { return .gone }
            own = change.prev
        }
        return nil
    }

    /// Reads one more block after `before`. If that has the entity's next change, returns the seq of the one before it.
    private mutating func searchAhead(in journal: Journal) throws(StoreError) -> Int64? {
        guard let block = try journal.block(withChange: max(searchedAhead, journal.pruned.seq) + 1) else { return nil }
        var earlier: Int64?
        try block.lendChanges(max(searchedAhead, 0) + 1...Int64.max) { record in
            if record.key == key, record.plugin == plugin { earlier = record.prev }
            return earlier == nil
        }
        searchedAhead = block.end.seq
        return earlier
    }
}
