import BusbarJSON
import BusbarProtocol
import BusbarStore

/// A `bus.get` with `at`. It goes back through the entity's changes, from a place after which all are too late.
final class PastState: LongRead {
    let heldBytes = 0
    let advice = "The entity has too many changes after that time."
    private let ledger: Ledger
    private let plugin: Bytes
    private let key: Bytes
    private let time: Timestamp
    private let isRaw: Bool
    private var search: ChangeSearch
    /// The change to look at next, once the search has found the first.
    private var seq: Int64?

    init(plugin: Bytes, key: Bytes, at time: Timestamp, isRaw: Bool, in ledger: Ledger) throws(StoreError) {
        self.ledger = ledger
        self.plugin = plugin
        self.key = key
        self.time = time
        self.isRaw = isRaw
        let last = ledger.journal.summary.place(after: time.milliseconds)
        let before =
            last.position == ledger.journal.sealed.position ? .max : max(last.seq, ledger.journal.pruned.seq) + 1
        search = try ChangeSearch(plugin: plugin, key: key, before: before, in: ledger)
    }

    func didErase(plugin: Bytes, key: Bytes) {}

    func step(as client: Client) throws -> Bytes? {
        if isRaw {
            try client.requireRight(toRepair: plugin)
        } else {
            try client.requireRight(toRead: plugin, key: key)
        }
        let blocks = ledger.store.isDistant ? 4 : 64
        guard var next = seq else {
            switch try search.step(in: ledger.journal, blocks: blocks, untilExhausted: false) {
            case nil: return nil
            case .gone: throw gone
            case .found(let found): seq = found
            }
            return try step(as: client)
        }
        for _ in 0..<blocks {
            guard let change = try ledger.journal.change(next) else { return try stateWithoutRecord(at: next) }
            guard change.time > time else { return result(of: change.entity) }
            next = change.prev
        }
        seq = next
        return nil
    }

    /// Where the chain of retained changes ends, only the time since the last record that is gone is known.
    private func stateWithoutRecord(at seq: Int64) throws -> Bytes {
        let journal = ledger.journal
        let lastGone = max(journal.prunedTime, journal.removals[plugin].time)
        guard lastGone < 0 || time.milliseconds >= lastGone else { throw gone }
        guard seq != 0 else { return result(of: .absent) }
        let entity = try ledger.rows.entity(at: Entity.key(plugin: plugin, key: key))
        guard entity.seq == seq else { throw gone }
        return result(of: entity)
    }

    private var gone: Fault {
        .gone("pruned", "What the entity was at \(time) is no longer retained.", in: ledger.journal, advice: "")
    }

    private func result(of entity: Entity) -> Bytes { Buffer.build { $0.appendState(of: entity, isRaw: isRaw) } + "}" }
}

extension Buffer {
    /// Begins the result of `bus.get`.
    mutating func appendState(of entity: Entity, isRaw: Bool) {
        append("{")
        member("version", integer: entity.version)
        let showsHidden = isRaw && !entity.hidden.isEmpty
        member("state", json: showsHidden ? entity.hidden : entity.exists ? entity.view : "null")
        if showsHidden { member("view", json: entity.view) }
        if isRaw, entity.exists { member("state_version", integer: entity.schemaVersion) }
    }
}
