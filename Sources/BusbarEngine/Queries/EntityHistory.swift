import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Reads one entity's changes, newest first, along the chain of their `prev`.
struct EntityHistory {
    private enum Search {
        /// The seq of the change, or 0 if there is none.
        case found(Int64)
        /// The search ran out of budget, and knows only this much.
        case notAbove(Int64)
    }

    let ledger: Ledger
    let plugin: Bytes
    let key: Bytes

    /// How many blocks one page may read before it ends early.
    private var blockBudget: Int { ledger.store.isDistant ? 128 : 2000 }

    /// The result of `bus.history`.
    func page(before: Int64, limit: Int, for client: Client) throws(StoreError) -> Bytes {
        let reader = RecordReader(ledger: ledger)
        var result = Buffer()
        var next: Int64?
        result.append(#"{"changes":["#)
        switch try lastChange(before: before) {
        case .notAbove(let seq):
            next = seq + 1
        case .found(var seq):
            var count = 0
            var budget = blockBudget
            while count < limit, result.count < Limit.pageBytes, budget > 0, let record = try ledger.journal.change(seq)
            {
                result.element()
                RecordReader.appendChange(record, data: try reader.data(of: record, for: client), to: &result)
                seq = record.prev
                count += 1
                next = seq > ledger.journal.pruned.seq ? record.seq : nil
                if record.seq - record.prev > 16 || ledger.store.isDistant && !ledger.journal.isInMemory(change: seq) {
                    budget -= 1
                }
            }
        }
        result.append("]")
        if let next { result.member("next", integer: next) } else { result.member("next", json: "null") }
        result.append("}")
        return result.bytes()
    }

    /// Searches from both sides at once: back along the entity's own changes, which is quick if it has few, and back
    /// through the journal, which is quick if it has many.
    private func lastChange(before: Int64) throws(StoreError) -> Search {
        var own = try ledger.rows.entity(at: Entity.key(plugin: plugin, key: key)).seq
        var unsearched = before
        for _ in 0..<blockBudget / 2 {
            guard own >= before else { return .found(own) }
            guard let block = try ledger.journal.block(withChange: unsearched) else { return .found(0) }
            var found: Int64?
            try block.forEachRecord(seqs: 1...unsearched) { _, record in
                unsearched = min(unsearched, record.seq - 1)
                if record.key == key, record.plugin == plugin { found = record.seq < before ? record.seq : record.prev }
                return true
            }
            if let found { return .found(found) }
            own = try ledger.journal.change(own)?.prev ?? 0
        }
        return .notAbove(unsearched)
    }
}
