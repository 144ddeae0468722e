import FoundationEssentials

extension JSON {
    /// The JSON that Busbar writes for a value. A `Date` becomes an RFC 3339 string, and `Data` becomes Base64.
    public init(encoding value: some Encodable) throws(JSONError) {
        self.init(try ValueEncoder().encode(value))
    }

    /// The value as a type of yours. Members that the type does not know are ignored.
    public func decode<Value: Decodable>(_ type: Value.Type = Value.self) throws(JSONError) -> Value {
        try ValueDecoder().decode(type, from: raw)
    }
}

/// Busbar's own coders take a shorter way, which keeps every digit. This one serves other coders.
extension JSON: Codable {
    public init(from decoder: any Decoder) throws {
        let container = try decoder.singleValueContainer()
        if container.decodeNil() {
            self = .null
        } else if let value = try? container.decode(Bool.self) {
            self = .bool(value)
        } else if let value = try? container.decode(Int.self) {
            self.init(value)
        } else if let value = try? container.decode(Double.self) {
            self.init(floatLiteral: value)
        } else if let value = try? container.decode(String.self) {
            self = .string(value)
        } else if let value = try? container.decode([JSON].self) {
            self = .array(value)
        } else {
            let members = try container.decode([String: JSON].self).sorted { $0.key < $1.key }
            self = .object(Object(members.map { ($0.key, $0.value) }))
        }
    }

    public func encode(to encoder: any Encoder) throws {
        var container = encoder.singleValueContainer()
        switch self {
        case .null: try container.encodeNil()
        case .bool(let value): try container.encode(value)
        case .number(let value):
            if let whole = value.int { try container.encode(whole) } else { try container.encode(value.double) }
        case .string(let value): try container.encode(value)
        case .array(let value): try container.encode(value)
        case .object(let value): try container.encode(Dictionary(value.map { ($0.name, $0.value) }) { $1 })
        }
    }
}

/// The types whose own `Codable` form is not the JSON that other languages expect, or loses something.
enum SpecialTypes {
    private static let all =
        ([JSON.self, RawJSON.self, Bytes.self, Date.self, Data.self, URL.self, Decimal.self] as [Any.Type]).map(
            ObjectIdentifier.init)

    static func contains(_ type: Any.Type) -> Bool { all.contains(ObjectIdentifier(type)) }
}

/// A step of a coding path.
struct PathKey: CodingKey {
    let stringValue: String
    let intValue: Int?

    init(stringValue: String) {
        self.stringValue = stringValue
        self.intValue = nil
    }

    init(intValue: Int) {
        self.stringValue = String(intValue)
        self.intValue = intValue
    }
}

extension [any CodingKey] {
    /// The path as people write it, such as `data.items[2].sku`.
    func spelled(from root: String) -> String {
        reduce(root) { path, key in
            if let index = (key as? PathKey)?.intValue { return "\(path)[\(index)]" }
            let name = String(key.stringValue.unicodeScalars.prefix(80))
            return path.isEmpty ? name : "\(path).\(name)"
        }
    }
}
