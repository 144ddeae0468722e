import CBusbarZeroMQ
import Glibc

/// A libzmq call failed.
package struct ZeroMQError: Error, CustomStringConvertible {
    package let code: Int32
    package let description: String

    /// `action` completes "Cannot …".
    init(_ action: String, code: Int32 = zmq_errno()) {
        self.code = code
        description = "Cannot \(action): \(String(cString: zmq_strerror(code)))."
    }
}

/// Makes a libzmq call, again if a signal interrupts it. Returns 0, or the error's code.
@inline(__always)
func attempt(_ call: () -> Int32) -> Int32 {
    while call() == -1 {
        if case let code = zmq_errno(), code != EINTR { return code }
    }
    return 0
}

/// libzmq's I/O thread and its sockets. A context is safe to share between threads, which its pointer cannot say.
package final class Context: @unchecked Sendable {
    let handle: UnsafeMutableRawPointer
    private let whenEnded: @Sendable () -> Void

    /// `threadNumber` goes in front of the names of its threads. `whenEnded` is called once those are gone.
    package init(threadNumber: Int32? = nil, whenEnded: @escaping @Sendable () -> Void = {}) throws(ZeroMQError) {
        self.whenEnded = whenEnded
        guard let handle = zmq_ctx_new() else { throw ZeroMQError("start ZeroMQ") }
        zmq_ctx_set(handle, ZMQ_MAX_SOCKETS, 16_384)
        if let threadNumber { zmq_ctx_set(handle, ZMQ_THREAD_NAME_PREFIX, threadNumber) }
        self.handle = handle
    }

    /// Sockets keep their context alive, so this waits only for what they were told to linger for.
    deinit {
        _ = attempt { zmq_ctx_term(handle) }
        whenEnded()
    }
}
