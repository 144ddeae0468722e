/// Actions to take at set moments of the uptime clock, in a heap that can drop one before its time.
final class DeadlineQueue {
    final class Alarm {
        let moment: Int64
        fileprivate var action: (() -> Void)?
        fileprivate let slot: Int

        fileprivate init(moment: Int64, slot: Int, action: @escaping () -> Void) {
            self.moment = moment
            self.slot = slot
            self.action = action
        }
    }

    /// It has no reference, so that moving it counts none.
    private struct Entry {
        let moment: Int64
        /// Keeps alarms of one moment in the order that they were set.
        let serial: Int
        let slot: Int

        func isEarlier(than other: Entry) -> Bool { (moment, serial) < (other.moment, other.serial) }
    }

    private var heap: [Entry] = []
    /// By slot: each alarm that is set, and where in the heap it is.
    private var alarms: [Alarm?] = []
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
        heap.prefix(3).filter { alarms[$0.slot] !== ignored }.map(\.moment).min()
    }

    @discardableResult
    func after(_ delay: Duration, _ action: @escaping () -> Void) -> Alarm {
        at(moment(after: delay), action)
    }

    func moment(after delay: Duration) -> Int64 { Int64(clamping: Int128(now) + Int128(delay.microseconds)) }

    @discardableResult
    func at(_ uptime: Int64, _ action: @escaping () -> Void) -> Alarm {
        serial += 1
        let alarm = Alarm(moment: max(uptime, now), slot: freeSlots.popLast() ?? newSlot(), action: action)
        let entry = Entry(moment: alarm.moment, serial: serial, slot: alarm.slot)
        alarms[alarm.slot] = alarm
        heap.append(entry)
        place(entry, from: heap.count - 1)
        return alarm
    }

    func cancel(_ alarm: Alarm?) {
        guard let alarm, alarm.action.take() != nil else { return }
        alarms[alarm.slot] = nil
        freeSlots.append(alarm.slot)
        let last = heap.removeLast()
        if last.slot != alarm.slot { place(last, from: indices[alarm.slot]) }
    }

    /// Moves on to that uptime, and takes the actions that are due. One that they set for now waits for the next call.
    func fireDue(at uptime: Int64) {
        now = uptime
        let latest = serial
        while let first = heap.first, first.moment <= now, first.serial <= latest {
            let action = alarms[first.slot]?.action
            cancel(alarms[first.slot])
            action?()
        }
    }

    func removeAll() {
        for alarm in exchange(&alarms, with: []) { alarm?.action = nil }
        heap = []
        indices = []
        freeSlots = []
    }

    private func newSlot() -> Int {
        alarms.append(nil)
        indices.append(0)
        return alarms.count - 1
    }

    /// Moves a gap in the heap up or down to where the entry belongs, and fills it.
    private func place(_ entry: Entry, from start: Int) {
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

    private func put(_ entry: Entry, at index: Int) {
        heap[index] = entry
        indices[entry.slot] = index
    }
}
