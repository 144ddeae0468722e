import BusbarJSON
import BusbarStore

/// All that memory holds of a follow-up that is waiting for its turn. The rest stays in its row.
struct QueuedFollowUp {
    let ticket: Ticket
    /// A hash of its sender and target, or 0 for a timer, which is ordered with nothing.
    let pair: UInt64
    /// A hash of its target.
    let target: UInt64
    let quota: PluginQuota

    /// That by which the cache knows its target.
    var entityFingerprint: UInt32 { UInt32(truncatingIfNeeded: target) }
}

/// One plugin's share of the follow-ups in memory, so that a plugin whose workers are away holds up no other.
final class PluginQuota {
    fileprivate var ready = Queue<QueuedFollowUp>()
    private var running = 0
    private var runningBytes = 0
    /// Its timers that are due and are waiting in memory.
    fileprivate var dueTimers = 0

    fileprivate var canStart: Bool { !ready.isEmpty && running < 4096 && runningBytes < 16 << 20 }

    /// Past this many, further timers stay on disk.
    var hasRoomForTimers: Bool { dueTimers < 100_000 }

    /// The follow-up that is likely to start so many after the next.
    func peek(_ distance: Int) -> QueuedFollowUp? { distance < ready.count ? ready[distance] : nil }

    func add(running more: Int, bytes: Int) {
        running += more
        runningBytes += bytes
        assert(running >= 0 && runningBytes >= 0, "More has ended than began.")
    }
}

/// Lets one element at a time through for each key, in the order that they came.
struct KeyedQueue<Element> {
    /// A key is present while an element has passed and not yet left.
    private var lines: [UInt64: Queue<Element>] = [:]

    /// Returns whether the way is free. If not, the element waits in line.
    mutating func enter(_ key: UInt64, _ element: Element) -> Bool {
        guard let index = lines.index(forKey: key) else {
            lines[key] = Queue()
            return true
        }
        lines.values[index].append(element)
        return false
    }

    /// How many wait behind the one that has passed.
    func count(behind key: UInt64) -> Int { lines[key]?.count ?? 0 }

    /// Takes elements out of a line.
    mutating func removeAll(behind key: UInt64, where shouldGo: (Element) -> Bool) {
        lines[key]?.removeAll(where: shouldGo)
    }

    /// Returns the element that passes next.
    mutating func leave(_ key: UInt64) -> Element? {
        guard let index = lines.index(forKey: key) else { return nil }
        if let next = lines.values[index].popFirst() { return next }
        lines.remove(at: index)
        return nil
    }
}

/// Decides which follow-up may run next.
///
/// Each passes two keyed queues. The first keeps the order between a pair of entities. The second lets one at a time go
/// to an entity, so that a slow entity's backlog takes up neither memory nor its plugin's share.
struct FollowUpQueue {
    private var pairs = KeyedQueue<QueuedFollowUp>()
    private var targets = KeyedQueue<QueuedFollowUp>()
    private var quotas: [(plugin: Bytes, quota: PluginQuota)] = []
    /// By pair, those that have ended and are still somewhere in the queue, or on their way to it.
    private var withdrawn: [UInt64: Set<Ticket>] = [:]
    private var nextQuota = 0
    private var readyCount = 0

    var hasReady: Bool { readyCount > 0 && quotas.contains { $0.quota.canStart } }

    /// The tickets that are likely to be taken next.
    func upcoming(_ count: Int) -> [Ticket] { quotas.flatMap { $0.quota.ready.prefix(count).map(\.ticket) } }

    mutating func quota(of plugin: Bytes) -> PluginQuota {
        if let known = quotas.first(where: { $0.plugin == plugin }) { return known.quota }
        let quota = PluginQuota()
        quotas.append((plugin.detached(), quota))
        return quota
    }

    /// A quota and its ready follow-ups refer to each other, so neither is freed until this is called.
    func close() {
        for (_, quota) in quotas { quota.ready = Queue() }
    }

    /// Puts a new follow-up behind the others between its pair of entities.
    mutating func add(_ queued: QueuedFollowUp) {
        guard !forgetWithdrawal(of: queued) else { return }
        if queued.pair == 0 || pairs.enter(queued.pair, queued) { resume(queued) }
    }

    /// Holds up a pair of entities for a parked follow-up, which is always the first between them.
    mutating func block(for queued: QueuedFollowUp) {
        _ = pairs.enter(queued.pair, queued)
    }

    /// Lets the first between a pair of entities go on to its target.
    mutating func resume(_ queued: QueuedFollowUp) {
        if queued.ticket.isTimer { queued.quota.dueTimers += 1 }
        if targets.enter(queued.target, queued) { makeReady(queued) }
    }

    /// Takes the plugins in turn.
    mutating func next() -> QueuedFollowUp? {
        for _ in quotas.indices {
            nextQuota = (nextQuota + 1) % quotas.count
            let quota = quotas[nextQuota].quota
            guard quota.canStart, let queued = quota.ready.popFirst() else { continue }
            readyCount -= 1
            forgetWithdrawal(of: queued)
            if queued.ticket.isTimer { quota.dueTimers -= 1 }
            return queued
        }
        return nil
    }

    /// How many wait behind the first between a pair of entities.
    mutating func count(behind queued: QueuedFollowUp) -> Int {
        dropWithdrawn(from: queued.pair)
        return pairs.count(behind: queued.pair)
    }

    /// Hears that a follow-up has ended while it waited. It stays in line until it is met, or such outnumber the rest.
    mutating func withdraw(_ queued: QueuedFollowUp) {
        guard queued.pair != 0 else { return }
        withdrawn[queued.pair, default: []].insert(queued.ticket)
        if 2 * (withdrawn[queued.pair]?.count ?? 0) > pairs.count(behind: queued.pair) {
            dropWithdrawn(from: queued.pair)
        }
    }

    private mutating func dropWithdrawn(from pair: UInt64) {
        guard var tickets = withdrawn.removeValue(forKey: pair) else { return }
        pairs.removeAll(behind: pair) { tickets.remove($0.ticket) != nil }
        if !tickets.isEmpty { withdrawn[pair] = tickets }
    }

    /// Returns whether it had been withdrawn.
    @discardableResult
    private mutating func forgetWithdrawal(of queued: QueuedFollowUp) -> Bool {
        guard !withdrawn.isEmpty, withdrawn[queued.pair]?.remove(queued.ticket) != nil else { return false }
        if withdrawn[queued.pair]?.isEmpty == true { withdrawn[queued.pair] = nil }
        return true
    }

    mutating func leaveTarget(_ queued: QueuedFollowUp) {
        if let next = targets.leave(queued.target) { makeReady(next) }
    }

    mutating func leavePair(_ queued: QueuedFollowUp) {
        if queued.pair != 0, let next = pairs.leave(queued.pair) { resume(next) }
    }

    private mutating func makeReady(_ queued: QueuedFollowUp) {
        queued.quota.ready.append(queued)
        readyCount += 1
    }
}
