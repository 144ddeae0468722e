private import Glibc

extension Timestamp {
    /// Reads a time such as `2026-12-25T09:30:00.123+01:00`. Digits beyond the microsecond are dropped.
    package init?(rfc3339 text: Bytes) {
        func number(at offset: Int, length: Int = 2, in range: ClosedRange<Int64>) -> Int64? {
            guard offset + length <= text.count else { return nil }
            let digits = text.slice(offset..<offset + length)
            guard digits.allSatisfy(\.isDigit) else { return nil }
            let value = digits.reduce(0) { $0 * 10 + Int64($1 - UInt8(ascii: "0")) }
            return range.contains(value) ? value : nil
        }
        func has(_ characters: Bytes, at offset: Int) -> Bool {
            offset < text.count && characters.contains(text[offset])
        }

        guard let year = number(at: 0, length: 4, in: 0...9999), has("-", at: 4),
            let month = number(at: 5, in: 1...12), has("-", at: 7),
            let day = number(at: 8, in: 1...31), has("Tt ", at: 10),
            let hour = number(at: 11, in: 0...23), has(":", at: 13),
            let minute = number(at: 14, in: 0...59), has(":", at: 16),
            let second = number(at: 17, in: 0...60)
        else { return nil }
        var date = tm()
        date.tm_year = Int32(year - 1900)
        date.tm_mon = Int32(month - 1)
        date.tm_mday = Int32(day)
        // A day that its month does not have comes back as one of the next month.
        let midnight = Int64(timegm(&date))
        guard date.tm_mday == day else { return nil }

        var offset = 19
        var fraction: Int64 = 0
        if has(".", at: offset) {
            var weight: Int64 = 100_000
            offset += 1
            while let digit = number(at: offset, length: 1, in: 0...9) {
                fraction += digit * weight
                weight /= 10
                offset += 1
            }
            guard offset > 20 else { return nil }
        }

        var zoneMinutes: Int64 = 0
        if has("+-", at: offset), offset + 6 == text.count, has(":", at: offset + 3),
            let hours = number(at: offset + 1, in: 0...23), let minutes = number(at: offset + 4, in: 0...59)
        {
            zoneMinutes = (hours * 60 + minutes) * (has("-", at: offset) ? -1 : 1)
        } else if !has("Zz", at: offset) || offset + 1 != text.count {
            return nil
        }
        let seconds = midnight + (hour * 60 + minute - zoneMinutes) * 60 + second
        self = min(max(Timestamp(microseconds: seconds * 1_000_000 + fraction), .earliest), .latest)
    }
}

extension Buffer {
    /// Appends the time in UTC, to the millisecond, or to the microsecond where that says more.
    package mutating func append(_ time: Timestamp) {
        let microseconds = min(max(time, .earliest), .latest).microseconds
        let days = microseconds.floored(by: 86_400_000_000)
        let (seconds, fraction) = (microseconds - days * 86_400_000_000).quotientAndRemainder(dividingBy: 1_000_000)
        let civil = CivilDate(daysSince1970: days)
        append(atMost: 27) { text in
            /// Writes two digits, and a byte after them that the next call may overwrite.
            func write(_ pair: Int64, at offset: Int, then separator: Unicode.Scalar = "Z") {
                let (tens, ones) = UInt8(truncatingIfNeeded: pair).quotientAndRemainder(dividingBy: 10)
                text[offset] = UInt8(ascii: "0") &+ tens
                text[offset + 1] = UInt8(ascii: "0") &+ ones
                text[offset + 2] = UInt8(ascii: separator)
            }
            write(civil.year / 100, at: 0)
            write(civil.year % 100, at: 2, then: "-")
            write(civil.month, at: 5, then: "-")
            write(civil.day, at: 8, then: "T")
            write(seconds / 3600, at: 11, then: ":")
            write(seconds / 60 % 60, at: 14, then: ":")
            write(seconds % 60, at: 17, then: ".")
            write(fraction / 10_000, at: 20)
            write(fraction / 100 % 100, at: 22)
            write(fraction % 100, at: 24)
            guard fraction % 1000 == 0 else { return 27 }
            text[23] = UInt8(ascii: "Z")
            return 24
        }
    }
}

/// A day of the Gregorian calendar. Every change has a time to be written, and `gmtime_r` takes a lock for each.
///
/// The arithmetic counts years from March, which puts the leap day last, in cycles of 400 years.
package struct CivilDate {
    let year: Int64
    package let month: Int64
    package let day: Int64

    private static let daysInCycle: Int64 = 146_097
    private static let daysBefore1970: Int64 = 719_468

    private static func days(beforeYear year: Int64) -> Int64 { year * 365 + year / 4 - year / 100 }

    private static func days(beforeMonth month: Int64) -> Int64 { (153 * month + 2) / 5 }

    package init(daysSince1970: Int64) {
        let days = daysSince1970 + Self.daysBefore1970
        let cycle = days.floored(by: Self.daysInCycle)
        let dayOfCycle = days - cycle * Self.daysInCycle
        let yearOfCycle = (dayOfCycle - dayOfCycle / 1460 + dayOfCycle / 36524 - dayOfCycle / 146_096) / 365
        let dayOfYear = dayOfCycle - Self.days(beforeYear: yearOfCycle)
        let marchMonth = (5 * dayOfYear + 2) / 153
        month = (marchMonth + 2) % 12 + 1
        day = dayOfYear - Self.days(beforeMonth: marchMonth) + 1
        year = cycle * 400 + yearOfCycle + (month <= 2 ? 1 : 0)
    }
}
