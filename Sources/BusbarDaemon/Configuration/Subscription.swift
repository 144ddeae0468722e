import BusbarFeeds
import BusbarJSON
import BusbarProtocol
import BusbarZeroMQ

/// One `[[subscribe]]`.
package struct Subscription: Equatable, Sendable {
    package enum Kind: String, CaseIterable, Sendable {
        case sub
        case pull
    }

    /// The settings that cannot change without a new socket.
    struct Connection: Equatable {
        let endpoint: Endpoint
        let binds: Bool
        let kind: Kind
        /// The publisher's public key, if it speaks CURVE, and the secret one to show it, if that matters.
        let serverKey: CurveKey?
        let secretKey: CurveKey?
    }

    var name: String
    let hasGivenName: Bool
    let connection: Connection
    let topics: Set<Bytes>
    /// Whose rights it has. A bound subscription goes by each publisher's own credential, and with this takes no other
    /// client's.
    let client: String?
    /// `nil` if the messages are requests.
    let mapping: FeedMapping?

    /// libzmq 4.3.4 cannot subscribe to a little more.
    package static let topicBytes = 245

    var endpoint: Endpoint { connection.endpoint }
    var binds: Bool { connection.binds }

    init(_ table: inout Section, ownKey: CurveKey?) throws(Exit) {
        let given = try table.shortName()
        let (connect, bind) = (try table.endpoints("connect", toBind: false), try table.endpoints("bind"))
        let kind: Kind = try table.choice("socket") ?? .sub
        let prefixes = try table.strings("topics", "topic prefixes of at most \(Self.topicBytes) bytes") {
            $0.utf8.count <= Self.topicBytes
        }
        client = try table.string("client")
        let serverKey = try table.string("server_key", CurveKey.expectation) { CurveKey($0) != nil }.flatMap {
            CurveKey($0)
        }
        let secretKey = try table.secretKey("secret_key_file")
        mapping = try FeedSettings(&table).mapping(in: table)

        guard connect.count + bind.count == 1 else {
            throw table.fault("needs one endpoint, as either connect or bind.")
        }
        guard serverKey == nil ? secretKey == nil : bind.isEmpty else {
            throw table.fault("may have server_key, and with it secret_key_file, only with connect.")
        }
        guard kind == .sub || prefixes == nil else {
            throw table.fault("topics", #"cannot be set with socket = "pull", which takes all."#)
        }
        connection = Connection(
            endpoint: (connect + bind)[0], binds: connect.isEmpty, kind: kind, serverKey: serverKey,
            secretKey: serverKey == nil ? nil : secretKey ?? ownKey)
        topics = kind == .pull ? [] : Set((prefixes ?? [""]).map { Bytes($0) })
        name = given ?? connection.endpoint.text
        hasGivenName = given != nil
    }
}
