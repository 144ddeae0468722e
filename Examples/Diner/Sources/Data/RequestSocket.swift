import CZeroMQ

/// The little of libzmq that the catalogue and its client need: one text out, one text back. It blocks.
final class RequestSocket {
    /// libzmq's contexts are made to be shared between threads.
    private nonisolated(unsafe) static let context = zmq_ctx_new()
    private let handle: UnsafeMutableRawPointer?

    init(serving endpoint: String) throws {
        handle = zmq_socket(Self.context, ZMQ_REP)
        try check(zmq_bind(handle, endpoint), endpoint)
    }

    init(asking endpoint: String, timeoutMilliseconds: Int32) throws {
        handle = zmq_socket(Self.context, ZMQ_REQ)
        for (option, value) in [
            (ZMQ_LINGER, 0), (ZMQ_SNDTIMEO, timeoutMilliseconds), (ZMQ_RCVTIMEO, timeoutMilliseconds),
        ] {
            zmq_setsockopt(handle, option, [value], MemoryLayout<Int32>.size)
        }
        try check(zmq_connect(handle, endpoint), endpoint)
    }

    deinit {
        zmq_close(handle)
    }

    func send(_ text: String) throws {
        try check(zmq_send(handle, text, text.utf8.count, 0), "sending")
    }

    /// The last frame of the next message.
    func receive() throws -> String {
        var message = zmq_msg_t()
        return try withUnsafeMutablePointer(to: &message) { message in
            zmq_msg_init(message)
            defer { zmq_msg_close(message) }
            repeat { try check(zmq_msg_recv(message, handle, 0), "receiving") } while zmq_msg_more(message) != 0
            return String(
                decoding: UnsafeRawBufferPointer(start: zmq_msg_data(message), count: zmq_msg_size(message)),
                as: UTF8.self)
        }
    }

    private func check(_ status: Int32, _ subject: String) throws {
        guard status < 0 else { return }
        throw DataError(
            description: "The catalogue's socket failed (\(subject)): \(String(cString: zmq_strerror(zmq_errno()))).")
    }
}
