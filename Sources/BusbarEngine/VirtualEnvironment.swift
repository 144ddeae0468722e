import BusbarJSON
import BusbarProtocol
import BusbarStore

/// A world in which time passes only when told to, and chance comes from a seed.
package final class VirtualEnvironment: Environment {
    package private(set) var time = Timestamp(milliseconds: 1_767_225_600_000)
    package private(set) var uptime: Int64 = 0
    package private(set) var boot: Bytes = "first"
    package let secretDigest = SecretDigest(key: Bytes([UInt8](repeating: 1, count: SecretDigest.keyBytes)))
    package var entropy: any RandomNumberGenerator
    package var crashNotes: (any CrashNotes)?
    package let hasSubscribers = true
    package var isLeadCertain = true
    package let areRepliesCrowded = false
    package let subscriptionStats: JSON = [:]
    package var onChange: (Bytes) -> Void = { _ in }
    package var onLog: (LogLevel, String) -> Void = { _, _ in }
    /// The latest line of each link, by its name.
    package private(set) var lines: [Bytes: VirtualLine] = [:]
    /// If it is set, every link gets this one instead.
    package var substituteLine: (any LinkLine)?

    package init(seed: UInt64 = 0) {
        entropy = SeededRandom(seed: seed)
    }

    package func advance(by duration: Duration) {
        time = time + duration
        uptime += duration.microseconds
    }

    /// Sets the time of day forward or back, with no time passing.
    package func stepClock(by duration: Duration) {
        time = time + duration
    }

    /// Begins a new boot, in which the uptime says nothing of earlier ones.
    package func reboot() {
        boot = boot + "+"
    }

    package func publish(topic: Bytes, change: Bytes) { onChange(change.detached()) }

    package func makeLine(for link: Settings.Link) -> any LinkLine {
        if let substituteLine { return substituteLine }
        let line = VirtualLine(after: lines[link.name])
        lines[link.name] = line
        return line
    }

    package func log(_ level: LogLevel, _ message: String) { onLog(level, message) }

    package func reload() -> JSON { ["needs_restart": []] }
}

/// A caller inside the process.
package final class DirectCaller: Caller {
    package let credential: Credential
    package let connection: Int
    package var hearsReplies = true
    package var keepsOnlyLatest = false
    private let onReply: (RawJSON) -> Void

    package init(as credential: Credential = .anonymous, connection: Int = 0, onReply: @escaping (RawJSON) -> Void) {
        self.connection = connection
        self.credential = credential
        self.onReply = onReply
    }

    package func receive(_ reply: Bytes) -> Bool {
        onReply(RawJSON(trusted: reply.detached()))
        return true
    }
}
