import BusbarEngine
import BusbarJSON
import BusbarProtocol
import BusbarSystem
import BusbarZeroMQ

/// A socket that takes requests and sends no replies: `push`, or one `[[subscribe]]`.
///
/// While the node cannot take a command the socket is left unread, and its guard pauses the senders.
final class IngestSocket {
    let guarded: GuardedSocket
    /// Set for a subscription that connects.
    private(set) var link: PublisherLink?
    private let socket: Socket
    private let subscription: Subscription?
    private let source: String
    private let node: Node
    private let rejections: Rejections
    private let queue: InputQueue
    /// While another daemon leads, the time from which what this socket holds is given up.
    private var discardsFrom: Deadline?
    /// Whether pushers are kept from connecting, as they are until this daemon leads.
    private var holdsPushers = true
    private var nextHeartbeat = Deadline(after: .zero)

    static let heartbeatInterval = Duration.milliseconds(50)
    /// How long a former leader keeps what was pushed to it. Run much later, it would overwrite what is newer.
    private static let standbyGrace = Duration.seconds(60)
    private static let notLeader = "not_leader: Another daemon took the lead before this could be stored."
    private static let mostAtOnce = (messages: 256, bytes: 1 << 20)

    /// A subscription is set up and, unless it binds, connected.
    init(_ guarded: GuardedSocket, subscription: Subscription?, node: Node, rejections: Rejections) throws(ZeroMQError)
    {
        self.guarded = guarded
        self.subscription = subscription
        self.node = node
        self.rejections = rejections
        socket = guarded.socket
        source = subscription?.endpoint.text ?? "push"
        queue = InputQueue(node: node, source: source, rejections: rejections)
        guard let subscription else {
            guarded.peers.holdNewPeers(true)
            return
        }
        for topic in subscription.topics { try socket.set(.subscribe, bytes: Bytes(topic)) }
        guard !subscription.binds else { return }
        try socket.set(.maxMessageSize, Limit.frameBytes + (subscription.curve == nil ? 0 : 33))
        if let curve = subscription.curve { try socket.encrypt(to: curve.server, as: curve.secret) }
        link = try PublisherLink(socket: socket, endpoint: source, log: rejections.log)
    }

    private var discardsInput: Bool { discardsFrom?.hasPassed ?? false }

    /// Whether messages are to be read now.
    var isReading: Bool { discardsInput || node.canCommit && !queue.isHolding }
    var isIdle: Bool { queue.isIdle }

    /// Hears that this daemon leads, or that another does.
    func setLeading(_ isLeading: Bool) {
        if isLeading {
            discardsFrom = nil
        } else if discardsFrom == nil {
            discardsFrom = Deadline(after: subscription == nil ? Self.standbyGrace : .zero)
        }
        if discardsInput { queue.dropAll(because: Self.notLeader) }
        guard subscription == nil else { return }
        // A pusher that knows both daemons then sends all to the leader.
        if !isLeading, !holdsPushers {
            for connection in guarded.peers.openConnections { guarded.peers.cutOff(connection, because: nil) }
        }
        holdsPushers = !isLeading
        guarded.peers.holdNewPeers(holdsPushers)
    }

    func close() { queue.dropAll(because: "unavailable: The daemon stopped before this could be stored.") }

    /// Passes on what was waiting for room in the node, and keeps paused senders from giving up.
    func resume() {
        queue.resume()
        guard guarded.peers.needsRound, nextHeartbeat.hasPassed else { return }
        nextHeartbeat = Deadline(after: Self.heartbeatInterval)
        guarded.peers.answerHeartbeats()
    }

    /// Returns whether the socket is empty.
    @discardableResult
    func read() -> Bool {
        var count = 0
        var bytes = 0
        while count < Self.mostAtOnce.messages, bytes < Self.mostAtOnce.bytes, isReading {
            guard socket.receiveFrame() else {
                guarded.peers.beginRound()
                return true
            }
            let first = socket.frame
            var frames = 1
            var cost = FrameCounter.cost(ofFrame: first.count)
            while socket.hasMore, socket.receiveFrame() {
                frames += 1
                cost += FrameCounter.cost(ofFrame: socket.frameSize)
            }
            let last = frames == 1 ? first : socket.frame
            guarded.peers.didTakeMessage(from: socket.sourceDescriptor, cost: cost)
            count += 1
            bytes += last.count + frames
            guard !discardsInput else {
                // A publisher sends to the leader too, so nothing of its is lost.
                if subscription == nil { rejections.note(from: source, Self.notLeader) }
                continue
            }
            do {
                let request = try request(topic: frames == 1 ? nil : first, body: last, frames: frames)
                // The socket counts as one connection, so that a sender which reconnects keeps its order.
                queue.submit(request, from: try credential(), connection: -Int(guarded.peers.number))
            } catch {
                rejections.note(from: source, error.description)
            }
        }
        return false
    }

    private func request(topic: Bytes?, body: Bytes, frames: Int) throws(Fault) -> Request {
        guard frames - 1 <= Limit.envelopeFrames else {
            throw Fault(.tooLarge, "There are more than \(Limit.envelopeFrames) frames before the body.")
        }
        var topic = topic
        var body = body
        if subscription != nil, topic == nil, !body.hasPrefix("{"), !body.hasPrefix("\u{FEFF}{"),
            let space = body.firstIndex(of: UInt8(ascii: " "))
        {
            topic = body.slice(0..<space)
            body = body.slice(from: space + 1)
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
        return request
    }

    /// Where we connect, the configuration vouches for the peer. Where we bind, the ZAP handler has.
    private func credential() throws(Fault) -> Credential {
        let named = subscription?.client.map { Bytes($0) }
        guard link == nil else { return named.map(Credential.client) ?? .anonymous }
        let credential = socket.lendUserID(to: Credential.init)
        if let named, node.access.client(for: credential)?.name != named {
            throw Fault(.forbidden, "Only the client \(named) may publish here.")
        }
        return credential
    }
}
