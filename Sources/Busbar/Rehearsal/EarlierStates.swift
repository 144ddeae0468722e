import BusbarClient

/// Finds the state that each change was made on. It keeps the latest states of the entities that changed last, and asks
/// the bus again for any other, so its memory does not grow with the journal.
struct EarlierStates {
    private let client: BusClient
    private let topic: String
    /// By seq. When the newer are full, they take the older ones' place.
    private var newer: [Int: EncodedState?] = [:]
    private var older: [Int: EncodedState?] = [:]
    private var newerBytes = 0

    private static let generationBytes = 32 << 20

    init(client: BusClient, topic: String) {
        self.client = client
        self.topic = topic
    }

    /// The states before these changes, which follow those of the last call. Each may have a megabyte.
    mutating func take(before changes: [JSON]) async throws -> [Replay.Earlier] {
        var found: [Replay.Earlier?] = []
        var calls: [(index: Int, seq: Int, call: Call)] = []
        for change in changes {
            let prev = change["prev"]?.int ?? 0
            let state = prev == 0 ? .some(nil) : remove(prev)
            if state == nil { calls.append((found.count, prev, ask(for: prev))) }
            found.append(state.map(Replay.Earlier.known))
            keep(change)
        }
        for (index, seq, call) in calls {
            do {
                let change = try await call.reply.result["changes"]?.array?.first
                found[index] = change.flatMap { $0["seq"]?.int == seq ? .known(Replay.state(after: $0)) : nil }
            } catch let error as BusError where error.code == .gone {
                continue
            }
        }
        return found.map { $0 ?? .pruned }
    }

    private func ask(for seq: Int) -> Call {
        let query: JSON = ["topic": .string(topic), "raw": true, "after": JSON(seq - 1), "limit": 1]
        return client.submit((["command": "bus.changes", "data": query] as JSON).raw)
    }

    private mutating func remove(_ seq: Int) -> EncodedState?? {
        guard let state = newer.removeValue(forKey: seq) else { return older.removeValue(forKey: seq) }
        newerBytes -= Self.cost(of: state)
        return .some(state)
    }

    private mutating func keep(_ change: JSON) {
        let state = Replay.state(after: change)
        newer[change["seq"]?.int ?? 0] = .some(state)
        newerBytes += Self.cost(of: state)
        guard newerBytes > Self.generationBytes else { return }
        older = exchange(&newer, with: [:])
        newerBytes = 0
    }

    private static func cost(of state: EncodedState?) -> Int { 192 + (state?.view.count ?? 0) }
}
