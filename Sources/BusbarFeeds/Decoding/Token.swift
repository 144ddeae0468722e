import BusbarJSON
import BusbarProtocol

/// One item of MessagePack or CBOR, or the beginning of one that holds others.
enum Token {
    case null
    case bool(Bool)
    case unsigned(UInt64)
    /// Minus one, less this.
    case negative(UInt64)
    /// The digits of an integer of any size, with its sign.
    case digits(Bytes)
    case single(Float)
    case double(Double)
    case text(Bytes)
    case bytes(Bytes)
    /// RFC 3339.
    case time(Bytes)
    /// Without a count, it runs until an `end`.
    case array(count: Int?)
    case map(count: Int?)
    case end
}

/// Reads a body token by token, and spends no memory on what a token only claims.
protocol TokenReader {
    static var formatName: String { get }

    /// What has not been read.
    var rest: Bytes { get }

    mutating func next() throws(Fault) -> Token
}

extension TokenReader {
    static func malformed(_ reason: String) -> Fault {
        Fault(.badRequest, "The body cannot be read as \(formatName): \(reason).")
    }

    static var cutShort: Fault { malformed("it is cut short") }

    /// The time in UTC, with 3, 6 or 9 decimals.
    static func time(seconds: Int64, nanoseconds: UInt32) throws(Fault) -> Token {
        let range = Timestamp.earliest.microseconds / 1_000_000...Timestamp.latest.microseconds / 1_000_000
        guard range.contains(seconds), nanoseconds < 1_000_000_000 else {
            throw malformed("a time is not in the years 0 to 9999, or has too many nanoseconds")
        }
        let (microseconds, beyond) = nanoseconds.quotientAndRemainder(dividingBy: 1000)
        guard beyond != 0 else {
            return .time(Buffer.build { $0.append(Timestamp(microseconds: seconds * 1_000_000 + Int64(microseconds))) })
        }
        let whole = Buffer.build { $0.append(Timestamp(microseconds: seconds * 1_000_000)) }
        return .time(
            Buffer.build { text in
                text.append(whole.slice(0..<whole.count - "000Z".utf8.count))
                text.append(decimal: UInt64(nanoseconds), width: 9)
                text.append("Z")
            })
    }
}
