import FoundationEssentials

/// A moment, in microseconds since 1970 began in UTC.
package struct Timestamp: Hashable, Comparable, Sendable, CustomStringConvertible {
    package var microseconds: Int64

    /// The first and last moments that RFC 3339 can write.
    package static let earliest = Timestamp(microseconds: -62_167_219_200_000_000)
    package static let latest = Timestamp(microseconds: 253_402_300_799_999_999)

    package init(microseconds: Int64) {
        self.microseconds = microseconds
    }

    package init(milliseconds: Int64) {
        self.microseconds = milliseconds * 1000
    }

    /// The moment, unless it lies outside the years 0 to 9999.
    package init?(_ date: Date) {
        let seconds = date.timeIntervalSinceReferenceDate
        guard let count = Int64(exactly: (seconds * 1e6).rounded()), abs(seconds) < 1e12 else { return nil }
        self.init(microseconds: count + Self.referenceDate)
        guard (.earliest ... .latest).contains(self) else { return nil }
    }

    package var date: Date { Date(timeIntervalSinceReferenceDate: Double(microseconds - Self.referenceDate) / 1e6) }

    package var milliseconds: Int64 { microseconds.floored(by: 1000) }

    package var description: String { Buffer.build { $0.append(self) }.string }

    package static func < (left: Timestamp, right: Timestamp) -> Bool { left.microseconds < right.microseconds }

    /// The moment that much later, or the end of the calendar.
    package static func + (moment: Timestamp, duration: Duration) -> Timestamp {
        let sum = Int64(clamping: Int128(moment.microseconds) + Int128(duration.microseconds))
        return min(max(Timestamp(microseconds: sum), earliest), latest)
    }

    package static func - (moment: Timestamp, duration: Duration) -> Timestamp { moment + (.zero - duration) }

    package static func - (later: Timestamp, earlier: Timestamp) -> Duration {
        .microseconds(later.microseconds - earlier.microseconds)
    }

    /// Where `Date` counts from: the start of 2001.
    private static let referenceDate: Int64 = 978_307_200_000_000
}

extension Duration {
    package var microseconds: Int64 { Int64(clamping: attoseconds / 1_000_000_000_000) }

    /// Whole milliseconds, rounded up, so that a wait is never cut short.
    package var milliseconds: Int64 { Int64(clamping: (Int128(microseconds) + 999) / 1000) }

    package var seconds: Double { Double(microseconds) / 1e6 }
}

extension Int64 {
    /// The quotient, rounded toward minus infinity.
    func floored(by divisor: Int64) -> Int64 {
        self / divisor - (self % divisor < 0 ? 1 : 0)
    }
}
