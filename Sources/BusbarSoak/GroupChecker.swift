import BusbarJSON

/// Holds that a group's members get every change, and none before its entity's earlier ones have been handled.
package struct GroupChecker {
    package private(set) var problems: [String] = []
    /// For each entity, its latest seq in the journal, and the latest that a member has handled.
    private var latest: [Bytes: Int64] = [:]
    private var handled: [Bytes: Int64] = [:]

    package init() {}

    /// What is wrong if the group has nothing left to do.
    package var unhandled: String? {
        latest.filter { handled[$0.key] ?? 0 < $0.value }.min { $0.value < $1.value }.map {
            "seq \($0.value) of \($0.key) was never handled"
        }
    }

    package mutating func journaled(key: Bytes, seq: Int64) { latest[key.detached()] = seq }

    package mutating func delivered(_ delivery: JSON) {
        let changes = delivery["changes"]?.array ?? []
        let key = changes.first?["key"]
        let isChain = zip(changes, changes.dropFirst()).allSatisfy { $0["seq"] == $1["prev"] && $1["key"] == key }
        let done = handled[Bytes(key?.string ?? "")] ?? 0
        if !isChain || changes.first?["prev"]?.int ?? .max > done {
            problems.append("after seq \(done), a member got \(delivery)")
        }
    }

    /// Hears that a member has dealt with so many of a delivery's first changes, whether or not its report will arrive.
    package mutating func handled(_ count: Int, of delivery: JSON) {
        guard let last = delivery["changes"]?.array?.prefix(count).last, let key = last["key"]?.string else { return }
        handled[Bytes(key)] = max(handled[Bytes(key)] ?? 0, Int64(last["seq"]?.int ?? 0))
    }
}
