import BusbarJSON
import BusbarSystem
import BusbarZeroMQ

/// One connection to one endpoint. Any trouble ends it: a socket that was refused never tries again, and one that
/// reconnects by itself does not say which requests were lost.
final class Connection {
    let endpoint: String
    private let socket: Socket
    private let monitor: Monitor
    private var poller = Poller()
    private(set) var isEstablished = false
    private var lastHeard = SystemClock.uptime
    private var hasProbed = false
    /// Why the connection is of no more use.
    private(set) var trouble: String?

    /// Silence while requests are out prompts a ping after the first of these, and ends the connection after the second.
    private static let probeAfter: Int64 = 1_000_000
    private static let giveUpAfter: Int64 = 5_000_000
    private static let probeTag: Bytes = "ping"

    init(
        to endpoint: String, curve: (server: CurveKey, secret: CurveKey)?, prefersIPv6: Bool, context: Context,
        doorbell: Doorbell
    )
        throws(ZeroMQError)
    {
        self.endpoint = endpoint
        socket = try Socket(dealerFor: endpoint, curve: curve, in: context)
        monitor = try Monitor(watching: socket)
        try socket.connect(endpoint, prefersIPv6: prefersIPv6)
        poller.add(socket)
        poller.add(monitor.socket)
        poller.add(descriptor: doorbell.descriptor)
    }

    /// The tag travels as the envelope, so even a reply to an unreadable request finds its way back.
    func send(_ body: Bytes, tag: Bytes) {
        socket.send(frames: [tag, body])
    }

    /// Starts the clock on the daemon's silence.
    func expectReplies() {
        lastHeard = SystemClock.uptime
        hasProbed = false
    }

    /// Waits for replies or the doorbell, and passes on the replies.
    func wait(_ timeout: Duration?, isExpecting: Bool, receive: (_ tag: Bytes, _ reply: Bytes) -> Void) {
        poller.wait(timeout)
        while let event = monitor.next() { note(event) }
        while let frames = socket.receive() {
            expectReplies()
            if frames.count == 2, frames[0] != Self.probeTag { receive(frames[0], frames[1]) }
        }
        guard isExpecting else { return }
        let silence = SystemClock.uptime - lastHeard
        if silence > Self.giveUpAfter, hasProbed {
            trouble = trouble ?? (isEstablished ? "it is connected but silent" : "it cannot be reached")
        } else if silence > Self.probeAfter, !hasProbed {
            lastHeard = SystemClock.uptime - Self.probeAfter
            hasProbed = true
            send(#"{"command":"bus.ping"}"#, tag: Self.probeTag)
        }
    }

    private func note(_ event: Monitor.Event) {
        switch event {
        case .handshakeSucceeded: isEstablished = true
        case .handshakeRefused: trouble = "it refused this client; check that its [clients] list this key or user"
        case .handshakeBroke, .handshakeGarbled:
            trouble = trouble ?? "the handshake failed; check the server's key, and that both ends use CURVE or neither"
        case .disconnected: trouble = trouble ?? "it closed the connection"
        case .retrying:
            let isForbidden = endpoint.hasPrefix("ipc://") && Path.isForbidden(String(endpoint.dropFirst(6)))
            trouble =
                trouble
                ?? (isForbidden ? "permission is denied; join the socket's group" : "nothing is listening there")
        case .connected, .accepted: break
        }
    }
}
