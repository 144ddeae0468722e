import BusbarEngine
import BusbarJSON
import BusbarProtocol
import BusbarZeroMQ

/// A ROUTER socket on which requests come in and replies go out.
final class CommandSocket {
    /// The way back to a request's sender. Consecutive requests with one envelope share it.
    private final class Sender: Caller {
        let credential: Credential
        let route: ReplyQueues.Route
        /// The frames before the body, which go back unchanged.
        let envelope: [Bytes]
        private let replies: ReplyQueues

        init(credential: Credential, route: ReplyQueues.Route, envelope: [Bytes], replies: ReplyQueues) {
            self.credential = credential
            self.route = route
            self.envelope = envelope
            self.replies = replies
        }

        var connection: Int { route.connection.serial }
        var isCongested: Bool { route.isCongested }

        func receive(_ reply: Bytes) -> Bool { replies.send(reply, along: route, envelope: envelope) }
    }

    let guarded: GuardedSocket
    let replies: ReplyQueues
    private let socket: Socket
    private let node: Node
    private let rejections: Rejections
    /// Stands for every peer, where the ZAP handler has done all the checking.
    private let fixedCredential: Credential?
    /// That of the message which is being read, or was read last.
    private var routingID = Bytes()
    private var lastSender: Sender?

    /// How many requests the next call reads. It starts small, so that the first are on their way to the disk while
    /// later ones are read, and grows while more are waiting, since each batch costs a commit and some wake-ups.
    private var readBatchSize = readBatchSizes.lowerBound

    private static let readBatchSizes = 32...256
    private static let readBatchBytes = 2 << 20

    /// Sets the socket's options, before it is bound.
    static func configure(_ socket: Socket) throws(ZeroMQError) {
        // At a high-water mark libzmq would drop replies silently. The queues have limits of their own, in bytes.
        try socket.set(.sendHighWaterMark, 0)
        try socket.set(.routerMandatory, 1)
        // A device that has lost power comes back while its old connection still has its routing id.
        try socket.set(.routerHandover, 1)
        try socket.set(.linger, 500)
    }

    init(_ guarded: GuardedSocket, node: Node, rejections: Rejections, as fixedCredential: Credential? = nil) {
        socket = guarded.socket
        self.guarded = guarded
        self.node = node
        self.rejections = rejections
        self.fixedCredential = fixedCredential
        replies = ReplyQueues(socket: socket, peers: guarded.peers, statistics: node.statistics)
    }

    /// Passes the requests that have arrived to the node, and returns whether more may be waiting.
    @discardableResult
    func read() -> Bool {
        var count = 0
        var bytes = 0
        while count < readBatchSize, bytes < Self.readBatchBytes {
            guard socket.receiveFrame() else {
                guarded.peers.beginRound()
                readBatchSize = Self.readBatchSizes.lowerBound
                return false
            }
            bytes += readRequest()
            count += 1
        }
        readBatchSize = min(2 * readBatchSize, Self.readBatchSizes.upperBound)
        return true
    }

    /// Reads the message whose first frame has just been taken, and returns its size.
    @inline(__always)
    private func readRequest() -> Int {
        let isSameID = socket.lendFrame { $0 == routingID.unowned }
        if !isSameID { routingID = socket.frame }
        var envelope: [Bytes] = []
        var frames = 0
        var envelopeBytes = 0
        var envelopeCost = 0
        while socket.receiveFrame(), socket.hasMore {
            frames += 1
            envelopeCost += FrameCounter.cost(ofFrame: socket.frameSize)
            guard frames <= Limit.envelopeFrames else { continue }
            envelope.append(socket.frame)
            envelopeBytes += envelope[frames - 1].count
        }
        let sender = sender(isSameID: isSameID, envelope: envelope, envelopeCost: envelopeCost)
        guard frames <= Limit.envelopeFrames else {
            rejections.note(
                from: "commands",
                "A request had \(frames) frames before its body, and the limit is \(Limit.envelopeFrames).")
            return envelopeBytes + frames
        }
        let body = socket.frame
        node.receive(body, from: sender, holding: envelopeBytes)
        return body.count + envelopeBytes
    }

    /// A peer may choose its routing id, so that says nothing of who it is. Asking which connection a message came on
    /// is slow, so on an open bus that is skipped for a run of messages under one id that libzmq has made up.
    @inline(__always)
    private func sender(isSameID: Bool, envelope: [Bytes], envelopeCost: Int) -> Sender {
        if isSameID, routingID.unowned.first == 0, node.isOpenToAll, let lastSender, lastSender.route.connection.isOpen,
            lastSender.envelope == envelope
        {
            return lastSender
        }
        return identifySender(envelope: envelope, cost: envelopeCost + FrameCounter.cost(ofFrame: socket.frameSize))
    }

    private func identifySender(envelope: [Bytes], cost: Int) -> Sender {
        let descriptor = socket.sourceDescriptor
        let connection =
            guarded.peers.didTakeMessage(from: descriptor, cost: cost) ?? Self.unknownConnection(descriptor)
        let known = lastSender.flatMap {
            $0.route.connection === connection && $0.route.routingID == routingID ? $0 : nil
        }
        if let known, known.envelope == envelope { return known }
        let sender = Sender(
            credential: known?.credential ?? fixedCredential ?? socket.lendUserID(to: Credential.init),
            route: known?.route ?? replies.route(to: routingID, on: connection), envelope: envelope, replies: replies)
        lastSender = sender
        return sender
    }

    /// Stands for a connection that closed so long ago that the guard has forgotten it.
    private static func unknownConnection(_ descriptor: Int32) -> PeerConnection {
        let connection = PeerConnection(descriptor: descriptor)
        connection.noteClosed()
        return connection
    }
}
