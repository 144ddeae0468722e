import BusbarEngine
import BusbarJSON
import BusbarProtocol
import BusbarStore
import BusbarSystem
import BusbarZeroMQ

/// Sends replies without ever waiting for a client, and bounds the memory of those that a client does not read.
///
/// What libzmq has been given cannot be taken back, so it gets only a window of each connection's replies. The rest
/// wait here, where the largest backlog can be dropped when there is too much in all.
final class ReplyQueues {
    fileprivate struct Reply {
        let envelope: [Bytes]
        let body: Bytes
        let weight: Int
    }

    /// The way to one connection. Once that has closed, its replies are dropped, whoever has its routing id by then. A
    /// peer that takes the id over can get those sent in the moment before, since libzmq sends by id alone.
    final class Route {
        let routingID: Bytes
        let connection: PeerConnection
        /// What libzmq holds.
        fileprivate let meter: Meter
        /// What libzmq has been given since the last reply that was counted. The first always is.
        fileprivate var uncountedBytes: Int?
        fileprivate var backlog = Queue<Reply>()
        fileprivate var backlogBytes = 0

        fileprivate init(routingID: Bytes, connection: PeerConnection, total: Meter) {
            self.routingID = routingID
            self.connection = connection
            meter = Meter(within: total)
        }

        fileprivate var heldBytes: Int { meter.bytes + backlogBytes }

        /// Whether it is behind with its replies, and is reading them. Then its further requests wait, so that it gets
        /// every reply. Those of a peer that does not read go on, and their replies are dropped past the limit.
        var isCongested: Bool {
            heldBytes > ReplyQueues.congestedBytes && connection.isOpen
                && connection.timeSinceReading < ReplyQueues.readingTime
        }
    }

    private let socket: Socket
    private let peers: PeerGuard
    private let statistics: Statistics
    private var routes: [Bytes: Route] = [:]
    private var backlogged: [Route] = []
    private let total = Meter()
    private var backlogBytes = 0
    /// How long to wait before the next `flush`, if there is a backlog. It grows while nobody reads.
    private(set) var retryInterval: Duration?
    /// While the queues are crowded: what was unread when they last shrank, and when they count as stuck unless they
    /// shrink again.
    private var draining: (bytes: Int, until: Deadline)?

    private static let windowBytes = 512 << 10
    fileprivate static let congestedBytes = 2 << 20
    /// A peer that has taken nothing for this long is not reading.
    fileprivate static let readingTime = Duration.seconds(2)
    /// Counting a reply costs about as much as sending it. Replies leave in order, so one can count for those before
    /// it, and each connection's count falls short by less than this.
    private static let countingStep = 4 << 10
    /// What libzmq spends on a message besides its bytes.
    private static let overhead = 192

    init(socket: Socket, peers: PeerGuard, statistics: Statistics) {
        self.socket = socket
        self.peers = peers
        self.statistics = statistics
    }

    var unreadBytes: Int { total.bytes + backlogBytes }

    /// Whether much is unread in all, and is being read. Then large replies that can wait should.
    func isCrowded() -> Bool {
        let unread = unreadBytes
        guard unread > Limit.unreadBytes / 4 else {
            draining = nil
            return false
        }
        if draining.map({ unread < $0.bytes - (1 << 20) }) ?? true {
            draining = (unread, Deadline(after: Self.readingTime))
        }
        return draining?.until.hasPassed == false
    }

    /// The route for a connection that has just sent a request. One that had its routing id before has lost it.
    func route(to routingID: Bytes, on connection: PeerConnection) -> Route {
        if let known = routes[routingID], known.connection === connection { return known }
        let route = Route(routingID: routingID, connection: connection, total: total)
        guard connection.isOpen else { return route }
        if let former = routes.updateValue(route, forKey: routingID) { peers.cutOff(former.connection, because: nil) }
        return route
    }

    /// Returns `false` if the reply is dropped. `body` is lent.
    func send(_ body: Bytes, along route: Route, envelope: [Bytes]) -> Bool {
        let weight = envelope.reduce(body.count + Self.overhead) { $0 + $1.count + Self.overhead }
        let held = route.heldBytes
        // A connection that is reading is held only to the limit of all, since many of its requests may end at once.
        guard held == 0 || held + weight <= Limit.unreadBytesPerConnection || route.isCongested else { return drop() }
        if unreadBytes + weight > Limit.unreadBytes, !makeRoom(for: weight, on: route) { return drop() }
        guard !route.backlog.isEmpty || held >= Self.windowBytes else {
            return transmit(Reply(envelope: envelope, body: body, weight: weight), along: route)
        }
        if route.backlog.isEmpty, !backlogged.contains(where: { $0 === route }) { backlogged.append(route) }
        route.backlog.append(Reply(envelope: envelope, body: body.detached(), weight: weight))
        route.backlogBytes += weight
        backlogBytes += weight
        retryInterval = .milliseconds(1)
        return true
    }

    /// Gives libzmq more for the connections that have read some. With `all`, for every one, and without a window.
    func flush(all: Bool = false) {
        guard let interval = retryInterval else { return }
        let before = backlogBytes
        for route in backlogged {
            while all || route.meter.bytes < Self.windowBytes || !route.connection.isOpen,
                let reply = takeBacklog(of: route)
            {
                _ = transmit(reply, along: route)
            }
        }
        backlogged.removeAll { $0.backlog.isEmpty }
        let next = backlogBytes < before ? .milliseconds(1) : min(interval * 2, .milliseconds(50))
        retryInterval = backlogged.isEmpty ? nil : next
    }

    /// Forgets the connections that have closed.
    func tidy() {
        routes = routes.filter { $0.value.connection.isOpen }
    }

    /// Drops from the largest backlog until a reply fits. If libzmq holds it all, cuts off the peer that holds most.
    /// Returns `false` if that is the reply's own connection.
    private func makeRoom(for weight: Int, on route: Route) -> Bool {
        while unreadBytes + weight > Limit.unreadBytes {
            guard let largest = backlogged.max(by: { $0.backlogBytes < $1.backlogBytes }), largest.backlogBytes > 0
            else {
                return cutOffLargest(for: weight, on: route)
            }
            guard largest.backlogBytes > route.backlogBytes else { return false }
            let goal = largest.backlogBytes - max(weight, largest.backlogBytes / 16)
            while largest.backlogBytes > goal, takeBacklog(of: largest) != nil { _ = drop() }
        }
        return true
    }

    private func cutOffLargest(for weight: Int, on route: Route) -> Bool {
        let open = routes.values.filter(\.connection.isOpen)
        // What a peer held is freed a moment after it is cut off.
        guard open.reduce(weight, { $0 + $1.heldBytes }) > Limit.unreadBytes else { return true }
        guard let largest = open.max(by: { $0.heldBytes < $1.heldBytes }), largest !== route else { return false }
        peers.cutOff(
            largest.connection,
            because: "A peer is cut off, since more than \(Limit.unreadBytes) bytes of replies are unread.")
        return true
    }

    private func takeBacklog(of route: Route) -> Reply? {
        guard let reply = route.backlog.popFirst() else { return nil }
        route.backlogBytes -= reply.weight
        backlogBytes -= reply.weight
        return reply
    }

    @inline(__always)
    private func transmit(_ reply: Reply, along route: Route) -> Bool {
        guard route.connection.isOpen, case .sent = socket.send(route.routingID, more: true) else { return drop() }
        for frame in reply.envelope { socket.send(frame, more: true) }
        let weight = reply.weight + (route.uncountedBytes ?? 0)
        if weight < Self.countingStep, route.uncountedBytes != nil {
            route.uncountedBytes = weight
            socket.send(reply.body)
        } else {
            route.uncountedBytes = 0
            socket.send(reply.body, counting: weight - reply.body.count, on: route.meter)
        }
        return true
    }

    private func drop() -> Bool {
        statistics.droppedReplies += 1
        return false
    }
}
