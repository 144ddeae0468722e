import BusbarJSON

/// Durations and sizes as people write them in the configuration and on the command line.
package enum Quantity {
    private static let durationUnits: [(name: String, worth: Int64)] = [
        ("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1),
    ]
    private static let sizeUnits: [(name: String, worth: Int64)] = [
        ("TiB", 1 << 40), ("TB", 1_000_000_000_000), ("GiB", 1 << 30), ("GB", 1_000_000_000), ("MiB", 1 << 20),
        ("MB", 1_000_000),
        ("KiB", 1 << 10), ("kB", 1000), ("KB", 1000), ("B", 1),
    ]

    package static let durationExpectation =
        #"a duration from 1 ms to 100 years, such as "500ms", "10s", "5m", "24h" or "7d""#
    package static let sizeExpectation = #"a size such as "64MiB" or "10GB""#

    package static func duration(_ text: String) -> Duration? {
        read(text, units: durationUnits, atMost: 36_525 * 86_400_000).map { .milliseconds($0) }
    }

    package static func size(_ text: String) -> Int64? {
        read(text, units: sizeUnits, atMost: 1 << 50)
    }

    package static func text(_ duration: Duration) -> String { write(duration.milliseconds, units: durationUnits) }

    package static func text(size: Int64) -> String { write(size, units: sizeUnits) }

    /// A positive number, which may have a fraction, and a unit, which may stand apart.
    private static func read(_ text: String, units: [(name: String, worth: Int64)], atMost limit: Int64) -> Int64? {
        let digits = text.utf8.prefix { $0.isDigit || $0 == UInt8(ascii: ".") }
        let unit = String(decoding: text.utf8.dropFirst(digits.count).drop { $0 == UInt8(ascii: " ") }, as: UTF8.self)
        guard let worth = units.first(where: { $0.name == unit })?.worth,
            let number = Double(String(decoding: digits, as: UTF8.self)),
            let value = Int64(exactly: (number * Double(worth)).rounded()), (1...limit).contains(value)
        else { return nil }
        return value
    }

    /// In the largest unit that leaves no remainder.
    private static func write(_ value: Int64, units: [(name: String, worth: Int64)]) -> String {
        let unit = units.first { value % $0.worth == 0 } ?? units[units.count - 1]
        return "\(value / unit.worth)\(unit.name)"
    }
}
