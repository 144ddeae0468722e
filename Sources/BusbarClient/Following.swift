import BusbarKit
import FoundationEssentials

/// The feed from some place on, with nothing lost or repeated. It waits out any outage, and ends only if told to stop
/// at the head.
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

        /// With the first change at or after a time.
        public static func since(_ time: Date) -> Start { Start(query: ["since": JSON(time: time)]) }

        /// Where the named consumer left off. Asking for the next change is what marks the earlier ones as dealt with.
        public static func consumer(_ name: String) -> Start { Start(query: ["consumer": .string(name)]) }
    }

    /// Reads one page after another.
    public struct AsyncIterator: AsyncIteratorProtocol {
        fileprivate let client: BusClient
        fileprivate var query: JSON
        fileprivate var startsAtHead: Bool
        fileprivate let onGone: (@Sendable (BusError) -> Void)?
        fileprivate let stopsAtHead: Bool
        fileprivate var page = [Change]().makeIterator()
        /// The head when it began, if it is to stop there.
        fileprivate var end: Int?

        public mutating func next() async throws -> Change? {
            if exchange(&startsAtHead, with: false) {
                // Not a ping, which a standby would answer with what it last saw.
                let probe = try await client.keepAsking("changes", ["limit": 1, "topic": query["topic"] ?? ""])
                query.resume(after: probe["head"], of: probe)
                query["sparse"] = nil
            }
            while true {
                if let change = page.next() { return change }
                do {
                    if let end, query["after"]?.int ?? -1 >= end { return try await finish() }
                    var result = try await client.keepAsking("changes", query)
                    if stopsAtHead { stop(&result) }
                    query.resume(after: result["next"], of: result)
                    page = result.changes.makeIterator()
                } catch let error as BusError where error.code == .gone {
                    guard let onGone else { throw error }
                    onGone(error)
                    let oldest = error.reply["error"]?["oldest"]?.int ?? 1
                    query.resume(after: JSON(oldest - 1), of: ["readable": query["readable"] ?? .null, "sparse": true])
                    if error.reason != "pruned" { end = nil }
                }
            }
        }

        /// Cuts a page off at the end.
        private mutating func stop(_ page: inout JSON) {
            let last = end ?? page["head"]?.int ?? 0
            end = last
            page["changes"] = .array((page["changes"]?.array ?? []).filter { $0["seq"]?.int ?? 0 <= last })
            page["next"] = JSON(Swift.min(page["next"]?.int ?? 0, last))
        }

        /// Moves a consumer past what has been read.
        private mutating func finish() async throws -> Change? {
            guard query["consumer"] != nil else { return nil }
            query["limit"] = 1
            _ = try await client.keepAsking("changes", query)
            return nil
        }
    }

    fileprivate let client: BusClient
    fileprivate let topics: [String]
    fileprivate let start: Start
    fileprivate let stopsAtHead: Bool
    fileprivate let onGone: (@Sendable (BusError) -> Void)?

    public func makeAsyncIterator() -> AsyncIterator {
        var query = start.query ?? [:]
        query["topic"] = .array(topics.map(JSON.string))
        query["limit"] = 1000
        query["wait_ms"] = stopsAtHead ? 0 : 20_000
        return AsyncIterator(
            client: client, query: query, startsAtHead: start.query == nil, onGone: onGone, stopsAtHead: stopsAtHead)
    }
}

extension BusClient {
    /// The changes whose topic, `PLUGIN/KEY/`, starts with `topic`.
    ///
    /// If the place has been pruned, or the store rewound, the sequence throws `gone`. With `onGone` it calls that
    /// instead, and goes on from the oldest change there is. If the client loses a right to some of the topic, it
    /// throws `forbidden`.
    public func follow(
        _ topic: String = "", from start: Changes.Start = .head, onGone: (@Sendable (BusError) -> Void)? = nil
    ) -> Changes {
        follow(topics: [topic], from: start, onGone: onGone)
    }

    /// The changes under any of up to 64 topics, each once. With `untilHead` the sequence ends at the head of when it
    /// began, as a report does.
    public func follow(
        topics: [String], from start: Changes.Start = .head, untilHead: Bool = false,
        onGone: (@Sendable (BusError) -> Void)? = nil
    ) -> Changes {
        Changes(client: self, topics: topics, start: start, stopsAtHead: untilHead, onGone: onGone)
    }
}
