/// Counts durations in buckets about 3% wide, so that any number of them takes the same little memory.
package struct Latencies: Sendable {
    private var buckets = [Int](repeating: 0, count: 64 * 32)
    package private(set) var count = 0

    mutating func add(microseconds: Int64) {
        let value = max(microseconds, 0)
        let shift = max(64 - value.leadingZeroBitCount - 6, 0)
        buckets[shift * 32 + Int(value >> shift)] += 1
        count += 1
    }

    /// The duration that so large a share did not exceed.
    package func milliseconds(at share: Double) -> Double {
        var left = Int((Double(count) * share).rounded(.up))
        let bucket = buckets.firstIndex { held in
            left -= held
            return left <= 0
        }
        let shift = max((bucket ?? 0) / 32 - 1, 0)
        return Double(((bucket ?? 0) - shift * 32 + 1) << shift - 1) / 1000
    }
}
