/// Things to do at set moments of the uptime clock, in a heap that can drop one before its time.
final class Agenda {
    final class Alarm {
        fileprivate let moment: Int64
        /// Keeps alarms of one moment in the order that they were set.
        fileprivate let serial: Int
        fileprivate var action: (() -> Void)?
        fileprivate var index: Int

        fileprivate init(moment: Int64, serial: Int, index: Int, action: @escaping () -> Void) {
            (self.moment, self.serial, self.index, self.action) = (moment, serial, index, action)
        }
    }

    private var heap: [Alarm] = []
    private var serial = 0
    /// The uptime at the start of this turn, in microseconds.
    var now: Int64 = 0

    var next: Int64? { heap.first?.moment }

    /// The second earliest alarm is a child of the earliest, so three are enough to look at.
    func next(besides ignored: Alarm?) -> Int64? { heap.prefix(3).filter { $0 !== ignored }.map(\.moment).min() }

    @discardableResult
    func after(_ delay: Duration, _ action: @escaping () -> Void) -> Alarm {
        serial += 1
        let moment = Int64(clamping: Int128(now) + Int128(max(delay.microseconds, 0)))
        let alarm = Alarm(moment: moment, serial: serial, index: heap.count, action: action)
        heap.append(alarm)
        restore(from: alarm.index)
        return alarm
    }

    func cancel(_ alarm: Alarm?) {
        guard let alarm, alarm.action.take() != nil else { return }
        let last = heap.removeLast()
        guard last !== alarm else { return }
        (heap[alarm.index], last.index) = (last, alarm.index)
        restore(from: last.index)
    }

    /// Rings the alarms that are due. One that they set for now rings at the next turn.
    func ring() {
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
        (heap[one].index, heap[other].index) = (one, other)
        return other
    }
}
