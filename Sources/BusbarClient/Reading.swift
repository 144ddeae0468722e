import BusbarKit
import FoundationEssentials

/// The items of a bus command that answers in pages.
public struct Pages<Item>: AsyncSequence, Sendable {
    /// Asks for one page after another.
    public struct AsyncIterator: AsyncIteratorProtocol {
        fileprivate let pages: Pages
        fileprivate var query: JSON
        fileprivate var items = [JSON]().makeIterator()

        public mutating func next() async throws -> Item? {
            while true {
                if let item = items.next() { return try pages.read(item) }
                guard query[pages.cursor] != .null else { return nil }
                let page = try await pages.client.bus(pages.verb, query)
                items = (page[pages.list]?.array ?? []).makeIterator()
                query[pages.cursor] = page["next"] ?? .null
            }
        }
    }

    fileprivate let client: BusClient
    fileprivate let verb: String
    fileprivate let query: JSON
    fileprivate let list: String
    fileprivate let cursor: String
    fileprivate let read: @Sendable (JSON) throws -> Item

    public func makeAsyncIterator() -> AsyncIterator { AsyncIterator(pages: self, query: query) }
}

extension BusClient {
    /// The entities that meet the conditions, such as `["open": true, "flow": ["gte": 10]]`, by key or by the value at
    /// the path `order`.
    public func find<View: Decodable & Sendable>(
        _ plugin: String, prefix: String = "", where conditions: JSON = [:], order: String? = nil,
        descending: Bool = false, as type: View.Type = JSON.self
    ) -> Pages<(key: String, state: View, version: Int)> {
        let query: JSON = [
            "plugin": .string(plugin), "prefix": .string(prefix), "where": conditions, "limit": 1000,
            "order": order.map(JSON.string) ?? .null, "descending": .bool(descending),
        ]
        return Pages(client: self, verb: "find", query: query, list: "entities", cursor: "after") {
            ($0["key"]?.string ?? "", try ($0["state"] ?? .null).decode(), $0["version"]?.int ?? 0)
        }
    }

    /// How many entities meet the conditions.
    public func count(_ plugin: String, prefix: String = "", where conditions: JSON = [:]) async throws -> Int {
        try await bus("count", ["plugin": .string(plugin), "prefix": .string(prefix), "where": conditions])["count"]?
            .int ?? 0
    }

    /// How many entities that meet the conditions have each value at a path, the most first.
    public func count(_ plugin: String, by path: String, prefix: String = "", where conditions: JSON = [:]) async throws
        -> [(value: JSON, count: Int)]
    {
        let query: JSON = [
            "plugin": .string(plugin), "prefix": .string(prefix), "where": conditions, "by": .string(path),
        ]
        return try await (bus("count", query)["groups"]?.array ?? []).map {
            ($0["value"] ?? .null, $0["count"]?.int ?? 0)
        }
    }

    /// An entity's view as it was at a time, or `nil` if it did not exist then. It throws `gone` if that is not
    /// retained.
    public func get<View: Decodable>(_ plugin: String, key: String, at time: Date, as type: View.Type = JSON.self)
        async throws -> (state: View, version: Int)?
    {
        let result = try await bus("get", ["plugin": .string(plugin), "key": .string(key), "at": JSON(time: time)])
        guard let state = result["state"], state != .null else { return nil }
        return (try state.decode(), result["version"]?.int ?? 0)
    }

    /// An entity's changes, newest first. With `all`, its refusals and the commands that changed nothing are among
    /// them.
    public func history(_ plugin: String, key: String, all: Bool = false, since: Date? = nil, until: Date? = nil)
        -> Pages<JSON>
    {
        var query: JSON = ["plugin": .string(plugin), "key": .string(key), "all": .bool(all), "limit": 1000]
        query["since"] = since.map(JSON.init(time:))
        query["until"] = until.map(JSON.init(time:))
        return Pages(client: self, verb: "history", query: query, list: all ? "entries" : "changes", cursor: "before") {
            $0
        }
    }

    /// An entity's state, timers, pending and parked follow-ups and latest failures. It needs the right `admin`.
    public func inspect(_ plugin: String, key: String) async throws -> JSON {
        try await bus("inspect", ["plugin": .string(plugin), "key": .string(key)])
    }

    /// Deletes an entity with all its past, and returns the change's seq. It needs the right to repair.
    ///
    /// - Parameter waits: Whether to return only once the bytes are overwritten, rather than once nothing shows them.
    @discardableResult
    public func erase(_ plugin: String, key: String, waits: Bool = false) async throws -> Int {
        let seq = try await bus("erase", ["plugin": .string(plugin), "key": .string(key)])["seq"]?.int ?? 0
        if waits { try await awaitErasure(plugin, key: key) {} }
        return seq
    }

    package func awaitErasure(_ plugin: String, key: String, progress: () -> Void) async throws {
        while try await keepAsking("get", ["plugin": .string(plugin), "key": .string(key), "raw": true])["erasing"]
            == true
        {
            progress()
            try await Task.sleep(for: .milliseconds(50))
        }
    }
}
