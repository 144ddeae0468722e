import BusbarJSON
import BusbarProtocol

/// A world in which time passes only when told to, and chance comes from a seed.
package final class VirtualEnvironment: Environment {
    package private(set) var time = Timestamp(milliseconds: 1_767_225_600_000)
    package private(set) var uptime: Int64 = 0
    package var entropy: any RandomNumberGenerator
    package var crashNotes: (any CrashNotes)?
    package let hasSubscribers = true
    package var onChange: (Bytes) -> Void = { _ in }
    package var onLog: (LogLevel, String) -> Void = { _, _ in }

    package init(seed: UInt64 = 0) {
        entropy = SeededRandom(seed: seed)
    }

    package func advance(by duration: Duration) {
        time = time + duration
        uptime += duration.microseconds
    }

    package func publish(topic: Bytes, change: Bytes) { onChange(change.detached()) }

    package func log(_ level: LogLevel, _ message: String) { onLog(level, message) }

    package func reload() -> JSON { ["needs_restart": []] }
}

/// A caller inside the process.
package final class DirectCaller: Caller {
    package let credential: Credential
    private let onReply: (RawJSON) -> Void

    package init(as credential: Credential = .anonymous, onReply: @escaping (RawJSON) -> Void) {
        self.credential = credential
        self.onReply = onReply
    }

    package func receive(_ reply: Bytes) -> Bool {
        onReply(RawJSON(trusted: reply.detached()))
        return true
    }
}
