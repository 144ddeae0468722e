import BusbarKit

/// The feed from some place on, with nothing lost or repeated. It waits out any outage, and never ends by itself.
public struct Changes: AsyncSequence, Sendable {
    /// Where to begin.
    public enum Start: Sendable {
        /// With the next change to be made.
        case head
        /// With the oldest change that is retained.
        case oldest
        /// After a change seen earlier. With its `store`, a rewound history is noticed.
        case after(Int, store: String? = nil)
        /// Where the named consumer left off. Asking for the next change is what marks the earlier ones as dealt with.
        case consumer(String)
    }

    /// Reads one page after another.
    public struct AsyncIterator: AsyncIteratorProtocol {
        fileprivate let client: BusClient
        fileprivate var query: JSON
        fileprivate var startsAtHead: Bool
        fileprivate let onGone: (@Sendable (BusError) -> Void)?
        fileprivate var page = [Change]().makeIterator()

        public mutating func next() async throws -> Change? {
            if exchange(&startsAtHead, with: false) {
                // Not a ping, which a standby would answer with what it last saw.
                let probe = try await client.insist("changes", ["limit": 1])
                (query["after"], query["store"]) = (probe["head"], probe["store"])
            }
            while true {
                if let change = page.next() { return change }
                do {
                    let result = try await client.insist("changes", query)
                    (query["after"], query["store"]) = (result["next"], result["store"])
                    page = (result["changes"]?.array ?? []).map {
                        Change(json: $0, store: result["store"]?.string ?? "")
                    }.makeIterator()
                } catch let error as BusError where error.code == .gone {
                    guard let onGone else { throw error }
                    onGone(error)
                    (query["after"], query["store"]) = (JSON((error.reply["error"]?["oldest"]?.int ?? 1) - 1), nil)
                }
            }
        }
    }

    fileprivate let client: BusClient
    fileprivate let topic: String
    fileprivate let start: Start
    fileprivate let onGone: (@Sendable (BusError) -> Void)?

    public func makeAsyncIterator() -> AsyncIterator {
        var query: JSON = ["topic": .string(topic), "limit": 1000, "wait_ms": 20_000]
        var startsAtHead = false
        switch start {
        case .head: startsAtHead = true
        case .oldest: break
        case .after(let seq, let store): (query["after"], query["store"]) = (JSON(seq), store.map(JSON.string))
        case .consumer(let name): query["consumer"] = .string(name)
        }
        return AsyncIterator(client: client, query: query, startsAtHead: startsAtHead, onGone: onGone)
    }
}

extension BusClient {
    /// The changes whose topic, `PLUGIN/KEY/`, starts with `topic`.
    ///
    /// If the place has been pruned, or the store rewound, the sequence throws `gone`. With `onGone` it calls that
    /// instead, and goes on from the oldest change there is.
    public func follow(
        _ topic: String = "", from start: Changes.Start = .head, onGone: (@Sendable (BusError) -> Void)? = nil
    ) -> Changes {
        Changes(client: self, topic: topic, start: start, onGone: onGone)
    }
}
