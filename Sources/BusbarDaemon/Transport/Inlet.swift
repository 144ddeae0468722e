import BusbarEngine
import BusbarJSON
import BusbarProtocol
import BusbarSystem
import BusbarZeroMQ

/// A socket that takes requests and sends no replies: `push`, or one `[[subscribe]]`.
final class Inlet {
    /// Looks at a reply only to see whether the command could be run.
    private final class Silent: Caller {
        let credential: Credential
        private let source: String
        private let rejections: Rejections

        init(credential: Credential, source: String, rejections: Rejections) {
            (self.credential, self.source, self.rejections) = (credential, source, rejections)
        }

        func receive(_ reply: Bytes) -> Bool {
            guard reply.hasPrefix(#"{"ok":false"#), let error = RawJSON(trusted: reply)["error"].map(JSON.init) else {
                return true
            }
            let text = "\(error["code"]?.string ?? ""): \(error["message"]?.string ?? "")"
            // A refusal is an outcome, and is stored like any other.
            if error["code"] == "refused" {
                rejections.log.write(.debug, "From \(source), \(text)")
            } else {
                rejections.note(from: source, text)
            }
            return true
        }
    }

    let socket: Socket
    /// Set for a subscription that connects.
    private(set) var monitor: Monitor?
    private let subscription: Subscription?
    private let source: String
    private let node: Node
    private let rejections: Rejections
    private var reconnection: Deadline?

    private static let mostAtOnce = (messages: 1024, bytes: 8 << 20)

    /// A subscription is set up and, unless it binds, connected.
    init(_ socket: Socket, subscription: Subscription?, node: Node, rejections: Rejections) throws(ZeroMQError) {
        (self.socket, self.subscription, self.node, self.rejections) = (socket, subscription, node, rejections)
        source = subscription?.endpoint.text ?? "push"
        guard let subscription else { return }
        for topic in subscription.topics { try socket.set(.subscribe, bytes: Bytes(topic)) }
        guard !subscription.binds else { return }
        try socket.set(.maxMessageSize, Limit.frameBytes + (subscription.curve == nil ? 0 : 33))
        if let curve = subscription.curve { try socket.encrypt(to: curve.server, as: curve.secret) }
        monitor = try Monitor(watching: socket, for: [.disconnected, .retrying, .connected])
        try socket.connect(subscription.endpoint.text)
    }

    func read() {
        var (count, bytes) = (0, 0)
        while count < Self.mostAtOnce.messages, bytes < Self.mostAtOnce.bytes, socket.receiveFrame() {
            let first = socket.frame
            var frames = 1
            while socket.hasMore, socket.receiveFrame() { frames += 1 }
            let last = frames == 1 ? first : socket.frame
            (count, bytes) = (count + 1, bytes + last.count)
            do {
                try take(topic: frames == 1 ? nil : first, body: last, frames: frames)
            } catch {
                rejections.note(from: source, error.description)
            }
        }
    }

    /// After a frame that is too large, or a refused handshake, libzmq gives a connection up for good.
    func watchConnection() {
        guard let monitor else { return }
        while let event = monitor.next() {
            reconnection = event == .disconnected ? Deadline(after: .milliseconds(200)) : nil
        }
        guard reconnection?.hasPassed == true else { return }
        reconnection = nil
        read()
        rejections.log.write(
            .warning, "The publisher at \(source) refused us, or sent a frame past the limit. Connecting again.")
        socket.disconnect(source)
        do { try socket.connect(source) } catch { rejections.log.write(.error, error.description) }
    }

    private func take(topic: Bytes?, body: Bytes, frames: Int) throws(Fault) {
        guard frames - 1 <= Limit.envelopeFrames else {
            throw Fault(.tooLarge, "There are more than \(Limit.envelopeFrames) frames before the body.")
        }
        var (topic, body) = (topic, body)
        if subscription != nil, topic == nil, !body.hasPrefix("{"), !body.hasPrefix("\u{FEFF}{"),
            let space = body.firstIndex(of: UInt8(ascii: " "))
        {
            (topic, body) = (body.slice(0..<space), body.slice(from: space + 1))
        }
        if let mapping = subscription?.mapping {
            let keepsKeyField =
                mapping.dataField != nil
                || mapping.keyField.map { node.command(mapping.command, hasArgument: $0) } ?? true
            body = try mapping.request(topic: topic, body: body, keepsKeyField: keepsKeyField)
        }
        var request: Request
        do { request = try Request(parsing: body) } catch { throw error.fault }
        guard !request.command.isBusCommand else {
            throw Fault(.unknownCommand, "\(request.command) needs the commands socket, since it has an answer.")
        }
        request.waitsForFlow = false
        node.receive(request, from: Silent(credential: try credential(), source: source, rejections: rejections))
    }

    /// Where we connect, the configuration vouches for the peer. Where we bind, the gatekeeper has.
    private func credential() throws(Fault) -> Credential {
        let named = subscription?.client.map { Bytes($0) }
        guard monitor == nil else { return named.map(Credential.client) ?? .anonymous }
        let credential = socket.lendUserID(to: Credential.init)
        if let named, node.access.client(for: credential)?.name != named {
            throw Fault(.forbidden, "Only the client \(named) may publish here.")
        }
        return credential
    }
}
