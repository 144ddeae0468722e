import BusbarJSON
import CBusbarZeroMQ
import Glibc

/// A ZeroMQ socket. It belongs to one thread, and no call blocks: wait with a ``Poller``.
package final class Socket {
    package enum Kind: Int32 {
        case pair = 0
        case subscriber = 2
        case dealer = 5
        case router = 6
        case pull = 7
        case push = 8
        case publisher = 9
    }

    /// The options that we use.
    package enum Option: Int32 {
        case routingID = 5
        case subscribe = 6
        case unsubscribe = 7
        case linger = 17
        case reconnectInterval = 18
        case backlog = 19
        case maxMessageSize = 22
        case sendHighWaterMark = 23
        case receiveHighWaterMark = 24
        case routerMandatory = 33
        case tcpKeepAlive = 34
        case tcpKeepAliveCount = 35
        case tcpKeepAliveIdle = 36
        case tcpKeepAliveInterval = 37
        case ipv6 = 42
        case curveServer = 47
        case curvePublicKey = 48
        case curveSecretKey = 49
        case curveServerKey = 50
        case zapDomain = 55
        case routerHandover = 56
        /// Only for a soak's misbehaving peer. With heartbeats, libzmq 4.3.4 aborts a process whose input is stopped at
        /// a high-water mark when the other end closes.
        case heartbeatInterval = 75
        case xpubVerboser = 78
        case useDescriptor = 89
        case zapEnforceDomain = 93
    }

    package enum SendResult {
        case sent
        case wouldBlock
        /// The peer has left.
        case unreachable
    }

    let handle: UnsafeMutableRawPointer
    let context: Context
    /// The frame last received. It has a fixed address, as libzmq requires.
    private let incoming = UnsafeMutablePointer<zmq_msg_t>.allocate(capacity: 1)

    package init(_ kind: Kind, in context: Context) throws(ZeroMQError) {
        guard let handle = zmq_socket(context.handle, kind.rawValue) else {
            incoming.deallocate()
            throw ZeroMQError("make a socket")
        }
        self.handle = handle
        self.context = context
        zmq_msg_init(incoming)
        let keepAlive: [(Option, Int)] = [
            (.tcpKeepAlive, 1), (.tcpKeepAliveIdle, 30), (.tcpKeepAliveInterval, 10), (.tcpKeepAliveCount, 3),
        ]
        for (option, value) in keepAlive + [(.linger, 0)] { try set(option, value) }
    }

    deinit {
        zmq_msg_close(incoming)
        incoming.deallocate()
        zmq_close(handle)
    }

    /// Whether a tcp endpoint's host is a name, which may have an address of either family.
    package static func hasHostName(_ endpoint: String) -> Bool {
        endpoint.hasPrefix("tcp://") && !endpoint.hasPrefix("tcp://[")
            && endpoint.dropFirst(6).contains(where: \.isLetter)
    }

    // MARK: Setting up

    package func set(_ option: Option, _ value: Int) throws(ZeroMQError) {
        let bytes =
            option == .maxMessageSize
            ? withUnsafeBytes(of: Int64(value)) { Bytes(copying: $0) }
            : withUnsafeBytes(of: Int32(value)) { Bytes(copying: $0) }
        try set(option, bytes: bytes)
    }

    package func set(_ option: Option, bytes: Bytes) throws(ZeroMQError) {
        try check("set \(option)") {
            bytes.withUnsafeBytes { zmq_setsockopt(handle, option.rawValue, $0.baseAddress, $0.count) }
        }
    }

    /// Binds, and returns the endpoint with any wildcard filled in.
    @discardableResult
    package func bind(_ endpoint: String) throws(ZeroMQError) -> String {
        try set(.ipv6, endpoint.hasPrefix("tcp://[") ? 1 : 0)
        try check("listen on \(endpoint)") { zmq_bind(handle, endpoint) }
        var name = [UInt8](repeating: 0, count: 512)
        var size = name.count
        zmq_getsockopt(handle, ZMQ_LAST_ENDPOINT, &name, &size)
        return String(decoding: name.prefix { $0 != 0 }, as: UTF8.self)
    }

    /// libzmq looks a name up in one family only. With `prefersIPv6` it takes an IPv6 address if there is one.
    package func connect(_ endpoint: String, prefersIPv6: Bool = false) throws(ZeroMQError) {
        try set(.ipv6, prefersIPv6 || endpoint.hasPrefix("tcp://[") ? 1 : 0)
        try check("connect to \(endpoint)") { zmq_connect(handle, endpoint) }
    }

    package func disconnect(_ endpoint: String) {
        zmq_disconnect(handle, endpoint)
    }

    func check(_ action: @autoclosure () -> String, _ call: () -> Int32) throws(ZeroMQError) {
        if case let code = attempt(call), code != 0 { throw ZeroMQError(action(), code: code) }
    }

    // MARK: Receiving

    /// Takes the next frame, if there is one. The frames of a message arrive together.
    package func receiveFrame() -> Bool {
        attempt { zmq_msg_recv(incoming, handle, ZMQ_DONTWAIT) } == 0
    }

    /// Whether another frame of the same message follows.
    package var hasMore: Bool { zmq_msg_more(incoming) != 0 }

    package var frameSize: Int { zmq_msg_size(incoming) }

    /// A copy of the frame.
    package var frame: Bytes { lendFrame { $0.detached() } }

    /// Lends the frame for the length of the call.
    package func lendFrame<Result>(to body: (Bytes) -> Result) -> Result {
        Bytes.lend(UnsafeRawBufferPointer(start: zmq_msg_data(incoming), count: zmq_msg_size(incoming)), to: body)
    }

    /// Lends what the ZAP handler said of the frame's sender. Ask of a message's last frame: the first has none.
    package func lendUserID<Result>(to body: (Bytes) -> Result) -> Result {
        let text = zmq_msg_gets(incoming, "User-Id")
        return Bytes.lend(UnsafeRawBufferPointer(start: text, count: text.map { strlen($0) } ?? 0), to: body)
    }

    /// The descriptor of the connection that the frame came on. Ask of a message's last frame.
    package var sourceDescriptor: Int32 { zmq_msg_get(incoming, ZMQ_SRCFD) }

    /// The next whole message, if there is one.
    package func receive() -> [Bytes]? {
        guard receiveFrame() else { return nil }
        var frames = [frame]
        while hasMore, receiveFrame() { frames.append(frame) }
        return frames
    }

    // MARK: Sending

    @discardableResult
    package func send(_ frame: Bytes, more: Bool = false) -> SendResult {
        result(
            of: attempt {
                frame.withUnsafeBytes {
                    zmq_send(handle, $0.baseAddress, $0.count, ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0))
                }
            })
    }

    /// Sends a message. Once its first frame is taken, the rest always are.
    @discardableResult
    package func send(frames: [Bytes]) -> SendResult {
        for (index, frame) in frames.enumerated() {
            if case let result = send(frame, more: index < frames.count - 1), result != .sent { return result }
        }
        return .sent
    }

    /// Sends a message's last frame, which counts on the meter until libzmq has let go of it.
    package func send(_ frame: Bytes, counting extra: Int = 0, on meter: Meter) {
        var message = zmq_msg_t()
        meter.fill(&message, with: frame, weight: frame.count + extra)
        if attempt({ zmq_msg_send(&message, handle, ZMQ_DONTWAIT) }) != 0 { zmq_msg_close(&message) }
    }

    private func result(of code: Int32) -> SendResult {
        code == 0 ? .sent : code == EAGAIN ? .wouldBlock : .unreachable
    }
}
