import BusbarEngine
import BusbarJSON
import BusbarStore
import BusbarSystem
import BusbarZeroMQ

/// The `changes` socket. A subscriber that falls far behind is cut off, so that it costs the others nothing. It
/// connects again by itself, and can tell what it has missed.
final class Publisher {
    private struct Subscriber {
        let connection: PeerConnection
        let credential: Credential
        var prefixes: Set<Bytes> = []
    }

    let guarded: GuardedSocket
    private let socket: Socket
    /// By their connections' serials.
    private var subscribers: [Int: Subscriber] = [:]
    /// What libzmq spends on all their prefixes.
    private var prefixBytes = 0
    private let queued = Meter()
    private var nextCut = Deadline(after: .zero)

    /// How many changes a subscriber may fall behind before it misses some.
    private static let backlog = 8192
    /// Changes past this size are counted in bytes. Smaller ones are bounded by the backlog and `stuckLimit`.
    private static let countedBytes = 400
    private static let queuedLimit = 64 << 20
    /// How many subscribers may have been behind for a second or more.
    private static let stuckLimit = 16
    /// How much longer a subscription is on the wire, where it is named.
    private static let commandNameBytes = 9
    private static let prefixBytesLimit = 64 << 20

    init(_ guarded: GuardedSocket) {
        self.guarded = guarded
        socket = guarded.socket
    }

    /// Sets the socket's options, before it is bound.
    static func configure(_ socket: Socket) throws(ZeroMQError) {
        try socket.set(.sendHighWaterMark, Self.backlog)
        // Otherwise only the first subscription to a prefix would be seen, and only that one greeted.
        try socket.set(.xpubVerboser, 1)
        try socket.set(.maxMessageSize, 4096)
        try socket.set(.linger, 200)
    }

    var hasSubscribers: Bool { prefixBytes > 0 }

    /// Returns whether someone has just subscribed to heartbeats.
    func readSubscriptions() -> Bool {
        var wantsHeartbeat = false
        while socket.receiveFrame() {
            // Those that libzmq makes up for a subscriber that has left come from no connection.
            let message = socket.frame
            let cost = FrameCounter.cost(ofFrame: message.count + Self.commandNameBytes)
            guard let connection = guarded.peers.didTakeMessage(from: socket.sourceDescriptor, cost: cost),
                connection.isOpen,
                let verb = message.first, verb <= 1
            else { continue }
            let prefix = message.slice(from: 1)
            note(prefix, isWanted: verb == 1, on: connection)
            if verb == 1, Bytes(literal: "bus/").hasPrefix(prefix) { wantsHeartbeat = true }
        }
        guarded.peers.beginRound()
        return wantsHeartbeat
    }

    private func note(_ prefix: Bytes, isWanted: Bool, on connection: PeerConnection) {
        var subscriber =
            subscribers.removeValue(forKey: connection.serial)
            ?? Subscriber(connection: connection, credential: socket.lendUserID(to: Credential.init))
        defer { subscribers[connection.serial] = subscriber }
        if !isWanted, subscriber.prefixes.remove(prefix) != nil { prefixBytes -= Self.cost(of: prefix) }
        guard isWanted, subscriber.prefixes.insert(prefix).inserted else { return }
        prefixBytes += Self.cost(of: prefix)
        // A subscriber with few prefixes is not the cause.
        guard prefixBytes > Self.prefixBytesLimit, subscriber.prefixes.count > 2 || prefix.count > 256 else { return }
        guarded.peers.cutOff(
            connection,
            because: "A subscriber is cut off, since subscriptions take more than \(Self.prefixBytesLimit) bytes.")
    }

    /// libzmq keeps a node for each byte.
    private static func cost(of prefix: Bytes) -> Int { 64 * prefix.count + 192 }

    func publish(topic: Bytes, change: Bytes) {
        guard change.count > Self.countedBytes else {
            socket.send(topic, more: true)
            socket.send(change)
            return
        }
        if queued.bytes > Self.queuedLimit { cutOffSlowest() }
        // A change that is left out shows as a gap, which subscribers repair like any other.
        guard queued.bytes < 2 * Self.queuedLimit else { return }
        socket.send(topic, more: true)
        socket.send(change, on: queued)
    }

    func beat(_ mark: HighWaterMark) {
        guard hasSubscribers else { return }
        socket.send(frames: [
            "bus/", (["store": .string(mark.store.string), "head": JSON(mark.head)] as JSON).raw.text,
        ])
    }

    /// Cuts off whoever may no longer subscribe. One that has yet to say who it is connects again, and is asked anew.
    func enforce(_ access: Access) {
        for connection in guarded.peers.openConnections where !access.isOpen {
            let credential = subscribers[connection.serial]?.credential
            guard credential.map({ ZAPHandler.objection(to: $0, in: .changes, by: access) != nil }) ?? true else {
                continue
            }
            guarded.peers.cutOff(connection, because: nil)
        }
    }

    /// What is done each second.
    func tick() {
        for (serial, subscriber) in subscribers where !subscriber.connection.isOpen {
            subscribers[serial] = nil
            prefixBytes -= subscriber.prefixes.reduce(0) { $0 + Self.cost(of: $1) }
        }
        let stuck = guarded.peers.connectionsBehind.filter { SystemClock.uptime - $0.since > 1_000_000 }
        for (connection, _) in stuck.dropLast(Self.stuckLimit) {
            guarded.peers.cutOff(
                connection, because: "A subscriber is cut off, since more than \(Self.stuckLimit) are stuck.")
        }
    }

    /// Cuts off one subscriber at a time, since libzmq takes a moment to free that one's queue.
    private func cutOffSlowest() {
        guard nextCut.hasPassed, let (slowest, _) = guarded.peers.connectionsBehind.first else { return }
        nextCut = Deadline(after: .milliseconds(20))
        guarded.peers.cutOff(
            slowest,
            because: "A subscriber is cut off, since more than \(Self.queuedLimit) bytes of changes are queued.")
    }
}
