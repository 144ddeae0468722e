import BusbarJSON
import Glibc

package enum SystemClock {
    package static var time: Timestamp { Timestamp(microseconds: microseconds(of: CLOCK_REALTIME)) }

    /// Microseconds on a clock that never steps.
    package static var uptime: Int64 { microseconds(of: CLOCK_MONOTONIC) }

    /// Blocks the thread.
    package static func sleep(_ duration: Duration) {
        let (seconds, microseconds) = max(duration.microseconds, 0).quotientAndRemainder(dividingBy: 1_000_000)
        var rest = timespec(tv_sec: Int(seconds), tv_nsec: Int(microseconds) * 1000)
        var wanted = rest
        while nanosleep(&wanted, &rest) != 0, errno == EINTR { wanted = rest }
    }

    private static func microseconds(of clock: clockid_t) -> Int64 {
        var now = timespec()
        clock_gettime(clock, &now)
        return Int64(now.tv_sec) * 1_000_000 + Int64(now.tv_nsec) / 1000
    }
}

/// A moment on the uptime clock.
package struct Deadline: Comparable, Sendable {
    private let uptime: Int64

    package init(after duration: Duration) {
        uptime = Int64(clamping: Int128(SystemClock.uptime) + Int128(duration.microseconds))
    }

    package var remaining: Duration { .microseconds(max(uptime - SystemClock.uptime, 0)) }
    package var hasPassed: Bool { SystemClock.uptime >= uptime }

    package static func < (left: Deadline, right: Deadline) -> Bool { left.uptime < right.uptime }
}
