import BusbarJSON
import BusbarStore

/// What a group's members have been given and have not reported on, under tokens and leases.
final class Deliveries {
    struct Delivery {
        let line: GroupLine
        /// How many of the line's first changes it has.
        let count: Int
        fileprivate var lease: Lease
    }

    /// The deliveries of one reply share one, until a member extends its own.
    fileprivate final class Lease {
        let duration: Duration
        var holders = 0
        var end: DeadlineQueue.Alarm?

        init(duration: Duration) {
            self.duration = duration
        }
    }

    private let deadlines: DeadlineQueue
    /// What all tokens begin with. The delivery's number follows.
    private let prefix: Bytes
    private var out: [UInt64: Delivery] = [:]
    private var lastNumber: UInt64 = 0
    /// Told of the deliveries whose lease has run out. They are no longer out.
    var didLapse: ([Delivery]) -> Void = { _ in }

    init(group number: Int64, runtime: EngineRuntime) {
        deadlines = runtime.deadlines
        prefix = Buffer.build { prefix in
            prefix.append(runtime.ids.term)
            prefix.append("-")
            prefix.append(base36: UInt64(number))
            prefix.append("-")
        }
    }

    var count: Int { out.count }

    /// Hands out so many of each line's changes, and returns the deliveries' numbers.
    func add(_ parts: [(line: GroupLine, count: Int)], for duration: Duration) -> Range<UInt64> {
        let numbers = lastNumber + 1..<lastNumber + 1 + UInt64(parts.count)
        guard !parts.isEmpty else { return numbers }
        let lease = start(numbers, for: duration)
        for (number, part) in zip(numbers, parts) {
            out[number] = Delivery(line: part.line, count: part.count, lease: lease)
        }
        lastNumber += UInt64(parts.count)
        return numbers
    }

    func appendToken(of number: UInt64, to text: inout Buffer) {
        text.append("\"")
        text.append(prefix)
        text.append(decimal: number, width: 1)
        text.append("\"")
    }

    /// The number in a token, or 0, which no delivery has.
    func number(in token: Bytes) -> UInt64 {
        guard token.hasPrefix(prefix), case let digits = token.unowned.slice(from: prefix.count), digits.count <= 18,
            digits.first != UInt8(ascii: "0"), digits.allSatisfy(\.isDigit)
        else { return 0 }
        return digits.reduce(0) { $0 * 10 + UInt64($1 - UInt8(ascii: "0")) }
    }

    subscript(number: UInt64) -> Delivery? { out[number] }

    func remove(_ number: UInt64) -> Delivery? {
        guard let delivery = out.removeValue(forKey: number) else { return nil }
        leave(delivery.lease)
        return delivery
    }

    /// Starts a delivery's lease afresh. Returns `false` if it is not out.
    func extend(_ number: UInt64, for duration: Duration?) -> Bool {
        guard let old = out[number]?.lease else { return false }
        leave(old)
        out[number]?.lease = start(number..<number + 1, for: duration ?? old.duration)
        return true
    }

    func removeAll() {
        for delivery in exchange(&out, with: [:]).values { leave(delivery.lease) }
    }

    private func start(_ numbers: Range<UInt64>, for duration: Duration) -> Lease {
        let lease = Lease(duration: duration)
        lease.holders = numbers.count
        lease.end = deadlines.after(duration) { [unowned self] in
            didLapse(numbers.filter { out[$0]?.lease === lease }.compactMap(remove))
        }
        return lease
    }

    private func leave(_ lease: Lease) {
        lease.holders -= 1
        if lease.holders == 0 { deadlines.cancel(lease.end.take()) }
    }
}
