/// One value of a `ValueDecoder`, as `Decodable` types see it.
struct NodeDecoder: Decoder, SingleValueDecodingContainer {
    let decoder: ValueDecoder
    let node: Int

    var codingPath: [any CodingKey] { decoder.path(to: node) }
    var userInfo: [CodingUserInfoKey: Any] { [:] }

    func container<Key>(keyedBy type: Key.Type) throws -> KeyedDecodingContainer<Key> {
        try decoder.container(at: node)
    }

    func unkeyedContainer() throws -> any UnkeyedDecodingContainer {
        ElementDecoder(decoder: decoder, node: node, elements: try decoder.children(of: node, as: .array))
    }

    func singleValueContainer() -> any SingleValueDecodingContainer { self }

    func decodeNil() -> Bool { decoder.kind(of: node) == .null }
    func decode(_ type: Bool.Type) throws -> Bool { try decoder.bool(at: node) }
    func decode(_ type: String.Type) throws -> String { try decoder.string(at: node) }
    func decode(_ type: Double.Type) throws -> Double { try decoder.real(at: node) }
    func decode(_ type: Float.Type) throws -> Float { try decoder.real(at: node) }
    func decode<T: Decodable & FixedWidthInteger>(_ type: T.Type) throws -> T { try decoder.integer(at: node) }
    func decode<T: Decodable>(_ type: T.Type) throws -> T { try decoder.decode(type, at: node) }
}

extension ValueDecoder {
    /// A container is only its decoder and a node's number, so one made for that key type and number will do again.
    @inline(__always)
    fileprivate func container<Key>(at node: Int) throws -> KeyedDecodingContainer<Key> {
        _ = try children(of: node, as: .object)
        return Kept.value(of: containers.kept(for: Key.self, node: node) { newContainer(Key.self, at: node) })
    }

    @inline(never)
    private func newContainer<Key: CodingKey>(_ type: Key.Type, at node: Int) -> AnyObject {
        Kept(KeyedDecodingContainer(MemberDecoder<Key>(owner: .passUnretained(self), node: node)))
    }

    /// Every enum asks this, to learn its case.
    @inline(__always)
    fileprivate func keys<Key: CodingKey>(at node: Int) -> [Key] {
        guard node == 0, isCase else { return newKeys(at: node) }
        return Kept.value(of: caseKeys.kept(for: Key.self, node: 0, name: caseName.unowned) { newCaseKeys(Key.self) })
    }

    @inline(never)
    private func newCaseKeys<Key: CodingKey>(_ type: Key.Type) -> AnyObject { Kept<[Key]>(newKeys(at: 0)) }

    @inline(never)
    private func newKeys<Key: CodingKey>(at node: Int) -> [Key] {
        (nodes[node].children ?? 0..<0).compactMap { Key(stringValue: name(of: $0).string) }
    }
}

private struct MemberDecoder<Key: CodingKey>: KeyedDecodingContainerProtocol {
    /// The decoder keeps its containers, and so outlives them.
    let owner: Unmanaged<ValueDecoder>
    let node: Int

    var codingPath: [any CodingKey] { owner.takeUnretainedValue().path(to: node) }
    var allKeys: [Key] { owner._withUnsafeGuaranteedRef { $0.keys(at: node) } }

    func contains(_ key: Key) -> Bool { owner._withUnsafeGuaranteedRef { $0.member(key.stringValue, of: node) != nil } }

    /// Reads a member that must be there.
    @inline(__always)
    private func read<Value>(_ key: Key, _ body: (NodeDecoder) throws -> Value) throws -> Value {
        try owner._withUnsafeGuaranteedRef { decoder in
            guard let member = decoder.member(key.stringValue, of: node) else { throw missing(key) }
            return try body(NodeDecoder(decoder: decoder, node: member))
        }
    }

    @inline(never)
    private func missing(_ key: Key) -> DecodingError {
        .keyNotFound(key, .init(codingPath: codingPath, debugDescription: "is missing."))
    }

    func decodeNil(forKey key: Key) throws -> Bool { try read(key) { $0.decodeNil() } }
    func decode(_ type: Bool.Type, forKey key: Key) throws -> Bool { try read(key) { try $0.decode(type) } }
    func decode(_ type: String.Type, forKey key: Key) throws -> String { try read(key) { try $0.decode(type) } }
    func decode(_ type: Double.Type, forKey key: Key) throws -> Double { try read(key) { try $0.decode(type) } }
    func decode(_ type: Int.Type, forKey key: Key) throws -> Int { try read(key) { try $0.decode(type) } }
    func decode(_ type: Int64.Type, forKey key: Key) throws -> Int64 { try read(key) { try $0.decode(type) } }
    func decode<T: Decodable>(_ type: T.Type, forKey key: Key) throws -> T { try read(key) { try $0.decode(type) } }

    func nestedContainer<Nested>(keyedBy type: Nested.Type, forKey key: Key) throws -> KeyedDecodingContainer<Nested> {
        try read(key) { try $0.container(keyedBy: type) }
    }

    func nestedUnkeyedContainer(forKey key: Key) throws -> any UnkeyedDecodingContainer {
        try read(key) { try $0.unkeyedContainer() }
    }

    func superDecoder(forKey key: Key) throws -> any Decoder { try read(key) { $0 } }

    func superDecoder() -> any Decoder {
        let decoder = owner.takeUnretainedValue()
        return NodeDecoder(decoder: decoder, node: decoder.member("super", of: node) ?? node)
    }
}

private struct ElementDecoder: UnkeyedDecodingContainer {
    let decoder: ValueDecoder
    let node: Int
    let elements: Range<Int>
    var currentIndex = 0

    var codingPath: [any CodingKey] { decoder.path(to: node) }
    var count: Int? { elements.count }
    var isAtEnd: Bool { currentIndex == elements.count }

    private func peek() throws -> NodeDecoder {
        guard !isAtEnd else {
            let reason = "must have more than \(elements.count) elements."
            throw DecodingError.valueNotFound(JSON.self, .init(codingPath: codingPath, debugDescription: reason))
        }
        return NodeDecoder(decoder: decoder, node: elements.lowerBound + currentIndex)
    }

    /// Moves on only if `read` succeeds, so that a type may try one reading after another.
    private mutating func take<Value>(_ read: (NodeDecoder) throws -> Value) throws -> Value {
        let value = try read(peek())
        currentIndex += 1
        return value
    }

    mutating func decodeNil() throws -> Bool { try peek().decodeNil() && take { _ in true } }
    mutating func decode<T: Decodable>(_ type: T.Type) throws -> T { try take { try $0.decode(type) } }

    mutating func nestedContainer<Nested>(keyedBy type: Nested.Type) throws -> KeyedDecodingContainer<Nested> {
        try take { try $0.container(keyedBy: type) }
    }

    mutating func nestedUnkeyedContainer() throws -> any UnkeyedDecodingContainer {
        try take { try $0.unkeyedContainer() }
    }
    mutating func superDecoder() throws -> any Decoder { try take { $0 } }
}
