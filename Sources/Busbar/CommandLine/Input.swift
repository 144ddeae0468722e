import BusbarDaemon
import BusbarJSON
import BusbarProtocol
import BusbarSystem

/// A subcommand's operands and flags, as they were given.
struct Input: Sendable {
    let application: Application
    var operands: [String] = []
    var values: [String: [String]] = [:]
    var usage = ""

    func has(_ flag: Flag) -> Bool { values[flag.name] != nil }

    func all(_ flag: Flag) -> [String] { values[flag.name] ?? [] }

    subscript(flag: Flag) -> String? { all(flag).last }

    /// A flag's value as `read` takes it. `expectation` follows "must be".
    func value<Value>(_ flag: Flag, _ expectation: String, read: (String) -> Value?) throws(Exit) -> Value? {
        guard let text = self[flag] else { return nil }
        guard let value = read(text) else { throw misuse("\(flag.name) must be \(expectation).") }
        return value
    }

    func number(_ flag: Flag, in range: ClosedRange<Int> = 0...Int.max) throws(Exit) -> Int? {
        let bounds =
            range.upperBound == .max ? "\(range.lowerBound) or more" : "from \(range.lowerBound) to \(range.upperBound)"
        return try value(flag, "a whole number, \(bounds)") { Int($0).flatMap { range.contains($0) ? $0 : nil } }
    }

    /// A bare number is seconds.
    func duration(_ flag: Flag) throws(Exit) -> Duration? {
        try value(flag, Quantity.durationExpectation) { Quantity.duration($0) ?? Quantity.duration($0 + "s") }
    }

    /// RFC 3339, a local time, or a duration ago.
    func time(_ flag: Flag) throws(Exit) -> Timestamp? {
        let expectation =
            #"a time such as "2026-01-31T09:30:00Z", a local one such as "2026-01-31 09:30", or a duration ago such as "2h""#
        return try value(flag, expectation) { text in
            Timestamp(rfc3339: Bytes(text)) ?? Timestamp(local: text)
                ?? Quantity.duration(text).map { SystemClock.time - $0 }
        }
    }

    /// A command's arguments: one JSON object, or `name=value` pairs whose values are JSON where they parse as that.
    func data(from words: some Collection<String>) throws(Exit) -> RawJSON {
        if words.count == 1, let text = words.first, text.drop(while: \.isWhitespace).hasPrefix("{") {
            do { return try RawJSON(validating: Bytes(text)) } catch { throw misuse("The data is not JSON. \(error)") }
        }
        var data = JSON.Object()
        for word in words {
            guard let equals = word.firstIndex(of: "="), equals != word.startIndex else {
                throw misuse("\(word.quoted) is neither a JSON object nor a name=value pair.")
            }
            let (name, value) = (String(word[..<equals]), String(word[equals...].dropFirst()))
            guard data[name] == nil else { throw misuse("The argument \(name.quoted) is given twice.") }
            data[name] = (try? JSON(parsing: value)) ?? .string(value)
        }
        return JSON.object(data).raw
    }

    func misuse(_ message: String) -> Exit { Exit(.usage, "\(message)\n\(usage)") }
}
