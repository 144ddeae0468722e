import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Holds a command to its `after`: it runs only if the command with that id is on record. So a client can have many
/// commands for one entity in flight, and none overtakes one that has to be sent again.
final class OrderGuard {
    private let ledger: Ledger
    private let deduplicator: Deduplicator
    /// Hashes of the latest commands of chains, which spare the next ones a search of the journal.
    private var recorded = [UInt64](repeating: 0, count: 4096)
    /// Repeats that came while the command before them was not on record. Their own old records say nothing of that
    /// one, so nothing may follow them. The older half goes when the newer is full.
    private var premature: (newer: Set<UInt64>, older: Set<UInt64>) = ([], [])

    private static let prematureLimit = 1 << 17

    init(ledger: Ledger, deduplicator: Deduplicator) {
        self.ledger = ledger
        self.deduplicator = deduplicator
    }

    /// Call it when the command's turn has come.
    @inline(__always)
    func require(for execution: Execution) throws {
        guard !execution.request.after.isEmpty, try !isOnRecord(execution.request.after, of: execution.client) else {
            return
        }
        throw Self.fault
    }

    /// The same for a command that goes to another bus. If the one before it is on its way to one, returns that.
    func requireOrForward(for execution: Execution) throws -> Forward? {
        if !execution.request.after.isEmpty,
            case .running(let earlier) = try deduplicator.find(
                id: execution.request.after, client: execution.client.name),
            let forward = earlier.waiting?.forward
        {
            return forward
        }
        try require(for: execution)
        return nil
    }

    static var fault: Fault {
        Fault(.outOfOrder, "The command that this one is after has no outcome on record. Send that one first.")
    }

    @inline(__always)
    func noteRecord(of execution: Execution) {
        guard !execution.request.after.isEmpty else { return }
        note(hash(execution.request.id, of: execution.client))
    }

    /// Hears of a request whose id is known already.
    func noteRepeat(_ request: borrowing Request, from client: Client) throws {
        guard !request.after.isEmpty || !premature.newer.isEmpty || !premature.older.isEmpty else { return }
        let own = hash(request.id, of: client)
        guard !request.after.isEmpty, try !isOnRecord(request.after, of: client) else {
            premature.newer.remove(own)
            premature.older.remove(own)
            return
        }
        if premature.newer.count >= Self.prematureLimit { premature = ([], premature.newer) }
        premature.newer.insert(own)
    }

    private func note(_ hash: UInt64) { recorded[slot(of: hash)] = hash }

    private func slot(of hash: UInt64) -> Int { Int(hash >> 32) % recorded.count }

    private func hash(_ id: Bytes, of client: Client) -> UInt64 {
        (ledger.hash(id) &+ (client.name.isEmpty ? 0 : 3 &* ledger.hash(client.name))) | 1
    }

    @inline(never)
    private func isOnRecord(_ id: Bytes, of client: Client) throws -> Bool {
        let hash = hash(id, of: client)
        guard !premature.newer.contains(hash), !premature.older.contains(hash) else { return false }
        guard recorded[slot(of: hash)] != hash else { return true }
        guard case .recorded = try deduplicator.find(id: id, client: client.name) else { return false }
        return true
    }
}
