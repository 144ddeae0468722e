import BusbarEngine
import BusbarKit
import BusbarStore

/// Puts back a copy of the store from the middle of a run, and lets its history grow past the one that was lost.
///
/// A reader whose place came after the copy must then be told `gone`, and one whose place is in the copy must not.
struct RewindTrial {
    struct Place: Hashable {
        let seq: Int64
        let term: Bytes
    }

    private var places: [Place] = []
    private var backup: (store: MemoryStore, head: Int64, placeCount: Int)?

    mutating func note(_ place: Place) {
        if place != places.last { places.append(place) }
    }

    mutating func copy(_ store: MemoryStore, head: Int64) { backup = (store.copy(), head, places.count) }

    /// Returns what is wrong.
    func run(in world: World) throws -> [String] {
        guard let (store, copiedHead, placeCount) = backup else { return [] }
        let environment = VirtualEnvironment(seed: world.random.next())
        let node = try Machine.boot(world.settings, environment)
        try node.lead(with: store)
        defer {
            node.standBy(because: .init(.unavailable, "The trial is over."))
            withExtendedLifetime(environment) { node.turn() }
        }
        var reasons: [Int: Bytes] = [:]
        func send(_ requests: [JSON]) throws {
            reasons = [:]
            for (index, request) in requests.enumerated() {
                let caller = DirectCaller(as: .client("staff")) {
                    reasons[index] = $0["error"]?["reason"]?.string ?? ""
                }
                node.receive(request.raw.text, from: caller)
            }
            for _ in 0..<1000 where reasons.count < requests.count {
                node.turn()
                guard let commit = node.nextCommit() else { continue }
                store.commit(commit)
                try node.finishCommit(nil)
            }
        }
        let addition: JSON = ["command": "counter.add", "key": "rewound", "data": ["amount": 1]]
        try send(Array(repeating: addition, count: Int(world.durableHead - copiedHead) + 1))
        try send(
            places.map {
                [
                    "command": "bus.changes",
                    "data": ["after": JSON($0.seq), "term": .string($0.term.string), "limit": 1],
                ]
            })
        return places.enumerated().compactMap { index, place in
            let isGone = reasons[index] == "other_store"
            guard reasons[index] == nil || (isGone ? index < placeCount : place.seq > copiedHead) else { return nil }
            return "after a rewind to seq \(copiedHead), a reader at \(place) got \(reasons[index] ?? "no reply")"
        }
    }
}
