import BusbarSystem
import BusbarZeroMQ

/// Keeps a subscription connected, in the two cases where libzmq would not: it gives a connection up for good after a
/// frame that is too large or a refused handshake, and it looks a name up in one address family only.
final class PublisherLink {
    let monitor: Monitor
    private let socket: Socket
    private let endpoint: String
    private let log: Log
    /// When to connect anew, if libzmq has not by then.
    private var reconnection: Deadline?
    private var prefersIPv6 = false
    /// The attempts that have failed in the present family.
    private var failures = 0
    /// Whether the publisher has been reached, past its handshake, and has not left.
    private(set) var isConnected = false
    private var isAwaitingHandshake = false
    /// Whether the last connection that ended had got past its handshake.
    private var hadConnected = false
    /// When to warn that it has not been reached, unless that has been said.
    private var warning: Deadline? = Deadline(after: patience)

    private static let patience = Duration.seconds(5)

    init(socket: Socket, endpoint: String, log: Log) throws(ZeroMQError) {
        self.socket = socket
        self.endpoint = endpoint
        self.log = log
        monitor = try Monitor(watching: socket, for: [.disconnected, .retrying, .connected, .handshakeSucceeded])
        try socket.connect(endpoint)
    }

    /// A publisher from before ZeroMQ 4 has no handshake, so only its messages show that it is there.
    func noteMessage() {
        if isAwaitingHandshake { noteReached() }
    }

    private func noteReached() {
        if warning == nil { log.write(.info, "Reached the publisher at \(endpoint).") }
        isAwaitingHandshake = false
        isConnected = true
        warning = Deadline(after: Self.patience)
    }

    /// Connecting anew drops what the socket holds, so it waits until `emptySocket` succeeds. Returns whether libzmq
    /// had given up a publisher past its handshake, as it does for a frame that is too large.
    func watch(emptySocket: () -> Bool) -> Bool {
        while let event = monitor.next() {
            reconnection = event == .disconnected ? Deadline(after: .milliseconds(200)) : nil
            failures = event == .retrying ? failures + 1 : 0
            isAwaitingHandshake = event == .connected
            if event == .handshakeSucceeded { noteReached() }
            if event == .disconnected { hadConnected = isConnected }
            if event == .disconnected, exchange(&isConnected, with: false) { warning = Deadline(after: Self.patience) }
        }
        if !isConnected, warning?.hasPassed == true {
            warning = nil
            log.write(
                .warning, "The publisher at \(endpoint) has not been reached for \(Int(Self.patience.seconds)) s.")
        }
        let wasGivenUp = reconnection?.hasPassed == true
        let triesOtherFamily = failures >= 3 && Socket.hasHostName(endpoint)
        guard wasGivenUp || triesOtherFamily, emptySocket() else { return false }
        if wasGivenUp {
            log.write(
                .warning, "The publisher at \(endpoint) refused us, or sent a frame past the limit. Connecting again.")
        } else {
            prefersIPv6.toggle()
        }
        reconnection = nil
        failures = 0
        socket.disconnect(endpoint)
        do { try socket.connect(endpoint, prefersIPv6: prefersIPv6) } catch { log.write(.error, error.description) }
        return wasGivenUp && hadConnected
    }
}
