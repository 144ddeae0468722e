import BusbarJSON
import CBusbarZeroMQ

/// Tells what happens to a socket's connections. It must be read: left full, it would freeze libzmq's I/O thread.
package final class Monitor {
    package enum Event: UInt16, CaseIterable {
        case connected = 0x1
        /// libzmq will try again by itself.
        case retrying = 0x4
        case accepted = 0x20
        case disconnected = 0x200
        case handshakeBroke = 0x800
        case handshakeSucceeded = 0x1000
        case handshakeGarbled = 0x2000
        case handshakeRefused = 0x4000
    }

    /// What to poll.
    package let socket: Socket
    private let watched: Socket

    /// Make it before the watched socket binds or connects.
    package init(watching watched: Socket, for events: [Event] = Event.allCases) throws(ZeroMQError) {
        let address = "inproc://monitor-\(UInt64.random(in: 0...UInt64.max))"
        let mask = events.reduce(0) { $0 | Int32($1.rawValue) }
        self.watched = watched
        socket = try Socket(.pair, in: watched.context)
        try socket.set(.receiveHighWaterMark, 0)
        try watched.check("monitor a socket") { zmq_socket_monitor(watched.handle, address, mask) }
        try socket.connect(address)
    }

    deinit {
        zmq_socket_monitor(watched.handle, nil, 0)
    }

    package func next() -> Event? {
        while let frames = socket.receive() {
            guard frames[0].count >= 2 else { continue }
            if let event = Event(rawValue: frames[0].withUnsafeBytes { $0.loadUnaligned(as: UInt16.self) }) {
                return event
            }
        }
        return nil
    }
}
