import BusbarEngine
import BusbarJSON
import BusbarProtocol
import BusbarStore
import BusbarZeroMQ

/// Sends replies without ever waiting for a client, and bounds the memory of those that a client does not read.
///
/// What libzmq has been given cannot be taken back, so it gets only a window of each connection's replies. The rest
/// wait here, where the largest backlog can be dropped when there is too much in all.
final class ReplyQueues {
    private struct Reply {
        let envelope: [Bytes]
        let body: Bytes
        let weight: Int
    }

    private final class Peer {
        let routingID: Bytes
        /// What libzmq holds.
        let meter: Meter
        /// What libzmq has been given since the last reply that was counted. The first always is.
        var uncountedBytes: Int?
        var backlog = Queue<Reply>()
        var backlogBytes = 0

        init(routingID: Bytes, total: Meter) {
            self.routingID = routingID
            meter = Meter(within: total)
        }
    }

    private let socket: Socket
    private let statistics: Statistics
    private var peers: [Bytes: Peer] = [:]
    private var lastPeer: Peer?
    private var backlogged: [Peer] = []
    private let total = Meter()
    private var backlogBytes = 0
    /// How long to wait before the next `flush`, if there is a backlog. It grows while nobody reads.
    private(set) var retryInterval: Duration?

    private static let windowBytes = 512 << 10
    /// Counting a reply costs about as much as sending it. Replies leave in order, so one can count for those before
    /// it, and each connection's count falls short by less than this.
    private static let countingStep = 4 << 10
    /// What libzmq spends on a message besides its bytes.
    private static let overhead = 192

    init(socket: Socket, statistics: Statistics) {
        self.socket = socket
        self.statistics = statistics
    }

    var unreadBytes: Int { total.bytes + backlogBytes }

    /// Returns `false` if the reply is dropped. `body` is lent.
    func send(_ body: Bytes, to routingID: Bytes, envelope: [Bytes]) -> Bool {
        let peer = peer(routingID)
        let weight = envelope.reduce(body.count + Self.overhead) { $0 + $1.count + Self.overhead }
        let held = peer.meter.bytes + peer.backlogBytes
        // A connection that has read all its replies is never the one to suffer.
        guard held == 0 || held + weight <= Limit.unreadBytesPerConnection && makeRoom(for: weight, at: peer) else {
            return drop()
        }
        guard !peer.backlog.isEmpty || held >= Self.windowBytes else {
            return transmit(Reply(envelope: envelope, body: body, weight: weight), to: peer)
        }
        if peer.backlog.isEmpty, !backlogged.contains(where: { $0 === peer }) { backlogged.append(peer) }
        peer.backlog.append(Reply(envelope: envelope, body: body.detached(), weight: weight))
        peer.backlogBytes += weight
        backlogBytes += weight
        retryInterval = .milliseconds(1)
        return true
    }

    /// Gives libzmq more for the connections that have read some. With `all`, for every one, and without a window.
    func flush(all: Bool = false) {
        guard let interval = retryInterval else { return }
        let before = backlogBytes
        for peer in backlogged {
            while all || peer.meter.bytes < Self.windowBytes, let reply = takeBacklog(of: peer) {
                _ = transmit(reply, to: peer)
            }
        }
        backlogged.removeAll { $0.backlog.isEmpty }
        retryInterval =
            backlogged.isEmpty ? nil : backlogBytes < before ? .milliseconds(1) : min(interval * 2, .milliseconds(50))
    }

    /// Forgets the connections that are owed nothing.
    func tidy() {
        peers = peers.filter { $0.value.meter.bytes + $0.value.backlogBytes > 0 }
        lastPeer = nil
    }

    private func peer(_ routingID: Bytes) -> Peer {
        if let lastPeer, lastPeer.routingID == routingID { return lastPeer }
        let peer = peers[routingID] ?? Peer(routingID: routingID, total: total)
        (peers[routingID], lastPeer) = (peer, peer)
        return peer
    }

    /// Drops from the largest backlog until a reply fits. Returns `false` if the largest is its own connection's.
    private func makeRoom(for weight: Int, at peer: Peer) -> Bool {
        while unreadBytes + weight > Limit.unreadBytes {
            guard let largest = backlogged.max(by: { $0.backlogBytes < $1.backlogBytes }),
                largest.backlogBytes > peer.backlogBytes
            else { return false }
            let goal = largest.backlogBytes - max(weight, largest.backlogBytes / 16)
            while largest.backlogBytes > goal, takeBacklog(of: largest) != nil { _ = drop() }
        }
        return true
    }

    private func takeBacklog(of peer: Peer) -> Reply? {
        guard let reply = peer.backlog.popFirst() else { return nil }
        peer.backlogBytes -= reply.weight
        backlogBytes -= reply.weight
        return reply
    }

    @inline(__always)
    private func transmit(_ reply: Reply, to peer: Peer) -> Bool {
        guard case .sent = socket.send(peer.routingID, more: true) else { return drop() }
        for frame in reply.envelope { socket.send(frame, more: true) }
        let weight = reply.weight + (peer.uncountedBytes ?? 0)
        if weight < Self.countingStep, peer.uncountedBytes != nil {
            peer.uncountedBytes = weight
            socket.send(reply.body)
        } else {
            peer.uncountedBytes = 0
            socket.send(reply.body, counting: weight - reply.body.count, on: peer.meter)
        }
        return true
    }

    private func drop() -> Bool {
        statistics.droppedReplies += 1
        return false
    }
}
