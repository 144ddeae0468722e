import BusbarJSON
import BusbarProtocol
import BusbarSystem
import BusbarZeroMQ
import CBusbarPeerHooks
import Glibc

/// The connections of one socket, and how much of what each has sent libzmq is holding. ``PeerGuard`` has it under a
/// lock.
///
/// A round lasts until the daemon finds the socket empty. In one round each connection may bring a window of bytes, and
/// is then paused. So what libzmq holds is bounded although it has no high-water mark, at which it would abort the
/// process or abandon a peer's last messages.
struct PeerTable {
    private final class Entry {
        let connection: PeerConnection
        /// What libzmq has asked of epoll.
        var watch: (epoll: Int32, events: UInt32, data: UInt64)?
        var frames = FrameCounter()
        var isPeer = false
        var isPaused = false
        var hasSpoken = false
        var round = 0
        var roundBytes = 0
        /// Its part of the table's `arrivingBytes`.
        var arrivingBytes = 0
        /// The uptime since which libzmq has had something to send it.
        var behindSince: Int64?

        init(descriptor: Int32) {
            connection = PeerConnection(descriptor: descriptor)
        }
    }

    /// Whether new connections are kept from their handshakes, so that their senders hold on to their messages.
    var holdsNewPeers = false
    private(set) var peerCount = 0
    /// Why peers were cut off or turned away, since this was last taken.
    private var incidents: [String] = []

    /// A closed connection stays for two rounds, since messages of its may still be queued.
    private var entries: [Int32: Entry] = [:]
    private var closed: (now: [Int32], before: [Int32]) = ([], [])
    private var paused: [Entry] = []
    private var round = 0
    private var roundBytes = 0
    private var arrivingBytes = 0
    /// While much is arriving: the connection that may finish its message first, what it had then, and for how long.
    private var favoured: (entry: Entry, bytes: Int, until: Deadline)?

    private static let window = 2 << 20
    private static let socketWindow = 16 << 20
    /// A peer under CURVE that sends nothing but heartbeats has to connect again after this many.
    private static let heartbeatLimit = 100_000

    /// Whether libzmq has told of any descriptor, as it does of a listener.
    var isWatching: Bool { !entries.isEmpty }

    var hasGreetedPeer: Bool { entries.values.contains { $0.connection.isOpen && $0.frames.hasGreeted } }

    /// Whether messages may still be queued that name this descriptor as their source.
    func remembers(_ descriptor: Int32) -> Bool { entries[descriptor] != nil }

    func connection(of descriptor: Int32) -> PeerConnection? { entries[descriptor]?.connection }

    var openConnections: [PeerConnection] {
        entries.values.filter { $0.isPeer && $0.connection.isOpen }.map(\.connection)
    }

    /// The connections that have something left to send, those that have had it longest first.
    var connectionsBehind: [(connection: PeerConnection, since: Int64)] {
        let behind = entries.values.filter { $0.isPeer && $0.connection.isOpen }.compactMap { entry in
            entry.behindSince.map { (connection: entry.connection, since: $0) }
        }
        return behind.sorted { $0.since < $1.since }
    }

    // MARK: On libzmq's thread

    mutating func watch(epoll: Int32, operation: Int32, descriptor: Int32, events: UInt32, data: UInt64) -> Int32 {
        guard operation != BUSBAR_EPOLL_DELETE else {
            forget(descriptor)
            return busbar_epoll_control(epoll, operation, descriptor, events, data)
        }
        if operation != BUSBAR_EPOLL_MODIFY { entries[descriptor] = Entry(descriptor: descriptor) }
        guard let entry = entries[descriptor] else {
            return busbar_epoll_control(epoll, operation, descriptor, events, data)
        }
        entry.watch = (epoll, events, data)
        entry.behindSince = events & UInt32(BUSBAR_EPOLL_OUT) == 0 ? nil : entry.behindSince ?? SystemClock.uptime
        return apply(entry, operation: operation)
    }

    /// Returns 0 if the connection may be read, and otherwise the errno to fail with.
    mutating func willReceive(on descriptor: Int32) -> Int32 {
        guard let entry = entries[descriptor], entry.watch != nil else { return 0 }
        if !exchange(&entry.isPeer, with: true) { peerCount += 1 }
        guard entry.connection.isOpen else { return ECONNRESET }
        let hasHadItsShare = entry.round == round && entry.roundBytes >= Self.window || roundBytes >= Self.socketWindow
        guard hasHadItsShare || holdsNewPeers && !entry.hasSpoken || mustGiveWay(entry) else { return 0 }
        // epoll reports a hang-up whatever it was asked for. What the kernel still holds then is little.
        guard !waitUntilReady(descriptor, for: 0, timeout: .zero) else { return 0 }
        if !exchange(&entry.isPaused, with: true) {
            paused.append(entry)
            _ = apply(entry)
        }
        return EAGAIN
    }

    /// Large messages that arrived side by side would pass the limit together before any was whole. So near it, they
    /// arrive one at a time.
    private mutating func mustGiveWay(_ entry: Entry) -> Bool {
        guard arrivingBytes > Limit.arrivingBytes - Limit.messageBytes, entry.arrivingBytes > 64 << 10 else {
            return false
        }
        if favoured.map({ $0.entry.arrivingBytes < $0.bytes }) ?? true {
            let furthest = entries.values.max { $0.arrivingBytes < $1.arrivingBytes } ?? entry
            favoured = (furthest, furthest.arrivingBytes, Deadline(after: .seconds(2)))
        }
        return favoured?.entry !== entry && favoured?.until.hasPassed == false
    }

    mutating func received(_ bytes: Bytes, on descriptor: Int32) {
        guard let entry = entries[descriptor], entry.connection.isOpen else { return }
        let cost = entry.frames.count(bytes)
        if exchange(&entry.round, with: round) != round { entry.roundBytes = 0 }
        entry.hasSpoken = true
        entry.roundBytes += cost
        roundBytes += cost
        recount(entry)
        if entry.frames.possibleHeartbeats > Self.heartbeatLimit {
            cutOff(entry.connection, because: nil)
        } else if entry.arrivingBytes > Limit.messageBytes {
            cutOff(
                entry.connection, because: "A peer is cut off for a message of more than \(Limit.messageBytes) bytes.")
        } else if arrivingBytes > Limit.arrivingBytes,
            let worst = entries.values.max(by: { $0.arrivingBytes < $1.arrivingBytes })
        {
            let reason =
                "A peer is cut off, since the messages that are arriving have more than \(Limit.arrivingBytes) bytes."
            cutOff(worst.connection, because: reason)
        }
    }

    // MARK: On the daemon's thread

    /// Hears that a whole message of a connection has been taken.
    mutating func didTakeMessage(from descriptor: Int32, cost: Int) {
        guard let entry = entries[descriptor], entry.connection.isOpen else { return }
        entry.frames.didTake(cost: cost, leavingAtMost: entry.roundBytes)
        recount(entry)
    }

    /// Hears that the socket is empty, and lets all connections go on.
    mutating func beginRound() {
        round += 1
        roundBytes = 0
        for descriptor in closed.before where entries[descriptor]?.watch == nil { entries[descriptor] = nil }
        closed = ([], closed.now)
        guard !paused.isEmpty else { return }
        for entry in exchange(&paused, with: []) where entry.watch != nil {
            guard entry.hasSpoken || !holdsNewPeers else {
                paused.append(entry)
                continue
            }
            entry.isPaused = false
            _ = apply(entry)
        }
    }

    /// A paused peer's heartbeats are not read, so it would soon take the connection for dead, and lose what is on
    /// its way. It is sent the answer unasked.
    mutating func answerHeartbeats() {
        let pong: Bytes = "\u{4}\u{5}\u{4}PONG"
        for entry in paused where entry.frames.sendsHeartbeats && entry.behindSince == nil && entry.connection.isOpen {
            let flags = Int32(MSG_DONTWAIT | MSG_NOSIGNAL)
            let count = pong.withUnsafeBytes { send(entry.connection.descriptor, $0.baseAddress, $0.count, flags) }
            if (1..<pong.count).contains(count) { cutOff(entry.connection, because: nil) }
        }
    }

    /// Closes our half of each connection, and lets no new one begin. Each peer then closes its own, after all that it
    /// has written. Closing both halves would drop what is on its way.
    mutating func askPeersToLeave() {
        holdsNewPeers = true
        for entry in entries.values where entry.hasSpoken && entry.connection.isOpen {
            shutdown(entry.connection.descriptor, Int32(SHUT_WR))
        }
    }

    /// Ends a connection. libzmq then finds it broken, and frees all that it holds for it.
    mutating func cutOff(_ connection: PeerConnection, because reason: String?) {
        guard connection.isOpen, let entry = entries[connection.descriptor], entry.connection === connection else {
            return
        }
        connection.noteClosed()
        arrivingBytes -= exchange(&entry.arrivingBytes, with: 0)
        breakConnection(connection.descriptor)
        if let reason { note(reason) }
    }

    mutating func note(_ incident: String) {
        if incidents.count < 1000 { incidents.append(incident) }
    }

    mutating func takeIncidents() -> [String] { exchange(&incidents, with: []) }

    private mutating func recount(_ entry: Entry) {
        arrivingBytes += entry.frames.arrivingBytes - exchange(&entry.arrivingBytes, with: entry.frames.arrivingBytes)
    }

    private mutating func forget(_ descriptor: Int32) {
        guard let entry = entries[descriptor] else { return }
        entry.connection.noteClosed()
        entry.watch = nil
        arrivingBytes -= exchange(&entry.arrivingBytes, with: 0)
        if entry.isPaused { paused.removeAll { $0 === entry } }
        if entry.isPeer { peerCount -= 1 }
        if entry.hasSpoken, !holdsNewPeers { closed.now.append(descriptor) } else { entries[descriptor] = nil }
    }

    private func apply(_ entry: Entry, operation: Int32 = Int32(BUSBAR_EPOLL_MODIFY)) -> Int32 {
        guard let (epoll, events, data) = entry.watch else { return 0 }
        let allowed = entry.isPaused ? events & ~UInt32(BUSBAR_EPOLL_IN) : events
        return busbar_epoll_control(epoll, operation, entry.connection.descriptor, allowed, data)
    }
}
