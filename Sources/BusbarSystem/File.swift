import BusbarJSON
import CBusbarLinux
import Glibc

/// An open file, which closes with the object.
package final class File: Sendable {
    package let descriptor: Int32
    package let path: String

    package static let standardInput = File(descriptor: 0, path: "standard input")
    package static let standardOutput = File(descriptor: 1, path: "standard output")
    package static let standardError = File(descriptor: 2, path: "standard error")

    private init(descriptor: Int32, path: String) {
        self.descriptor = descriptor
        self.path = path
    }

    package convenience init(_ path: String, flags: Int32, mode: mode_t = 0o640) throws(SystemError) {
        self.init(descriptor: try system("open \(path)") { open(path, flags | O_CLOEXEC, mode) }, path: path)
    }

    package convenience init(reading path: String) throws(SystemError) {
        try self.init(path, flags: O_RDONLY)
    }

    package convenience init(writing path: String) throws(SystemError) {
        try self.init(path, flags: O_WRONLY | O_CREAT | O_TRUNC)
    }

    /// Opens a file to stand for a resource, and locks it until it closes. Returns `nil` if another has the lock.
    package static func lock(_ path: String) throws(SystemError) -> File? {
        try File(path, flags: O_RDONLY | O_CREAT | O_NOFOLLOW).locked()
    }

    /// Locks the file until it closes. Returns `nil` if another has the lock.
    package func locked() throws(SystemError) -> File? {
        do {
            try system("lock \(path)") { flock(descriptor, LOCK_EX | LOCK_NB) }
            return self
        } catch  where error.code == EWOULDBLOCK {
            return nil
        }
    }

    deinit {
        close(descriptor)
    }

    package var isTerminal: Bool { isatty(descriptor) == 1 }

    /// Whether it is a pipe or socket whose reader has gone. It waits that long for it.
    package func hasLostReader(within timeout: Duration?) -> Bool {
        waitUntilReady(descriptor, for: 0, timeout: timeout)
    }

    package var isSocket: Bool { kind == S_IFSOCK }

    /// Whether some of what was written to a pipe or socket has yet to be read.
    package var hasUnreadBytes: Bool { (kind == S_IFIFO || isSocket) && busbar_unread_bytes(descriptor, isSocket) > 0 }

    private var kind: mode_t? {
        var status = stat()
        return fstat(descriptor, &status) == 0 ? status.st_mode & S_IFMT : nil
    }

    /// The size, if it is a regular file.
    package var size: Int64? {
        var status = stat()
        return fstat(descriptor, &status) == 0 && status.st_mode & S_IFMT == S_IFREG ? Int64(status.st_size) : nil
    }

    /// The next bytes, as many as are at hand. None means the end.
    package func read(upTo limit: Int = 1 << 16) throws(SystemError) -> Bytes {
        var bytes = [UInt8](repeating: 0, count: limit)
        let count = try transfer("read \(path)", when: POLLIN) { Glibc.read(descriptor, &bytes, limit) }
        return bytes.withUnsafeBytes { Bytes(copying: UnsafeRawBufferPointer(rebasing: $0[..<count])) }
    }

    /// All that is left. Throws if that is more than `limit` bytes.
    package func readAll(limit: Int) throws(SystemError) -> Bytes {
        try Buffer.build { contents throws(SystemError) in
            while case let chunk = try read(), !chunk.isEmpty {
                contents.append(chunk)
                guard contents.count <= limit else {
                    throw SystemError("read more than \(limit) bytes of \(path)", code: EFBIG)
                }
            }
        }
    }

    package func write(_ bytes: Bytes) throws(SystemError) {
        var rest = bytes
        while !rest.isEmpty {
            let count = try transfer("write to \(path)", when: POLLOUT) {
                rest.withUnsafeBytes { Glibc.write(descriptor, $0.baseAddress, $0.count) }
            }
            rest = rest.slice(from: count)
        }
    }

    /// Like `write`, but never waits long without asking whether to stop. Returns whether all was written.
    package func write(_ bytes: Bytes, until isOver: () -> Bool) throws(SystemError) -> Bool {
        // A pipe that is ready takes this much without blocking.
        for start in stride(from: 0, to: bytes.count, by: Int(PIPE_BUF)) {
            while !waitUntilReady(descriptor, for: POLLOUT, timeout: .milliseconds(50)) {
                if isOver() { return false }
            }
            try write(bytes.slice(start..<min(start + Int(PIPE_BUF), bytes.count)))
        }
        return true
    }

    /// Makes the call, and waits where another process has made the descriptor non-blocking.
    private func transfer(_ action: @autoclosure () -> String, when events: Int32, _ call: () -> Int)
        throws(SystemError) -> Int
    {
        while true {
            do { return try system(action(), call) } catch  where error.code == EAGAIN {
                _ = waitUntilReady(descriptor, for: events, timeout: nil)
            }
        }
    }

    @_disfavoredOverload
    package func write(_ text: String) throws(SystemError) {
        try write(Bytes(text))
    }

    package func sync() throws(SystemError) {
        try system("sync \(path)") { fsync(descriptor) }
    }
}
