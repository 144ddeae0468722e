/// Actions to take at set moments of the uptime clock, in a heap that can drop one before its time.
final class DeadlineQueue {
    final class Alarm {
        let moment: Int64
        fileprivate var action: (() -> Void)?
        fileprivate var index: Int

        fileprivate init(moment: Int64, index: Int, action: @escaping () -> Void) {
            self.moment = moment
            self.index = index
            self.action = action
        }
    }

    /// What orders an alarm lies beside it, so that comparing two counts no references.
    private struct Entry {
        let moment: Int64
        /// Keeps alarms of one moment in the order that they were set.
        let serial: Int
        let alarm: Alarm
    }

    private var heap: [Entry] = []
    private var serial = 0
    /// The uptime at the start of this turn, in microseconds.
    private(set) var now: Int64

    init(now: Int64) {
        self.now = now
    }

    var next: Int64? { heap.first?.moment }

    /// The second earliest alarm is a child of the earliest, so three are enough to look at.
    func next(besides ignored: Alarm?) -> Int64? { heap.prefix(3).filter { $0.alarm !== ignored }.map(\.moment).min() }

    @discardableResult
    func after(_ delay: Duration, _ action: @escaping () -> Void) -> Alarm {
        at(Int64(clamping: Int128(now) + Int128(delay.microseconds)), action)
    }

    @discardableResult
    func at(_ uptime: Int64, _ action: @escaping () -> Void) -> Alarm {
        serial += 1
        let alarm = Alarm(moment: max(uptime, now), index: heap.count, action: action)
        heap.append(Entry(moment: alarm.moment, serial: serial, alarm: alarm))
        restore(from: alarm.index)
        return alarm
    }

    func cancel(_ alarm: Alarm?) {
        guard let alarm, alarm.action.take() != nil else { return }
        let last = heap.removeLast()
        guard last.alarm !== alarm else { return }
        heap[alarm.index] = last
        restore(from: alarm.index)
    }

    /// Moves on to that uptime, and takes the actions that are due. One that they set for now waits for the next call.
    func fireDue(at uptime: Int64) {
        now = uptime
        let latest = serial
        while let first = heap.first, first.moment <= now, first.serial <= latest {
            let action = first.alarm.action
            cancel(first.alarm)
            action?()
        }
    }

    func removeAll() {
        for entry in heap { entry.alarm.action = nil }
        heap = []
    }

    /// Moves one alarm up or down to its place.
    private func restore(from start: Int) {
        var index = start
        while index > 0, isEarlier(index, than: (index - 1) / 2) { index = move(from: index, to: (index - 1) / 2) }
        while case var child = 2 * index + 1, child < heap.count {
            if child + 1 < heap.count, isEarlier(child + 1, than: child) { child += 1 }
            guard isEarlier(child, than: index) else { break }
            index = move(from: index, to: child)
        }
        heap[index].alarm.index = index
    }

    private func isEarlier(_ one: Int, than other: Int) -> Bool {
        (heap[one].moment, heap[one].serial) < (heap[other].moment, heap[other].serial)
    }

    /// The alarm that makes way is told its new place.
    private func move(from index: Int, to other: Int) -> Int {
        heap.swapAt(index, other)
        heap[index].alarm.index = index
        return other
    }
}
