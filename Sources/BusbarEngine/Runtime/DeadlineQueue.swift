/// Actions to take at set moments of the uptime clock, in a heap that can drop one before its time.
final class DeadlineQueue {
    final class Alarm {
        let moment: Int64
        /// Keeps alarms of one moment in the order that they were set.
        fileprivate let serial: Int
        fileprivate var action: (() -> Void)?
        fileprivate var index: Int

        fileprivate init(moment: Int64, serial: Int, index: Int, action: @escaping () -> Void) {
            self.moment = moment
            self.serial = serial
            self.index = index
            self.action = action
        }
    }

    private var heap: [Alarm] = []
    private var serial = 0
    /// The uptime at the start of this turn, in microseconds.
    private(set) var now: Int64

    init(now: Int64) {
        self.now = now
    }

    var next: Int64? { heap.first?.moment }

    /// The second earliest alarm is a child of the earliest, so three are enough to look at.
    func next(besides ignored: Alarm?) -> Int64? { heap.prefix(3).filter { $0 !== ignored }.map(\.moment).min() }

    @discardableResult
    func after(_ delay: Duration, _ action: @escaping () -> Void) -> Alarm {
        at(Int64(clamping: Int128(now) + Int128(delay.microseconds)), action)
    }

    @discardableResult
    func at(_ uptime: Int64, _ action: @escaping () -> Void) -> Alarm {
        serial += 1
        let moment = max(uptime, now)
        let alarm = Alarm(moment: moment, serial: serial, index: heap.count, action: action)
        heap.append(alarm)
        restore(from: alarm.index)
        return alarm
    }

    func cancel(_ alarm: Alarm?) {
        guard let alarm, alarm.action.take() != nil else { return }
        let last = heap.removeLast()
        guard last !== alarm else { return }
        heap[alarm.index] = last
        last.index = alarm.index
        restore(from: last.index)
    }

    /// Moves on to that uptime, and takes the actions that are due. One that they set for now waits for the next call.
    func fireDue(at uptime: Int64) {
        now = uptime
        let latest = serial
        while let alarm = heap.first, alarm.moment <= now, alarm.serial <= latest {
            let action = alarm.action
            cancel(alarm)
            action?()
        }
    }

    func removeAll() {
        for alarm in heap { alarm.action = nil }
        heap = []
    }

    /// Moves one alarm up or down to its place.
    private func restore(from start: Int) {
        var index = start
        while index > 0, isEarlier(index, than: (index - 1) / 2) { index = swap(index, with: (index - 1) / 2) }
        while case var child = 2 * index + 1, child < heap.count {
            if child + 1 < heap.count, isEarlier(child + 1, than: child) { child += 1 }
            guard isEarlier(child, than: index) else { return }
            index = swap(index, with: child)
        }
    }

    private func isEarlier(_ one: Int, than other: Int) -> Bool {
        (heap[one].moment, heap[one].serial) < (heap[other].moment, heap[other].serial)
    }

    private func swap(_ one: Int, with other: Int) -> Int {
        heap.swapAt(one, other)
        heap[one].index = one
        heap[other].index = other
        return other
    }
}
