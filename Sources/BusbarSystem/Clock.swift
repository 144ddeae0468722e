import BusbarJSON
import Glibc

package enum SystemClock {
    /// Names a file with a number of microseconds to add to the time of day. By that a soak steps its daemons' clock,
    /// and not the machine's.
    package static let offsetVariable = "BUSBAR_SOAK_CLOCK"

    /// The mapping is only ever read here.
    private nonisolated(unsafe) static let offset = environmentVariable(offsetVariable).flatMap {
        try? MappedFile($0, size: 8)
    }

    package static var time: Timestamp {
        Timestamp(microseconds: microseconds(of: CLOCK_REALTIME) &+ (offset?.bytes.load(as: Int64.self) ?? 0))
    }

    /// Microseconds on a clock that never steps, and goes on while the machine is suspended.
    package static var uptime: Int64 { microseconds(of: CLOCK_BOOTTIME) }

    /// Names the boot in which `uptime` counts, or is empty if that is not known.
    package static var boot: Bytes {
        (try? File(reading: "/proc/sys/kernel/random/boot_id").readAll(limit: 64)) ?? Bytes()
    }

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

    private init(uptime: Int64) {
        self.uptime = uptime
    }

    package func moved(by duration: Duration) -> Deadline {
        Deadline(uptime: Int64(clamping: Int128(uptime) + Int128(duration.microseconds)))
    }

    package var remaining: Duration { .microseconds(max(uptime - SystemClock.uptime, 0)) }
    package var hasPassed: Bool { SystemClock.uptime >= uptime }

    package static func < (left: Deadline, right: Deadline) -> Bool { left.uptime < right.uptime }
}
