import BusbarJSON
import BusbarProtocol

/// When a request's sender gives up. `expires` follows the clock, and `expires_ms` is measured.
struct Expiry {
    private let time: Timestamp
    private let uptime: Int64

    /// Fails if it is given neither.
    @inline(__always)
    init?(at expires: Timestamp?, after milliseconds: Int64?, arrival: Int64) {
        guard expires != nil || milliseconds != nil else { return nil }
        time = expires ?? .latest
        uptime = milliseconds.map { Int64(clamping: Int128(arrival) + Int128($0) * 1000) } ?? .max
    }

    func hasPassed(in runtime: EngineRuntime) -> Bool {
        time < runtime.clock.time || uptime < runtime.context.uptime
    }

    /// The time of day at which it passes, as the clock now stands.
    func time(in runtime: EngineRuntime) -> Timestamp {
        min(time, runtime.clock.time + .microseconds(uptime - runtime.context.uptime))
    }

    /// The first uptime at which it has passed, as the clock now stands.
    func uptime(in runtime: EngineRuntime) -> Int64 {
        runtime.context.uptime + (time(in: runtime) - runtime.clock.time).microseconds + 1
    }

    func fault(in runtime: EngineRuntime) -> Fault {
        Fault(.expired, "The command expired at \(time(in: runtime)), before it began.")
    }
}
