import BusbarEngine
import BusbarKit
import BusbarStore

/// The simulation sets its clock wrong by whole days, and a run lasts minutes. So any time of day that the node shows
/// still tells the true time.
extension Timestamp {
    fileprivate static let start = VirtualEnvironment().time

    var withoutSteps: Timestamp {
        let days = ((self - Self.start) / .seconds(86_400)).rounded()
        return self + .seconds(-86_400 * Int64(days))
    }
}

extension VirtualEnvironment {
    var trueTime: Timestamp { .start + .microseconds(uptime) }

    func setClock(daysOff: Int) { stepClock(by: trueTime + .seconds(86_400 * daysOff) - time) }
}

/// Holds that no value expires before its ttl has truly passed.
struct DurationChecker {
    private var ttls: [Bytes: Duration] = [:]
    private var ends: [Bytes: Timestamp] = [:]
    private(set) var problems: [String] = []

    mutating func sent(_ request: RawJSON) {
        guard let id = request["id"]?.string, let ttl = request["data"]?["ttl_ms"]?.integer else { return }
        ttls[id] = .milliseconds(ttl)
    }

    /// Hears of each record of `kv`, in the journal's order.
    mutating func stored(_ record: Record) {
        let time = record.time.withoutSteps
        guard record.command == "kv.expire" else {
            ends[record.key] = ttls[record.id].map { time + $0 }
            return
        }
        // A record's time is cut to milliseconds.
        guard ends[record.key].map({ time + .milliseconds(1) < $0 }) ?? true else { return }
        problems.append("\(record.key) expired at \(time), and was to last until \(ends[record.key] ?? .latest)")
    }
}
