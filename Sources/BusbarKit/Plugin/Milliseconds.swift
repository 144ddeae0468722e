import BusbarJSON

/// A length of time as an argument: a whole number of milliseconds, from 1 to a hundred years.
///
/// Anything else is `bad_data` before the use case runs.
public struct Milliseconds: Codable, Hashable, Sendable, ExpressibleByIntegerLiteral, JSONSchemaProviding {
    /// The number of milliseconds.
    public let count: Int

    package static let longest = 3_155_760_000_000

    public static var jsonSchema: JSON { ["type": "integer", "minimum": 1, "maximum": JSON(longest)] }
    public static var jsonExample: JSON { 1000 }

    /// That many milliseconds, or the nearest number in range.
    public init(_ count: Int) {
        self.count = min(max(count, 1), Self.longest)
    }

    public init(integerLiteral count: Int) {
        self.init(count)
    }

    public init(from decoder: any Decoder) throws {
        let container = try decoder.singleValueContainer()
        guard let count = try? container.decode(Int.self), (1...Self.longest).contains(count) else {
            let reason = "must be a whole number of milliseconds from 1 to \(Self.longest)."
            throw DecodingError.dataCorruptedError(in: container, debugDescription: reason)
        }
        self.count = count
    }

    public func encode(to encoder: any Encoder) throws {
        try count.encode(to: encoder)
    }

    /// The same length as a `Duration`.
    public var duration: Duration { .milliseconds(count) }
}
