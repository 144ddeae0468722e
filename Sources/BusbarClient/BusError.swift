@_exported import BusbarKit

/// An error reply, or the lack of any reply.
public struct BusError: Error, CustomStringConvertible {
    /// An error's kind. Later versions may send codes that are not listed here; go by `isRetryable` for those.
    public struct Code: RawRepresentable, Hashable, Sendable {
        /// The code on the wire.
        public let rawValue: String

        public init(rawValue: String) {
            self.rawValue = rawValue
        }

        /// The use case said no; `reason` is its own code.
        public static let refused = Code(rawValue: "refused")
        /// The entity's version is not the one expected.
        public static let conflict = Code(rawValue: "conflict")
        /// An argument is missing, unknown or out of range.
        public static let badData = Code(rawValue: "bad_data")
        /// There is no such plugin or command.
        public static let unknownCommand = Code(rawValue: "unknown_command")
        /// The client lacks the right.
        public static let forbidden = Code(rawValue: "forbidden")
        /// A bus command named something that does not exist.
        public static let notFound = Code(rawValue: "not_found")
        /// The changes asked for are pruned, or of another history.
        public static let gone = Code(rawValue: "gone")
        /// The command's `expires` passed before it started.
        public static let expired = Code(rawValue: "expired")
        /// The id belongs to another command, key or data.
        public static let idReused = Code(rawValue: "id_reused")
        /// The daemon has forgotten the outcomes of that time, so the command may or may not have been applied.
        public static let idExpired = Code(rawValue: "id_expired")
        /// The request or its outcome is past a limit.
        public static let tooLarge = Code(rawValue: "too_large")
        /// No daemon answered in time. The command may have run; send it again with the same id to find out.
        public static let noAnswer = Code(rawValue: "no_answer")
        /// The endpoints lead to two different buses. The command may have run on the first.
        public static let otherBus = Code(rawValue: "other_bus")
        /// The client's options are wrong, or it has been closed. Nothing was sent.
        public static let unusable = Code(rawValue: "unusable")

        static let unavailable = Code(rawValue: "unavailable")
        static let outOfOrder = Code(rawValue: "out_of_order")
        static let notLeader = Code(rawValue: "not_leader")
        static let unknownOutcome = Code(rawValue: "unknown_outcome")
    }

    /// The whole reply, as the daemon sent it or the client made it up.
    public let reply: JSON

    init(reply: JSON) {
        self.reply = reply
    }

    /// The reason of a `noAnswer` where there was not even a connection.
    package static let unreachable = "unreachable"

    /// The reason of a series' call that was held back, since an earlier one for its entity has yet to succeed.
    package static let stalled = "stalled"

    init(_ code: Code, _ message: String, reason: String? = nil, id: String? = nil) {
        var reply: JSON = ["ok": false]
        reply["id"] = id.map(JSON.string)
        reply["error"] = [
            "code": .string(code.rawValue), "message": .string(message), "retry": .bool(code == .noAnswer),
        ]
        reply["error"]?["reason"] = reason.map(JSON.string)
        self.reply = reply
    }

    /// The error's kind.
    public var code: Code { Code(rawValue: reply["error"]?["code"]?.string ?? "") }
    /// A sentence for people.
    public var message: String { reply["error"]?["message"]?.string ?? "" }
    /// A refusal's own code, or why changes are gone.
    public var reason: String? { reply["error"]?["reason"]?.string }
    /// In a batch, the place of the command that failed, from 0.
    public var index: Int? { reply["error"]?["index"]?.int }
    /// The command's id, under which it can safely be sent again.
    public var id: String? { reply["id"]?.string }
    /// Whether the same request may yet succeed. The client has already tried until its time-out.
    public var isRetryable: Bool { reply["error"]?["retry"] == true }

    public var description: String { "\(code.rawValue)\(reason.map { " (\($0))" } ?? ""): \(message)" }
}
