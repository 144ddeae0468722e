import FoundationEssentials

/// A type that states its own JSON Schema, for `bus.describe`. Adopt it where decoding checks more than the type shows.
public protocol JSONSchemaProviding {
    /// The schema of this type's JSON, such as `["type": "integer", "minimum": 1]`.
    static var jsonSchema: JSON { get }
    /// Some value that the schema admits.
    static var jsonExample: JSON { get }
}

/// Learns a type's JSON Schema by pretending to decode it and noting what it asks for.
///
/// The values that it hands out come from an example where there is one, so that a type's own checks pass.
package final class SchemaProbe {
    fileprivate var schema: JSON = [:]
    fileprivate var members: [(name: String, probe: SchemaProbe, isOptional: Bool)] = []
    fileprivate var element: SchemaProbe?
    fileprivate let example: JSON?
    fileprivate let depth: Int

    /// Where a type that contains itself is cut off.
    fileprivate static let depthLimit = 8

    fileprivate init(example: JSON?, depth: Int) {
        self.example = example
        self.depth = depth
    }

    /// The schema of the associated values of an enum's case.
    package static func schema(of type: (some Decodable).Type, case name: String, example: JSON) -> JSON {
        let root = SchemaProbe(example: [name: example], depth: 0)
        guard (try? root.decode(type)) != nil, let data = root.members.first?.probe else { return shape(of: example) }
        return data.result
    }

    private var result: JSON {
        var result = schema
        if let element { result["items"] = element.result }
        guard schema["type"] == "object", schema["additionalProperties"] == false else { return result }
        result["properties"] = .object(JSON.Object(members.map { ($0.name, $0.probe.result(orNull: $0.isOptional)) }))
        result["required"] = .array(members.filter { !$0.isOptional }.map { .string($0.name) })
        return result
    }

    private func result(orNull: Bool) -> JSON {
        var result = result
        if orNull, let type = result["type"], type.string != nil { result["type"] = [type, "null"] }
        if orNull, let values = result["enum"]?.array { result["enum"] = .array(values + [.null]) }
        return result
    }

    /// All that an example alone can tell.
    private static func shape(of example: JSON?) -> JSON {
        switch example {
        case .bool: ["type": "boolean"]
        case .number: ["type": "number"]
        case .string: ["type": "string"]
        case .array: ["type": "array"]
        case .object: ["type": "object"]
        case .null, nil: [:]
        }
    }

    fileprivate func decode<Value: Decodable>(_ type: Value.Type) throws -> Value {
        if let (schema, sample) = Self.known(type) {
            self.schema = schema
            return try (try? example?.decode(type)) ?? sample.decode(type)
        }
        do {
            guard depth < Self.depthLimit else { throw JSONError(.tooDeep, "The type contains itself.") }
            return try Value(from: ProbeDecoder(probe: self))
        } catch {
            schema = Self.shape(of: example)
            members = []
            element = nil
            guard let example else { throw error }
            return try example.decode(type)
        }
    }

    private static func known(_ type: Any.Type) -> (schema: JSON, sample: JSON)? {
        switch type {
        case let type as any JSONSchemaProviding.Type: (type.jsonSchema, type.jsonExample)
        case is JSON.Type: ([:], .null)
        case is Bool.Type: (["type": "boolean"], false)
        case is String.Type: (["type": "string"], "")
        case let type as any FixedWidthInteger.Type: (range(of: type), 1)
        case is any BinaryFloatingPoint.Type, is Decimal.Type: (["type": "number"], 1)
        case is Date.Type: (["type": "string", "format": "date-time"], "2026-01-01T00:00:00Z")
        case is UUID.Type: (["type": "string", "format": "uuid"], "00000000-0000-0000-0000-000000000000")
        case is URL.Type: (["type": "string", "format": "uri"], "about:blank")
        case is Data.Type: (["type": "string", "contentEncoding": "base64"], "")
        case let type as any (CaseIterable & Encodable).Type: cases(of: type)
        default: nil
        }
    }

    private static func range<Value: FixedWidthInteger>(of type: Value.Type) -> JSON {
        ["type": "integer", "minimum": JSON(type.min), "maximum": JSON(type.max)]
    }

    private static func cases<Value: CaseIterable & Encodable>(of type: Value.Type) -> (JSON, JSON)? {
        let values = type.allCases.compactMap { try? JSON(encoding: $0) }
        return values.first.map { (["enum": .array(values)], $0) }
    }

    fileprivate func member(_ name: String, isOptional: Bool = false) -> SchemaProbe {
        if let known = members.first(where: { $0.name == name }) { return known.probe }
        let probe = SchemaProbe(example: example?[name], depth: depth + 1)
        members.append((name, probe, isOptional))
        return probe
    }
}

private struct ProbeDecoder: Decoder, SingleValueDecodingContainer, UnkeyedDecodingContainer {
    let probe: SchemaProbe
    let codingPath: [any CodingKey] = []
    var userInfo: [CodingUserInfoKey: Any] { [:] }

    func container<Key>(keyedBy type: Key.Type) -> KeyedDecodingContainer<Key> {
        probe.schema = ["type": "object", "additionalProperties": false]
        return KeyedDecodingContainer(ProbeMembers(probe: probe))
    }

    func singleValueContainer() -> any SingleValueDecodingContainer { self }
    func decodeNil() -> Bool { false }

    func decode<T: Decodable>(_ type: T.Type) throws -> T {
        try (probe.schema["type"] == "array" ? next() : probe).decode(type)
    }

    // As an array it has one element, which stands for all.

    func unkeyedContainer() -> any UnkeyedDecodingContainer {
        probe.schema = ["type": "array"]
        return self
    }

    var count: Int? { nil }
    var currentIndex: Int { probe.element == nil ? 0 : 1 }
    var isAtEnd: Bool { probe.element != nil || probe.depth + 2 >= SchemaProbe.depthLimit }

    private func next() -> SchemaProbe {
        let element = SchemaProbe(example: probe.example?.array?.first, depth: probe.depth + 1)
        probe.element = element
        return element
    }

    func nestedContainer<Key>(keyedBy type: Key.Type) -> KeyedDecodingContainer<Key> {
        ProbeDecoder(probe: next()).container(keyedBy: type)
    }

    func nestedUnkeyedContainer() -> any UnkeyedDecodingContainer { ProbeDecoder(probe: next()).unkeyedContainer() }
    func superDecoder() -> any Decoder { ProbeDecoder(probe: next()) }
}

private struct ProbeMembers<Key: CodingKey>: KeyedDecodingContainerProtocol {
    let probe: SchemaProbe
    let codingPath: [any CodingKey] = []

    /// Only dictionaries and enums ask, and the example shows just some of the members that they admit.
    var allKeys: [Key] {
        probe.schema = ["type": "object"]
        return (probe.example?.object ?? JSON.Object()).compactMap { Key(stringValue: $0.name) }
    }

    /// A type asks this of the members that it can do without.
    func contains(_ key: Key) -> Bool {
        _ = probe.member(key.stringValue, isOptional: true)
        return true
    }

    func decodeNil(forKey key: Key) -> Bool { false }
    func decode<T: Decodable>(_ type: T.Type, forKey key: Key) throws -> T {
        try probe.member(key.stringValue).decode(type)
    }

    func decodeIfPresent<T: Decodable>(_ type: T.Type, forKey key: Key) -> T? {
        try? probe.member(key.stringValue, isOptional: true).decode(type)
    }

    func nestedContainer<Nested>(keyedBy type: Nested.Type, forKey key: Key) -> KeyedDecodingContainer<Nested> {
        ProbeDecoder(probe: probe.member(key.stringValue)).container(keyedBy: type)
    }

    func nestedUnkeyedContainer(forKey key: Key) -> any UnkeyedDecodingContainer {
        ProbeDecoder(probe: probe.member(key.stringValue)).unkeyedContainer()
    }

    func superDecoder() -> any Decoder { ProbeDecoder(probe: probe.member("super")) }
    func superDecoder(forKey key: Key) -> any Decoder { ProbeDecoder(probe: probe.member(key.stringValue)) }
}
