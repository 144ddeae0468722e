import BusbarKit

/// The feed from some place on, with nothing lost or repeated. It waits out any outage, and never ends by itself.
public struct Changes: AsyncSequence, Sendable {
    /// Where to begin.
    public struct Start: Sendable {
        /// What `bus.changes` is first asked, unless that depends on the head.
        fileprivate let query: JSON?

        /// With the next change to be made.
        public static let head = Start(query: nil)
        /// With the oldest change that is retained.
        public static let oldest = Start(query: [:])

        /// After a change seen earlier. With its `store`, a rewound history is noticed.
        public static func after(_ seq: Int, store: String? = nil) -> Start {
            Start(query: ["after": JSON(seq), "store": store.map(JSON.string) ?? .null])
        }

        /// After a change seen earlier, in the term that it was read in. Any rewind past it is noticed.
        public static func after(_ seq: Int, store: String?, term: String?) -> Start {
            var query = after(seq, store: store).query
            query?["term"] = term.map(JSON.string)
            return Start(query: query)
        }

        /// Where the named consumer left off. Asking for the next change is what marks the earlier ones as dealt with.
        public static func consumer(_ name: String) -> Start { Start(query: ["consumer": .string(name)]) }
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
                let probe = try await client.keepAsking("changes", ["limit": 1, "topic": query["topic"] ?? ""])
                query.resume(after: probe["head"], of: probe)
            }
            while true {
                if let change = page.next() { return change }
                do {
                    let result = try await client.keepAsking("changes", query)
                    query.resume(after: result["next"], of: result)
                    page = result.changes.makeIterator()
                } catch let error as BusError where error.code == .gone {
                    guard let onGone else { throw error }
                    onGone(error)
                    let oldest = error.reply["error"]?["oldest"]?.int ?? 1
                    query.resume(after: JSON(oldest - 1), of: ["readable": query["readable"] ?? .null])
                }
            }
        }
    }

    fileprivate let client: BusClient
    fileprivate let topic: String
    fileprivate let start: Start
    fileprivate let onGone: (@Sendable (BusError) -> Void)?

    public func makeAsyncIterator() -> AsyncIterator {
        var query = start.query ?? [:]
        query["topic"] = .string(topic)
        query["limit"] = 1000
        query["wait_ms"] = 20_000
        return AsyncIterator(client: client, query: query, startsAtHead: start.query == nil, onGone: onGone)
    }
}

extension BusClient {
    /// The changes whose topic, `PLUGIN/KEY/`, starts with `topic`.
    ///
    /// If the place has been pruned, or the store rewound, the sequence throws `gone`. With `onGone` it calls that
    /// instead, and goes on from the oldest change there is. If the client loses a right to some of the topic, it throws
    /// `forbidden`.
    public func follow(
        _ topic: String = "", from start: Changes.Start = .head, onGone: (@Sendable (BusError) -> Void)? = nil
    ) -> Changes {
        Changes(client: self, topic: topic, start: start, onGone: onGone)
    }
}
