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
                    if try apply(await source.client.keepAsking("changes", query)) { return states }
                } catch let error as BusError where error.code == .gone {
                    self.query = nil
                }
            }
            while query == nil { try await takeSnapshot() }
            return states
        }

        /// Leaves `query` unset if the store was rewound between two pages.
        private mutating func takeSnapshot() async throws {
            var request: JSON = ["plugin": .string(source.plugin), "prefix": .string(source.prefix), "limit": 10_000]
            var first: JSON?
            states = [:]
            versionsAhead = [:]
            while request["after"] != .null {
                let page = try await source.client.keepAsking("list", request)
                first = first ?? page
                guard page["term"] == first?["term"] else { return }
                for entity in page["entities"]?.array ?? [] {
                    let key = entity["key"]?.string ?? ""
                    try set(entity["state"] ?? .null, at: key)
                    if let version = entity["version"]?.int, version > first?["head"]?.int ?? 0 {
                        versionsAhead[key] = version
                    }
                }
                request["after"] = page["next"] ?? .null
            }
            query = ["topic": "\(source.plugin)/\(source.prefix)", "limit": 10_000, "wait_ms": 20_000]
            query?.resume(after: first?["head"], of: first ?? [:])
        }

        /// Returns whether anything changed.
        private mutating func apply(_ page: JSON) throws -> Bool {
            var didChange = false
            for change in page.changes {
                // The topic of the key "a" also starts with that of the prefix "a/".
                guard change.key.utf8.starts(with: source.prefix.utf8), change.seq > versionsAhead[change.key] ?? 0
                else { continue }
                try set(change.state, at: change.key)
                didChange = true
            }
            query?.resume(after: page["next"], of: page)
            return didChange
        }

        private mutating func set(_ state: JSON, at key: String) throws {
            if let index = states.index(forKey: key), !states.keys[index].utf8.elementsEqual(key.utf8) {
                throw BusError(.unusable, "Two entities have the key \(key.quoted) in different Unicode spellings.")
            }
            states[key] = state == .null ? nil : try state.decode()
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
    /// Its keys are `String`s, so it throws if two keys differ only in Unicode normalisation. It also throws if the
    /// client loses the right to read them.
    public func mirror<View>(_ plugin: String, prefix: String = "", as type: View.Type = JSON.self) -> Mirrored<View> {
        Mirrored(client: self, plugin: plugin, prefix: prefix)
    }
}
