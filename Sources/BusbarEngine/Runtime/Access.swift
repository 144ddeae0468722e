import BusbarJSON
import BusbarProtocol

/// What a transport has established about a peer.
package enum Credential: Hashable, Sendable {
    case anonymous
    /// A CURVE public key in Z85.
    case key(Bytes)
    /// The user of a process on this machine.
    case user(UInt32)
    /// The SHA-256 of an HTTP bearer token.
    case token(digest: Bytes)
    /// A subscription that the configuration gives a client's rights.
    case client(Bytes)
    /// The control socket and the dashboard, each of which has done its own checking.
    case overseer
    case dashboard
}

/// A client's name and rights.
package final class Client: Sendable {
    /// Empty unless the client is listed. Ids and schedules are its own under this name.
    package let name: Bytes
    package let isAdmin: Bool
    private let send: [Bytes]
    private let read: [Bytes]
    private let work: [Bytes]
    private let repair: [Bytes]
    private let isUnrestricted: Bool

    static let anyone = Client(name: "", send: ["*"], read: [""], work: ["*"], repair: ["*"], isAdmin: true)
    static let overseer = Client(name: "", send: [], read: [""], work: [], repair: ["*"], isAdmin: true)
    static let dashboard = Client(name: "", send: [], read: [""], work: [], isAdmin: true)
    static let nobody = Client(name: "", send: [], read: [], work: [], isAdmin: false)

    package init(name: String, send: [String], read: [String], work: [String], repair: [String] = [], isAdmin: Bool) {
        self.name = Bytes(name)
        self.send = send.map { Bytes($0) }
        self.read = read.map { Bytes($0) }
        self.work = work.map { Bytes($0) }
        self.repair = repair.map { Bytes($0) }
        self.isAdmin = isAdmin
        self.isUnrestricted = send.contains("*") && read.contains("")
    }

    package var readsEverything: Bool { isUnrestricted || read.contains { $0.isEmpty } }

    package func readsAll(that other: Client) -> Bool { other.read.allSatisfy(mayRead) }

    var readsAnything: Bool { !read.isEmpty }

    func maySend(_ command: CommandName) -> Bool {
        isUnrestricted
            || send.contains {
                $0.last == UInt8(ascii: "*") ? command.text.hasPrefix($0.slice(0..<$0.count - 1)) : $0 == command.text
            }
    }

    func mayWork(on plugin: Bytes) -> Bool { work.contains { $0 == plugin || $0 == "*" } }

    /// `nil` stands for all plugins.
    func requireRight(toRepair plugin: Bytes?) throws(Fault) {
        guard !repair.contains(where: { $0 == plugin || $0 == "*" }) else { return }
        throw forbidden("repair \(plugin.map(\.string.quoted) ?? "all plugins")")
    }

    /// The client as a reader of raw changes, which may read what it may repair. Throws unless that covers the topics.
    func asRepairer(of topics: [Bytes]) throws(Fault) -> Client {
        for topic in topics {
            try requireRight(toRepair: topic.firstIndex(of: UInt8(ascii: "/")).map { topic.slice(0..<$0) })
        }
        let prefixes = read + repair.map { $0 == "*" ? Bytes() : $0 + "/" }
        return Client(name: name.string, send: [], read: prefixes.map(\.string), work: [], isAdmin: isAdmin)
    }

    func mayRead(plugin: Bytes, key: Bytes) -> Bool {
        readsEverything || mayRead(topic: Buffer.build { $0.appendTopic(plugin: plugin, key: key) })
    }

    /// Whether it may read every topic that begins so.
    func mayRead(topic: Bytes) -> Bool { read.contains(where: topic.hasPrefix) }

    /// The prefixes of all that it may read among the topics that begin so.
    func readable(within topic: Bytes) -> [Bytes] { Self.narrow(read, to: topic) }

    /// The prefixes that cover what these do, among the topics that begin so.
    static func narrow(_ prefixes: [Bytes], to topic: Bytes) -> [Bytes] {
        prefixes.contains(where: topic.hasPrefix) ? [topic] : prefixes.filter { $0.hasPrefix(topic) }
    }

    /// Throws if it lacks the right that the command always needs.
    func requireRight(to command: BusCommand) throws(Fault) {
        guard command.traits.right == .admin, !isAdmin else { return }
        throw forbidden("use bus.\(command.name), which is for admins")
    }

    func requireRight(toReadAll topic: Bytes) throws(Fault) {
        guard mayRead(topic: topic) else { throw forbidden("read all that begins with \(topic.string.quoted)") }
    }

    func requireRight(toRead plugin: Bytes, key: Bytes) throws(Fault) {
        guard mayRead(plugin: plugin, key: key) else { throw forbidden("read \("\(plugin)/\(key)/".quoted)") }
    }

    func requireRight(toSend command: CommandName) throws(Fault) {
        guard maySend(command) else { throw forbidden("send \(command)") }
    }

    func forbidden(_ action: String) -> Fault {
        Fault(.forbidden, "\(name.isEmpty ? "This connection" : "The client \(name.string.quoted)") may not \(action).")
    }
}

extension Bytes {
    /// Whether a topic that begins so could be that plugin's.
    func mayCover(plugin: Bytes) -> Bool { count <= plugin.count ? plugin.hasPrefix(self) : hasPrefix(plugin + "/") }
}

/// Who may connect, and as which client. It is asked at every command, so a reload takes effect at once.
package struct Access: Sendable {
    /// `nil` lets anyone do anything.
    private let clients: [Credential: Client]?

    package static let open = Access(clients: nil)

    private init(clients: [Credential: Client]?) {
        self.clients = clients
    }

    /// Lets in only those listed.
    package init(listing listed: [(client: Client, credentials: [Credential])]) {
        let pairs = listed.flatMap { client, credentials in (credentials + [.client(client.name)]).map { ($0, client) }
        }
        self.init(clients: Dictionary(pairs) { first, _ in first })
    }

    package var isOpen: Bool { if case .none = clients { true } else { false } }

    package func client(for credential: Credential) -> Client? {
        if credential == .overseer { return .overseer }
        if credential == .dashboard { return .dashboard }
        guard let clients else { return .anyone }
        return clients[credential]
    }

    /// The name under which each credential is listed.
    var names: [Credential: Bytes] { (clients ?? [:]).mapValues(\.name) }

    /// The present rights of a client whose name was stored.
    func client(named name: Bytes) -> Client { client(for: .client(name)) ?? .nobody }
}
