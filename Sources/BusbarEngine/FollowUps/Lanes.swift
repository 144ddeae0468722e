import BusbarJSON
import BusbarStore

/// All that memory holds of a follow-up that is waiting for its turn. The rest stays in its row.
struct Waiting {
    let ticket: Ticket
    /// A hash of its sender and target, or 0 for a timer, which is ordered with nothing.
    let lane: UInt64
    /// A hash of its target.
    let target: UInt64
    let berth: Berth
}

/// One plugin's share of the running follow-ups, so that a plugin whose workers are away holds up no other.
final class Berth {
    fileprivate var ready = Queue<Waiting>()
    var running = 0
    var bytes = 0

    fileprivate var canStart: Bool { !ready.isEmpty && running < 4096 && bytes < 16 << 20 }
}

/// Decides which follow-up may run next.
///
/// Each passes two turnstiles. The first keeps the order between two entities. The second lets one at a time go to an
/// entity, so that a slow entity's backlog takes up neither memory nor its plugin's share.
struct Lanes {
    private struct Turnstile {
        /// A key is present while someone has passed and not yet left.
        private var lines: [UInt64: Queue<Waiting>] = [:]

        /// Returns whether the way is free. If not, the follow-up waits in line.
        mutating func enter(_ key: UInt64, _ waiting: Waiting) -> Bool {
            guard let index = lines.index(forKey: key) else {
                lines[key] = Queue()
                return true
            }
            lines.values[index].append(waiting)
            return false
        }

        /// Returns who passes next.
        mutating func leave(_ key: UInt64) -> Waiting? {
            guard let index = lines.index(forKey: key) else { return nil }
            if let next = lines.values[index].popFirst() { return next }
            lines.remove(at: index)
            return nil
        }
    }

    private var lanes = Turnstile()
    private var targets = Turnstile()
    private var berths: [(plugin: Bytes, berth: Berth)] = []
    private var nextBerth = 0
    private var readyCount = 0

    var hasReady: Bool { readyCount > 0 && berths.contains { $0.berth.canStart } }

    mutating func berth(of plugin: Bytes) -> Berth {
        if let known = berths.first(where: { $0.plugin == plugin }) { return known.berth }
        berths.append((plugin.detached(), Berth()))
        return berths[berths.count - 1].berth
    }

    /// Puts a new follow-up at the end of its lane.
    mutating func add(_ waiting: Waiting) {
        if waiting.lane == 0 || lanes.enter(waiting.lane, waiting) { resume(waiting) }
    }

    /// Blocks a lane for a parked follow-up, which is always the first in it.
    mutating func block(for waiting: Waiting) {
        _ = lanes.enter(waiting.lane, waiting)
    }

    /// Lets the first in a lane go on to its target.
    mutating func resume(_ waiting: Waiting) {
        if targets.enter(waiting.target, waiting) { makeReady(waiting) }
    }

    /// Takes the plugins in turn.
    mutating func next() -> Waiting? {
        for _ in berths.indices {
            nextBerth = (nextBerth + 1) % berths.count
            guard berths[nextBerth].berth.canStart else { continue }
            readyCount -= 1
            return berths[nextBerth].berth.ready.popFirst()
        }
        return nil
    }

    mutating func leaveTarget(_ waiting: Waiting) {
        if let next = targets.leave(waiting.target) { makeReady(next) }
    }

    mutating func leaveLane(_ waiting: Waiting) {
        if waiting.lane != 0, let next = lanes.leave(waiting.lane) { resume(next) }
    }

    private mutating func makeReady(_ waiting: Waiting) {
        waiting.berth.ready.append(waiting)
        readyCount += 1
    }
}
