import BusbarJSON
import BusbarProtocol
import BusbarSystem
import BusbarZeroMQ
import CBusbarPeerHooks
import Glibc
import Synchronization

/// Stands between one socket's connections and libzmq, which by itself can neither pause a peer, bound a message, turn
/// a connection away nor end one. `peer_hooks.h` says how it gets there, and ``PeerTable`` has the rules.
///
/// The socket has a context to itself, so whatever holds up its I/O thread, such as looking up a name, delays no other.
final class PeerGuard: Sendable {
    let number: Int32
    private let table = Mutex(PeerTable())
    private let doorbell: Doorbell
    private let descriptorLimit: Int
    /// Whether its peers may come in when others are turned away, as an operator must.
    private let isPrivileged: Bool
    /// Whether the table may have paused connections or incidents.
    private let hasNews = Atomic(false)

    /// A guard is kept until its context has ended, since libzmq's threads outlive their sockets.
    private static let all = Mutex<[PeerGuard]>([])
    private static let installation: Void = busbar_install_peer_hooks(hooks)
    /// Makes the threads' numbers unlike those that an application's own contexts would have.
    private static let firstNumber: Int32 = 7000
    /// The descriptors that peers leave for the store, the log and HTTP.
    private static let spareDescriptors = 48

    private init(number: Int32, doorbell: Doorbell, descriptorLimit: Int, isPrivileged: Bool) {
        self.isPrivileged = isPrivileged
        self.number = number
        self.doorbell = doorbell
        self.descriptorLimit = descriptorLimit
    }

    /// A new guard. The doorbell rings when it has paused or cut off a peer.
    static func make(ringing doorbell: Doorbell, descriptorLimit: Int, isPrivileged: Bool) -> PeerGuard {
        all.withLock { all in
            _ = installation
            let new = PeerGuard(
                number: (firstNumber...).first { number in !all.contains { $0.number == number } } ?? 0,
                doorbell: doorbell, descriptorLimit: descriptorLimit,
                isPrivileged: isPrivileged)
            all.append(new)
            return new
        }
    }

    /// Hears that its context has ended.
    @Sendable func retire() { Self.all.withLock { $0.removeAll { $0 === self } } }

    /// Whether the hooks work with this libzmq. Ask once the socket is bound.
    var isInPlace: Bool {
        let limit = Deadline(after: .seconds(5))
        while !table.withLock({ $0.isWatching }) {
            guard !limit.hasPassed else { return false }
            SystemClock.sleep(.microseconds(200))
        }
        return true
    }

    var peerCount: Int { table.withLock { $0.peerCount } }
    var hasGreetedPeer: Bool { table.withLock { $0.hasGreetedPeer } }
    var openConnections: [PeerConnection] { table.withLock { $0.openConnections } }
    var connectionsBehind: [(connection: PeerConnection, since: Int64)] { table.withLock { $0.connectionsBehind } }

    /// Whether the socket must be read although it may have no whole message, so that a new round begins.
    var needsRound: Bool { hasNews.load(ordering: .relaxed) }

    /// Returns the connection of a message that has just been taken from the socket. `cost` is the sum of
    /// `FrameCounter.cost` over its frames.
    @discardableResult
    func didTakeMessage(from descriptor: Int32, cost: Int) -> PeerConnection? {
        table.withLock { table in
            table.didTakeMessage(from: descriptor, cost: cost)
            return table.connection(of: descriptor)
        }
    }

    /// Hears that the socket is empty.
    func beginRound() {
        hasNews.store(false, ordering: .relaxed)
        table.withLock { $0.beginRound() }
    }

    func askPeersToLeave() { table.withLock { $0.askPeersToLeave() } }

    func answerHeartbeats() { table.withLock { $0.answerHeartbeats() } }

    func holdNewPeers(_ holds: Bool) {
        table.withLock { $0.holdsNewPeers = holds }
        hasNews.store(true, ordering: .relaxed)
        doorbell.ring()
    }

    /// With a reason, it is counted and logged.
    func cutOff(_ connection: PeerConnection, because reason: String?) {
        table.withLock { $0.cutOff(connection, because: reason) }
    }

    func takeIncidents() -> [String] { table.withLock { $0.takeIncidents() } }

    // MARK: On libzmq's thread

    private func accepted(_ descriptor: Int32) -> Int32 {
        let peers = Self.all.withLock { $0 }.reduce(0) { $0 + $1.peerCount }
        return table.withLock { table in
            var descriptor = descriptor
            // A message names its connection by its descriptor, so that of a closed one is not used again too soon.
            while descriptor >= 0, table.remembers(descriptor) {
                let old = descriptor
                descriptor = fcntl(old, F_DUPFD_CLOEXEC, old + 1)
                close(old)
            }
            let margin = isPrivileged ? Self.spareDescriptors / 3 : 0
            let hasDescriptors = (0..<max(descriptorLimit - Self.spareDescriptors + margin, 0)).contains(
                Int(descriptor))
            guard !hasDescriptors || peers >= Limit.connections + margin else { return descriptor }
            if descriptor >= 0 { close(descriptor) }
            table.note(
                hasDescriptors
                    ? "A peer is turned away, since there are \(Limit.connections) connections."
                    : "A peer is turned away, since the limit of \(descriptorLimit) descriptors is near.")
            return -1
        }
    }

    private func willReceive(on descriptor: Int32) -> Int32 {
        let objection = table.withLock { $0.willReceive(on: descriptor) }
        if objection != 0 {
            hasNews.store(true, ordering: .relaxed)
            doorbell.ring()
        }
        return objection
    }

    private static func of(_ pointer: UnsafeMutableRawPointer) -> PeerGuard {
        Unmanaged<PeerGuard>.fromOpaque(pointer).takeUnretainedValue()
    }

    private static var hooks: busbar_peer_hooks {
        busbar_peer_hooks(
            find: { number in
                PeerGuard.all.withLock { $0 }.first { $0.number == number }.map {
                    Unmanaged.passUnretained($0).toOpaque()
                }
            },
            accepted: { PeerGuard.of($0).accepted($1) }, will_receive: { PeerGuard.of($0).willReceive(on: $1) },
            received: { pointer, descriptor, start, count in
                Bytes.lend(UnsafeRawBufferPointer(start: start, count: count)) { bytes in
                    PeerGuard.of(pointer).table.withLock { $0.received(bytes, on: descriptor) }
                }
            },
            sent: { pointer, descriptor in
                PeerGuard.of(pointer).table.withLock { $0.connection(of: descriptor) }?.noteSent()
            },
            watch: { pointer, epoll, operation, descriptor, events, data in
                PeerGuard.of(pointer).table.withLock {
                    $0.watch(epoll: epoll, operation: operation, descriptor: descriptor, events: events, data: data)
                }
            })
    }
}
