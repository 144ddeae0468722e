import BusbarEngine
import BusbarJSON
import BusbarProtocol
import BusbarZeroMQ

/// A ROUTER socket on which requests come in and replies go out.
final class CommandSocket {
    /// The way back to a request's sender. Consecutive requests with one envelope share it.
    private final class Sender: Caller {
        let credential: Credential
        let routingID: Bytes
        /// The frames before the body, which go back unchanged.
        let envelope: [Bytes]
        private let replies: ReplyQueues

        init(credential: Credential, routingID: Bytes, envelope: [Bytes], replies: ReplyQueues) {
            (self.credential, self.routingID, self.envelope, self.replies) = (credential, routingID, envelope, replies)
        }

        func receive(_ reply: Bytes) -> Bool { replies.send(reply, to: routingID, envelope: envelope) }
    }

    let socket: Socket
    let replies: ReplyQueues
    private let node: Node
    private let rejections: Rejections
    /// Stands for every peer, where the gatekeeper has done all the checking.
    private let fixedCredential: Credential?
    private var lastSender: Sender?
    private var lastUserID = Bytes()

    /// How many requests the next call reads. It starts small, so that the first are on their way to the disk while
    /// later ones are read, and grows while more are waiting, since each helping costs a commit and some wake-ups.
    private var helping = helpings.lowerBound

    private static let helpings = 32...256
    private static let helpingBytes = 4 << 20

    init(_ socket: Socket, node: Node, rejections: Rejections, as fixedCredential: Credential? = nil)
        throws(ZeroMQError)
    {
        // At a high-water mark libzmq would drop replies silently. The queues have limits of their own, in bytes.
        try socket.set(.sendHighWaterMark, 0)
        try socket.set(.receiveHighWaterMark, 1024)
        try socket.set(.routerMandatory, 1)
        try socket.set(.linger, 500)
        (self.socket, self.node, self.rejections, self.fixedCredential) = (socket, node, rejections, fixedCredential)
        replies = ReplyQueues(socket: socket, statistics: node.statistics)
    }

    /// Passes the requests that have arrived to the node, and returns whether more may be waiting.
    @discardableResult
    func read() -> Bool {
        var (count, bytes) = (0, 0)
        let isOpen = node.access.isOpen
        while count < helping, bytes < Self.helpingBytes, socket.receiveFrame() {
            count += 1
            let routingID = socket.lendFrame { id in
                lastSender.flatMap { $0.routingID == id ? $0.routingID : nil } ?? id.detached()
            }
            var envelope: [Bytes] = []
            var (frames, envelopeBytes) = (0, 0)
            while socket.receiveFrame(), socket.hasMore {
                frames += 1
                guard frames <= Limit.envelopeFrames else { continue }
                envelope.append(socket.frame)
                envelopeBytes += envelope[frames - 1].count
            }
            guard frames <= Limit.envelopeFrames else {
                rejections.note(
                    from: "commands",
                    "A request had \(frames) frames before its body, and the limit is \(Limit.envelopeFrames).")
                continue
            }
            let body = socket.frame
            bytes += body.count + envelopeBytes
            node.receive(body, from: sender(routingID, envelope: envelope, isOpen: isOpen), holding: envelopeBytes)
        }
        let isMoreWaiting = count == helping
        helping = isMoreWaiting ? min(2 * helping, Self.helpings.upperBound) : Self.helpings.lowerBound
        return isMoreWaiting
    }

    /// A peer chooses its own routing id, so that is never taken as proof of who it is.
    private func sender(_ routingID: Bytes, envelope: [Bytes], isOpen: Bool) -> Sender {
        // On an open bus the credential matters only should a reload list clients while a request waits.
        let isKnown = isOpen && lastSender?.routingID == routingID || socket.lendUserID { $0 == lastUserID }
        if isKnown, let lastSender, lastSender.routingID == routingID, lastSender.envelope == envelope {
            return lastSender
        }
        lastUserID = socket.lendUserID { $0.detached() }
        let sender = Sender(
            credential: fixedCredential ?? Credential(userID: lastUserID), routingID: routingID, envelope: envelope,
            replies: replies)
        lastSender = sender
        return sender
    }
}
