import BusbarKit

/// A plugin's entities as they stand, again after each batch of changes. The first element is the snapshot.
///
/// It waits out any outage, and takes a new snapshot if it falls behind what is retained or the store is rewound.
public struct Mirrored<View: Decodable & Sendable>: AsyncSequence, Sendable {
    /// Keeps the entities up to date.
    public struct AsyncIterator: AsyncIteratorProtocol {
        fileprivate let source: Mirrored
        fileprivate var query: JSON?
        fileprivate var states: [String: View] = [:]
        /// What the snapshot's later pages already showed of the changes after its first.
        fileprivate var versionsAhead: [String: Int] = [:]

        public mutating func next() async throws -> [String: View]? {
            while let query {
                do {
                    if try apply(await source.client.insist("changes", query)) { return states }
                } catch let error as BusError where error.code == .gone {
                    self.query = nil
                }
            }
            try await takeSnapshot()
            return states
        }

        private mutating func takeSnapshot() async throws {
            var page: JSON = ["plugin": .string(source.plugin), "prefix": .string(source.prefix), "limit": 10_000]
            var first: JSON?
            (states, versionsAhead) = ([:], [:])
            while page["after"] != .null {
                let result = try await source.client.insist("list", page)
                first = first ?? result
                for entity in result["entities"]?.array ?? [] {
                    let (key, version) = (entity["key"]?.string ?? "", entity["version"]?.int ?? 0)
                    states[key] = try entity["state"]?.decode()
                    if version > first?["head"]?.int ?? 0 { versionsAhead[key] = version }
                }
                page["after"] = result["next"] ?? .null
            }
            query = [
                "topic": "\(source.plugin)/\(source.prefix)", "after": first?["head"] ?? 0,
                "store": first?["store"] ?? .null, "limit": 10_000, "wait_ms": 20_000,
            ]
        }

        /// Returns whether anything changed.
        private mutating func apply(_ page: JSON) throws -> Bool {
            var didChange = false
            for change in (page["changes"]?.array ?? []).map({ Change(json: $0, store: "") }) {
                // The topic of the key "a" also starts with that of the prefix "a/".
                guard change.key.utf8.starts(with: source.prefix.utf8), change.seq > versionsAhead[change.key] ?? 0
                else { continue }
                states[change.key] = change.state == .null ? nil : try change.state.decode()
                didChange = true
            }
            query?["after"] = page["next"]
            return didChange
        }
    }

    fileprivate let client: BusClient
    fileprivate let plugin: String
    fileprivate let prefix: String

    public func makeAsyncIterator() -> AsyncIterator { AsyncIterator(source: self) }
}

extension BusClient {
    /// A live dictionary of a plugin's entities whose keys start with `prefix`.
    ///
    /// Its keys are `String`s, so two keys that differ only in Unicode normalisation share an entry.
    public func mirror<View>(_ plugin: String, prefix: String = "", as type: View.Type = JSON.self) -> Mirrored<View> {
        Mirrored(client: self, plugin: plugin, prefix: prefix)
    }
}
