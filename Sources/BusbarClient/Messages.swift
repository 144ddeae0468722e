import BusbarKit
import FoundationEssentials

/// A successful reply.
public struct Reply: Sendable {
    /// The whole reply, with any fields that this client does not know.
    public let json: JSON

    /// The command's id.
    public var id: String? { json["id"]?.string }
    /// The change's place in the journal, if the command made one.
    public var seq: Int? { json["seq"]?.int }
    /// The entity's version afterwards, which is 0 if it does not exist.
    public var version: Int { json["version"]?.int ?? 0 }
    /// The entity's view afterwards. It is `null` if the entity does not exist, or may not be read.
    public var state: JSON { json["state"] ?? .null }
    /// What the use case or bus command returned.
    public var result: JSON { json["result"] ?? .null }
    /// With `waitsForFlow`, what `bus.trace` says of the flow; otherwise `null`.
    public var flow: JSON { json["flow"] ?? .null }
    /// Whether this is the stored outcome of an earlier command with the same id.
    public var isDuplicate: Bool { json["duplicate"] == true }

    /// The notices, as a plugin's own type.
    public func notices<Notice: Decodable>(as type: Notice.Type) throws -> [Notice] { try json.notices() }
}

/// One entry of the feed.
public struct Change: Sendable {
    /// The whole change, with any fields that this client does not know.
    public let json: JSON
    /// The history that it is part of. Keep it with `seq` and `term` to resume from here.
    public let store: String
    /// The stretch of that history in which it was read. With it, any rewind past this change is noticed.
    public let term: String?
    /// Whether asking for the next change asks the daemon, and so moves a consumer past this one.
    package let endsPage: Bool

    /// Its place in the journal.
    public var seq: Int { json["seq"]?.int ?? 0 }
    /// When it was made.
    public var time: Date { (try? json["time"]?.decode()) ?? .distantPast }
    /// The entity's plugin.
    public var plugin: String { json["plugin"]?.string ?? "" }
    /// The entity's key.
    public var key: String { json["key"]?.string ?? "" }
    /// The full name of the command that made it.
    public var command: String { json["command"]?.string ?? "" }
    /// That command's id.
    public var id: String { json["id"]?.string ?? "" }
    /// The entity's view afterwards, or `null` after a deletion.
    public var state: JSON { json["state"] ?? .null }
    /// For a linked entity, the `link` that copied it, and its `seq` and `time` at home; otherwise `null`.
    public var origin: JSON { json["origin"] ?? .null }
    /// Whether its entity has been erased, by this change or a later one. A copy of its past should go too.
    public var isErased: Bool { json["erased"] == true }

    /// The notices, as a plugin's own type.
    public func notices<Notice: Decodable>(as type: Notice.Type) throws -> [Notice] { try json.notices() }
}

/// What a command may say besides its name, key and arguments.
public struct SendOptions: Sendable {
    /// Makes a repeat harmless. The client makes one up if this is `nil`, which covers its own retries.
    public var id: String?
    /// Runs the command only at this version of the entity; 0 means that it must not exist.
    public var expect: Int?
    /// The command does not start after this.
    public var expires: Date?
    /// Answers only once the command's follow-ups are done too.
    public var waitsForFlow: Bool
    /// Passed on to changes and follow-ups.
    public var meta: [String: String]

    /// Options with all that is not given left out.
    public init(
        id: String? = nil, expect: Int? = nil, expires: Date? = nil, waitsForFlow: Bool = false,
        meta: [String: String] = [:]
    ) {
        self.id = id
        self.expect = expect
        self.expires = expires
        self.waitsForFlow = waitsForFlow
        self.meta = meta
    }
}

extension JSON {
    /// Notices that the type has no case for are left out.
    fileprivate func notices<Notice: Decodable>() throws -> [Notice] {
        try (self["notices"]?.array ?? []).compactMap { notice in
            do {
                let name = Bytes(notice["name"]?.string ?? "")
                return try ValueDecoder().decode(
                    Notice.self, case: name, data: (notice["data"] ?? [:]).raw, strict: false)
            } catch let error as JSONError where error.kind == .unknownCase {
                return nil
            }
        }
    }
}

extension JSON {
    /// The changes in a result of `bus.changes`.
    var changes: [Change] {
        let all = self["changes"]?.array ?? []
        return all.enumerated().map { index, json in
            Change(
                json: json, store: self["store"]?.string ?? "", term: self["term"]?.string,
                endsPage: index == all.count - 1)
        }
    }

    /// Has a `bus.changes` query go on after a seq of that page, relying on the same history and rights.
    mutating func resume(after seq: JSON?, of page: JSON) {
        self["after"] = seq
        self["since"] = nil
        for name in ["store", "term", "readable", "sparse"] { self[name] = page[name] }
    }

    /// A time as the protocol writes it. One outside the calendar becomes its nearer end.
    init(time: Date) {
        self = .string((Timestamp(time) ?? (time < .now ? .earliest : .latest)).description)
    }
}
