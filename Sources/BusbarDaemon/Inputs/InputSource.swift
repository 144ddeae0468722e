import BusbarEngine
import BusbarJSON
import BusbarSystem

/// The daemon's side of `listen.push` or of one `[[subscribe]]`: it takes what the socket's reader has decoded, for as
/// long as this daemon leads.
final class InputSource {
    let peers: PeerGuard
    private let channel: InputChannel
    private let queue: InputQueue
    private var orders: InputChannel.Orders
    /// Until it is started.
    private var reader: InputReader?
    /// While another daemon leads, the time from which what this socket holds is given up.
    private var discardsFrom: Deadline?
    /// Whether pushers are kept from connecting, as they are until this daemon leads.
    private var holdsPushers: Bool
    /// How many bytes more it takes from its reader, though the node has no room for them.
    private var roomAtStop = 0

    /// What a stop leaves in the sockets is lost, so it holds up to this much for the spool.
    private static let heldAtStop = 128 << 20
    /// How long a former leader keeps what was pushed to it. Run much later, it would overwrite what is newer.
    private static let standbyGrace = Duration.seconds(60)
    private static let notLeader = "not_leader: Another daemon took the lead before this could be stored."
    static let stopped = "unavailable: The daemon stopped before this could be stored."

    /// Binds or connects the socket, which is not read before `start`.
    init(
        _ subscription: Subscription?, bindingTo endpoints: [Endpoint], binder: Binder, node: Node,
        rejections: Rejections
    ) throws {
        let isPull = subscription?.connection.kind != .sub
        channel = try InputChannel(ringing: binder.doorbell)
        orders = InputChannel.Orders(subscription: subscription, access: node.access)
        let domain: ZAPDomain? = subscription.map { $0.binds ? .subscribe : nil } ?? .push
        var guarded = try binder.socket(isPull ? .pull : .subscriber, in: domain, ringing: channel.doorbell)
        peers = guarded.peers
        holdsPushers = isPull
        peers.holdNewPeers(holdsPushers)
        // The socket counts as one connection, so that a sender which reconnects keeps its order.
        queue = InputQueue(
            node: node, name: subscription?.name ?? "push", connection: -Int(peers.number), rejections: rejections)
        try binder.bind(&guarded, to: endpoints.map { Listener(endpoint: $0) })
        reader = try InputReader(guarded, orders: orders, channel: channel, log: rejections.log)
    }

    var subscription: Subscription? { orders.subscription }
    var name: String { queue.name }
    /// Whether another `resume` would pass more on.
    var hasMore: Bool { queue.hasMore }
    var isClosed: Bool { channel.hasEnded }
    /// Whether its socket is closed, and all that came on it has been dealt with.
    var isDone: Bool { channel.hasEnded && channel.isEmpty && queue.isIdle }

    private var isPull: Bool { subscription?.connection.kind != .sub }

    var stats: JSON {
        let counts = channel.counts
        var stats: JSON = [
            "connected": .bool(counts.isConnected), "messages": JSON(counts.messages), "rejected": JSON(queue.rejected),
            "missed": JSON(counts.missed),
            "last_message_ms": counts.lastMessage.map { JSON((SystemClock.uptime - $0) / 1000) } ?? .null,
        ]
        if subscription?.mapping?.keepsOnlyLatest == true { stats["superseded"] = JSON(queue.superseded) }
        return stats
    }

    func start() {
        if let reader = self.reader.take() { InputReader.start(reader) }
    }

    /// Takes new settings for the same connection.
    func apply(_ subscription: Subscription?, access: Access) {
        orders.subscription = subscription
        orders.access = access
        queue.name = subscription?.name ?? queue.name
        channel.order(orders)
    }

    /// Closes the socket, once what arrives within that time has been read. What has been read is still stored.
    func end(after grace: Duration) {
        // What was pushed is nowhere else, whereas a publisher's messages are for whoever listens.
        orders.ending = grace == .zero && !isPull ? .atOnce : .whenEmpty(after: Deadline(after: grace))
        channel.order(orders)
    }

    /// Ends it for the daemon's stop.
    func finish(after grace: Duration) {
        end(after: grace)
        roomAtStop = Self.heldAtStop - queue.heldBytes
    }

    func endAtOnce() {
        orders.ending = .atOnce
        channel.order(orders)
    }

    /// Hears that this daemon leads, or that another does.
    func setLeading(_ isLeading: Bool) {
        if isLeading {
            discardsFrom = nil
        } else if discardsFrom == nil {
            discardsFrom = Deadline(after: isPull ? Self.standbyGrace : .zero)
        }
        guard isPull, orders.ending == nil, holdsPushers == isLeading else { return }
        holdsPushers = !isLeading
        peers.holdNewPeers(holdsPushers)
        // A pusher that knows both daemons then sends all to the leader.
        for connection in peers.openConnections where holdsPushers { peers.cutOff(connection, because: nil) }
    }

    /// Passes on what has been read, as far as the node has room.
    func resume() {
        guard discardsFrom?.hasPassed != true else {
            // A publisher sends to the leader too, so nothing of its is lost.
            let unread = channel.takeInputs()
            if isPull { queue.add(unread) }
            return queue.dropAll(because: Self.notLeader)
        }
        takeInputs()
        queue.resume()
        takeInputs()
    }

    private func takeInputs() {
        guard !queue.isHolding || roomAtStop > 0 else { return }
        let inputs = channel.takeInputs()
        if roomAtStop > 0 { roomAtStop -= inputs.reduce(0) { $0 + $1.cost } }
        queue.add(inputs)
    }

    private func stopReading() {
        if case .whenEmpty = orders.ending, isPull, !channel.hasEnded, peers.needsRound {
            queue.reject("unavailable: The daemon stopped before it had read all that a pusher sent.")
        }
        endAtOnce()
        queue.add(channel.takeInputs())
    }

    /// Closes the socket, and gives up the commands that have surely not taken effect.
    func takeHeld() -> [HeldInput] {
        stopReading()
        return queue.takeHeld()
    }

    /// Takes what an earlier process held at its stop.
    func add(earlier held: HeldInput) { queue.add(earlier: held) }

    /// Counts all that it still has as rejected.
    func close() {
        stopReading()
        queue.dropAll(because: Self.stopped)
    }
}
