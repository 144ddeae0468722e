import BusbarJSON

/// Vixie cron's five fields, which match minutes on a wall clock.
package struct CronExpression {
    package struct Malformed: Error {
        /// What is wrong, to follow the expression's name.
        package let predicate: String
    }

    private struct Field {
        let name: String
        let range: ClosedRange<Int>
        var words: [String] = []

        static let all = [
            Field(name: "minute", range: 0...59), Field(name: "hour", range: 0...23), Field(name: "day", range: 1...31),
            Field(
                name: "month", range: 1...12,
                words: ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]),
            Field(name: "weekday", range: 0...7, words: ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]),
        ]

        /// A bit for each value that it matches.
        func values(in text: Substring) throws(Malformed) -> UInt64 {
            var bits: UInt64 = 0
            for item in text.split(separator: ",", omittingEmptySubsequences: false) {
                let parts = item.split(separator: "/", omittingEmptySubsequences: false)
                let ends =
                    parts[0] == "*"
                    ? [range.lowerBound, range.upperBound]
                    : parts[0].split(separator: "-", omittingEmptySubsequences: false).map(value)
                guard ends.count <= 2, let first = ends[0], var last = ends[ends.count - 1] else {
                    let names = words.isEmpty ? "" : ", or a name such as \(words[1])"
                    throw fault(
                        item, "must be *, a range, or a number from \(range.lowerBound) to \(range.upperBound)\(names)")
                }
                // A week may end on Sunday as well as begin on it.
                if range == 0...7, last == 0, first > 0 { last = 7 }
                guard first <= last else { throw fault(item, "must not run backward") }
                guard parts.count <= ends.count, let step = parts.count == 1 ? 1 : Self.number(parts[1]), step > 0
                else {
                    throw fault(item, "may have one step of 1 or more, after * or a range")
                }
                for value in stride(from: first, through: last, by: step) { bits |= 1 << value }
            }
            return bits
        }

        private func value(_ text: Substring) -> Int? {
            let value = Self.number(text) ?? words.firstIndex(of: text.lowercased()).map { $0 + range.lowerBound }
            return value.flatMap { range.contains($0) ? $0 : nil }
        }

        private static func number(_ text: Substring) -> Int? {
            text.utf8.allSatisfy(\.isDigit) ? UInt16(text).map(Int.init) : nil
        }

        private func fault(_ item: Substring, _ predicate: String) -> Malformed {
            Malformed(predicate: "has \(String(item).quoted) for the \(name), which \(predicate)")
        }
    }

    private let minutes: UInt64
    private let hours: UInt64
    private let days: UInt64
    private let months: UInt64
    private let weekdays: UInt64
    /// Whether a day must match both its fields, and not just either.
    private let needsBothDays: Bool
    /// Whether the minute or the hour starts with a star, so that it goes by the clock as that is set.
    let isFrequent: Bool

    private static let shorthands = [
        "@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *",
        "@yearly": "0 0 1 1 *",
    ]

    package init(_ text: String) throws(Malformed) {
        guard text.utf8.count <= 1024 else { throw Malformed(predicate: "has more than 1024 bytes") }
        var fields = text.split(whereSeparator: \.isWhitespace)
        if fields.count == 1, let long = Self.shorthands[fields[0].lowercased()] { fields = long.split(separator: " ") }
        guard fields.count == 5 else {
            throw Malformed(
                predicate: "must have the five fields minute, hour, day, month and weekday, or be one of "
                    + Self.shorthands.keys.sorted().joined(separator: ", "))
        }
        let values = try zip(Field.all, fields).map { field, text throws(Malformed) in try field.values(in: text) }
        (minutes, hours, days, months, weekdays) = (
            values[0], values[1], values[2], values[3], values[4] | values[4] >> 7
        )
        needsBothDays = fields[2].hasPrefix("*") || fields[4].hasPrefix("*")
        isFrequent = fields[0].hasPrefix("*") || fields[1].hasPrefix("*")
    }

    /// The first minute that matches, from `start` up to `end`. All three count from the start of 1970 on a wall clock.
    func firstMatch(from start: Int64, through end: Int64) -> Int64? {
        var minute = start
        while minute <= end {
            let (day, time) = minute.quotientAndRemainder(dividingBy: 1440)
            if !matches(day: day) {
                minute += 1440 - time
            } else if hours >> (time / 60) & 1 == 0 {
                minute += 60 - time % 60
            } else if minutes >> (time % 60) & 1 == 0 {
                minute += 1
            } else {
                return minute
            }
        }
        return nil
    }

    private func matches(day: Int64) -> Bool {
        let date = CivilDate(daysSince1970: day)
        let (isDay, isWeekday) = (days >> date.day & 1 == 1, weekdays >> ((day + 4) % 7) & 1 == 1)
        return months >> date.month & 1 == 1 && (needsBothDays ? isDay && isWeekday : isDay || isWeekday)
    }
}
