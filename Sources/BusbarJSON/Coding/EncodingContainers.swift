/// One value of a `ValueEncoder`, as `Encodable` types see it.
struct NodeEncoder: Encoder, SingleValueEncodingContainer {
    let encoder: ValueEncoder
    let node: Int

    var codingPath: [any CodingKey] { encoder.path(to: node) }
    var userInfo: [CodingUserInfoKey: Any] { [:] }

    func container<Key>(keyedBy type: Key.Type) -> KeyedEncodingContainer<Key> { encoder.container(at: node) }

    func unkeyedContainer() -> any UnkeyedEncodingContainer {
        encoder.set(.array, at: node)
        return ElementEncoder(encoder: encoder, node: node)
    }

    func singleValueContainer() -> any SingleValueEncodingContainer { self }

    func encodeNil() { encoder.write(at: node) { $0.append("null") } }
    func encode(_ value: Bool) { encoder.write(at: node) { $0.append(value ? "true" : "false") } }
    func encode(_ value: String) { encoder.write(at: node) { $0.append(quoted: value) } }
    func encode(_ value: Double) throws { try encode(real: value) }
    func encode(_ value: Float) throws { try encode(real: value) }
    func encode<T: Encodable>(_ value: T) throws { try encoder.encode(value, at: node) }

    @inline(__always)
    func encode<T: Encodable & FixedWidthInteger>(_ value: T) {
        encoder.write(at: node) { buffer in
            if let small = Int64(exactly: value) {
                buffer.append(decimal: small)
            } else {
                buffer.append(text: "\(value)")
            }
        }
    }

    private func encode(real value: some BinaryFloatingPoint & CustomStringConvertible) throws {
        guard value.isFinite else { throw encoder.unwritable(at: node, "it is \(value)") }
        encoder.write(at: node) { $0.append(text: value.description) }
    }
}

extension ValueEncoder {
    /// A container is only its encoder and a node's number, so one made for that key type and number will do again.
    @inline(__always)
    fileprivate func container<Key>(at node: Int) -> KeyedEncodingContainer<Key> {
        Kept.value(of: containers.kept(for: Key.self, node: node) { newContainer(Key.self, at: node) })
    }

    @inline(never)
    private func newContainer<Key: CodingKey>(_ type: Key.Type, at node: Int) -> AnyObject {
        Kept(KeyedEncodingContainer(MemberEncoder<Key>(owner: .passUnretained(self), node: node)))
    }
}

private struct MemberEncoder<Key: CodingKey>: KeyedEncodingContainerProtocol {
    /// The encoder keeps its containers, and so outlives them.
    let owner: Unmanaged<ValueEncoder>
    let node: Int

    var codingPath: [any CodingKey] { owner.takeUnretainedValue().path(to: node) }

    @inline(__always)
    private func add<Result>(_ key: some CodingKey, _ body: (NodeEncoder) throws -> Result) rethrows -> Result {
        try owner._withUnsafeGuaranteedRef {
            try body(NodeEncoder(encoder: $0, node: $0.addMember(key.stringValue, to: node)))
        }
    }

    func encodeNil(forKey key: Key) { add(key) { $0.encodeNil() } }
    func encode(_ value: Bool, forKey key: Key) { add(key) { $0.encode(value) } }
    func encode(_ value: String, forKey key: Key) { add(key) { $0.encode(value) } }
    func encode(_ value: Double, forKey key: Key) throws { try add(key) { try $0.encode(value) } }
    func encode(_ value: Int, forKey key: Key) { add(key) { $0.encode(value) } }
    func encode(_ value: Int64, forKey key: Key) { add(key) { $0.encode(value) } }
    func encode<T: Encodable>(_ value: T, forKey key: Key) throws { try add(key) { try $0.encode(value) } }

    func nestedContainer<Nested>(keyedBy type: Nested.Type, forKey key: Key) -> KeyedEncodingContainer<Nested> {
        add(key) { $0.container(keyedBy: type) }
    }

    func nestedUnkeyedContainer(forKey key: Key) -> any UnkeyedEncodingContainer { add(key) { $0.unkeyedContainer() } }
    func superEncoder() -> any Encoder { add(PathKey(stringValue: "super")) { $0 } }
    func superEncoder(forKey key: Key) -> any Encoder { add(key) { $0 } }
}

private struct ElementEncoder: UnkeyedEncodingContainer {
    let encoder: ValueEncoder
    let node: Int

    var codingPath: [any CodingKey] { encoder.path(to: node) }
    var count: Int { encoder.childCount(of: node) }

    private func element() -> NodeEncoder { NodeEncoder(encoder: encoder, node: encoder.addElement(to: node)) }

    func encodeNil() { element().encodeNil() }
    func encode<T: Encodable>(_ value: T) throws { try element().encode(value) }
    func nestedContainer<Key>(keyedBy type: Key.Type) -> KeyedEncodingContainer<Key> {
        element().container(keyedBy: type)
    }
    func nestedUnkeyedContainer() -> any UnkeyedEncodingContainer { element().unkeyedContainer() }
    func superEncoder() -> any Encoder { element() }
}
