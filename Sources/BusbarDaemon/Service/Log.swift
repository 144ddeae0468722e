import BusbarEngine
import BusbarJSON
import BusbarSystem
import Glibc
import Synchronization

/// Writes one line for each message to standard error. That is done at once, so that none is lost in a crash, unless it
/// would block: a log that nobody reads must not stop the daemon.
final class Log: Sendable {
    private struct State {
        var level = LogLevel.info
        var second: Int64 = 0
        var written = 0
        var suppressed = 0
    }

    private let state = Mutex(State())
    private let overflow: BackgroundWriter

    /// So that a flood of bad input fills no disk.
    private static let linesPerSecond = 50

    init() throws(SystemError) {
        overflow = try BackgroundWriter(name: "log", limit: 1 << 20) { try? File.standardError.write($0) }
    }

    func setLevel(_ level: LogLevel) {
        state.withLock { $0.level = level }
    }

    /// `always` exempts a message from the rate limit.
    func write(_ level: LogLevel, _ message: String, always: Bool = false) {
        reportSuppressed()
        let isWanted = state.withLock { state in
            guard level.priority <= state.level.priority else { return false }
            state.written += 1
            // Errors have room of their own, so that warnings cannot crowd them out.
            let isAllowed = always || state.written <= Self.linesPerSecond * (level == .error ? 2 : 1)
            if !isAllowed {
                state.suppressed += 1
                state.written -= 1
            }
            return isAllowed
        }
        if isWanted { emit(level, message) }
    }

    /// Says how many messages were left out, once their second is over.
    func reportSuppressed() {
        let second = SystemClock.uptime / 1_000_000
        let suppressed = state.withLock { state in
            guard state.second != second else { return 0 }
            defer { state = State(level: state.level, second: second) }
            return state.suppressed
        }
        if suppressed > 0 { emit(.warning, "\(suppressed) more messages came too fast to be logged.") }
    }

    private func emit(_ level: LogLevel, _ message: String) {
        let prefix = level.journalPrefix ?? "\(Timestamp(milliseconds: SystemClock.time.milliseconds)) "
        let line = "\(prefix)\(level.rawValue): \(String(message.unicodeScalars.prefix(4000)).printable)\n"
        state.withLock { state in
            // A pipe that is ready has room for one page.
            if overflow.isIdle, line.utf8.count <= 4096, waitUntilReady(STDERR_FILENO, for: POLLOUT, timeout: .zero) {
                try? File.standardError.write(line)
            } else if !overflow.post(line) {
                state.suppressed += 1
            }
        }
    }

    func flush() { overflow.flush() }
}

extension LogLevel {
    /// Set if standard error is systemd's journal, which adds the time itself and takes a line's priority from this.
    var journalPrefix: String? { Self.isJournal ? "<\(priority)>" : nil }

    private static let isJournal = {
        var status = stat()
        return fstat(STDERR_FILENO, &status) == 0
            && environmentVariable("JOURNAL_STREAM") == "\(status.st_dev):\(status.st_ino)"
    }()

    /// As syslog numbers them.
    fileprivate var priority: Int {
        switch self {
        case .error: 3
        case .warning: 4
        case .info: 6
        case .debug: 7
        }
    }
}
