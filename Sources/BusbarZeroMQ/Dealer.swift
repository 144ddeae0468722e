import BusbarJSON
import Glibc

/// One connection to a daemon's commands socket. Any trouble ends it: a socket that was refused never tries again, and
/// one that reconnected by itself would not say which requests were lost, or to whom it sent the rest.
package final class Dealer {
    package private(set) var isEstablished = false
    /// Why the connection is of no more use.
    package private(set) var trouble: String?
    private let endpoint: String
    private let socket: Socket
    private let monitor: Monitor
    private var poller = Poller()

    /// A socket of the wrong kind may break the handshake or just hang up, as a race in libzmq has it.
    private static let failedHandshake =
        "the handshake failed; check that this is a commands endpoint, the server's key, "
        + "and that both ends use CURVE or neither"

    /// `wait` ends too when there is something to read at `descriptor`.
    package init(
        to endpoint: String, curve: (server: CurveKey, secret: CurveKey)?, prefersIPv6: Bool, context: Context,
        wakingFor descriptor: Int32, frameLimit: Int? = nil
    ) throws(ZeroMQError) {
        self.endpoint = endpoint
        socket = try Socket(dealerFor: endpoint, curve: curve, in: context)
        // The owner hears of the trouble and closes the socket long before this has passed.
        try socket.set(.reconnectInterval, 3_600_000)
        if let frameLimit { try socket.set(.maxMessageSize, frameLimit) }
        monitor = try Monitor(watching: socket)
        try socket.connect(endpoint, prefersIPv6: prefersIPv6)
        poller.add(socket)
        poller.add(monitor.socket)
        poller.add(descriptor: descriptor)
    }

    /// The tag travels as the envelope, so even a reply to an unreadable request finds its way back.
    package func send(_ body: Bytes, tag: Bytes) {
        socket.send(frames: [tag, body])
    }

    package func wait(_ timeout: Duration?) {
        poller.wait(timeout)
        while let event = monitor.next() { note(event) }
    }

    package func receive() -> (tag: Bytes, reply: Bytes)? {
        while let frames = socket.receive() {
            if frames.count == 2 { return (frames[0], frames[1]) }
        }
        return nil
    }

    private func note(_ event: Monitor.Event) {
        switch event {
        case .handshakeSucceeded: isEstablished = true
        case .handshakeRefused: trouble = "it refused this client; check that its [clients] list this key or user"
        case .handshakeBroke, .handshakeGarbled:
            trouble = trouble ?? Self.failedHandshake
        case .disconnected: trouble = trouble ?? (isEstablished ? "it closed the connection" : Self.failedHandshake)
        case .retrying:
            let isForbidden =
                endpoint.hasPrefix("ipc://") && access(String(endpoint.dropFirst(6)), W_OK) != 0 && errno == EACCES
            trouble =
                trouble
                ?? (isForbidden ? "permission is denied; join the socket's group" : "nothing is listening there")
        case .connected, .accepted: break
        }
    }
}
