/// Actions to take at set moments of the uptime clock, in a heap that can drop one before its time.
final class DeadlineQueue {
    /// What an action can be cancelled by. It means nothing once that is taken or cancelled.
    struct Alarm {
        let moment: Int64
        /// Keeps alarms of one moment in the order that they were set.
        fileprivate let serial: Int
        fileprivate let slot: Int

        fileprivate func isEarlier(than other: Alarm) -> Bool { (moment, serial) < (other.moment, other.serial) }
    }

    /// It has no references, so that moving them counts none.
    private var heap: [Alarm] = []
    /// By slot: each action, and where in the heap its alarm is.
    private var actions: [(() -> Void)?] = []
    private var indices: [Int] = []
    private var freeSlots: [Int] = []
    private var serial = 0
    /// The uptime at the start of this turn, in microseconds.
    private(set) var now: Int64

    init(now: Int64) {
        self.now = now
    }

    var next: Int64? { heap.first?.moment }

    /// The second earliest alarm is a child of the earliest, so three are enough to look at.
    func next(besides ignored: Alarm?) -> Int64? {
        heap.prefix(3).filter { $0.serial != ignored?.serial }.map(\.moment).min()
    }

    @discardableResult
    func after(_ delay: Duration, _ action: @escaping () -> Void) -> Alarm {
        at(moment(after: delay), action)
    }

    func moment(after delay: Duration) -> Int64 { Int64(clamping: Int128(now) + Int128(delay.microseconds)) }

    @discardableResult
    func at(_ uptime: Int64, _ action: @escaping () -> Void) -> Alarm {
        serial += 1
        let alarm = Alarm(moment: max(uptime, now), serial: serial, slot: freeSlots.popLast() ?? newSlot())
        actions[alarm.slot] = action
        heap.append(alarm)
        place(alarm, from: heap.count - 1)
        return alarm
    }

    @inline(__always)
    func cancel(_ alarm: Alarm?) {
        if let alarm { _ = remove(alarm) }
    }

    private func remove(_ alarm: Alarm) -> (() -> Void)? {
        guard alarm.slot < indices.count, case let index = indices[alarm.slot], index < heap.count,
            heap[index].serial == alarm.serial
        else { return nil }
        freeSlots.append(alarm.slot)
        let last = heap.removeLast()
        if last.slot != alarm.slot { place(last, from: index) }
        return actions[alarm.slot].take()
    }

    /// Moves on to that uptime, and takes the actions that are due. One that they set for now waits for the next call.
    func fireDue(at uptime: Int64) {
        now = uptime
        let latest = serial
        while let first = heap.first, first.moment <= now, first.serial <= latest {
            remove(first)?()
        }
    }

    func removeAll() {
        (heap, indices, freeSlots) = ([], [], [])
        _ = exchange(&actions, with: [])
    }

    private func newSlot() -> Int {
        actions.append(nil)
        indices.append(0)
        return actions.count - 1
    }

    /// Moves a gap in the heap up or down to where the entry belongs, and fills it.
    private func place(_ entry: Alarm, from start: Int) {
        var gap = start
        while gap > 0, case let parent = (gap - 1) / 2, entry.isEarlier(than: heap[parent]) {
            put(heap[parent], at: exchange(&gap, with: parent))
        }
        while case var child = 2 * gap + 1, child < heap.count {
            if child + 1 < heap.count, heap[child + 1].isEarlier(than: heap[child]) { child += 1 }
            guard heap[child].isEarlier(than: entry) else { break }
            put(heap[child], at: exchange(&gap, with: child))
        }
        put(entry, at: gap)
    }

    private func put(_ entry: Alarm, at index: Int) {
        heap[index] = entry
        indices[entry.slot] = index
    }
}
