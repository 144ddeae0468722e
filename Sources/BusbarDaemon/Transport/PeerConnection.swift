import BusbarSystem
import Synchronization

/// One connection of a guarded socket. Unlike a routing id or a descriptor, it is never used again.
final class PeerConnection: Sendable {
    let serial: Int
    let descriptor: Int32
    private let closed = Atomic(false)
    /// The uptime at which the peer last took bytes from us.
    private let lastTaken: Atomic<Int64>

    private static let serials = Atomic(0)

    init(descriptor: Int32) {
        serial = Self.serials.add(1, ordering: .relaxed).newValue
        self.descriptor = descriptor
        lastTaken = Atomic(SystemClock.uptime)
    }

    var isOpen: Bool { !closed.load(ordering: .acquiring) }

    /// How long ago the peer last took bytes from us.
    var timeSinceReading: Duration { .microseconds(SystemClock.uptime - lastTaken.load(ordering: .relaxed)) }

    func noteSent() { lastTaken.store(SystemClock.uptime, ordering: .relaxed) }

    func noteClosed() { closed.store(true, ordering: .releasing) }
}
