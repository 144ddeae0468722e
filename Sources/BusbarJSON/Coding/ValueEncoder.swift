import FoundationEssentials

/// Writes `Encodable` values as JSON text. One instance serves many values, one after another.
///
/// `Encodable` lets a type go back to a container that it has left, so the pieces are first noted as a tree of nodes
/// over one buffer, and joined at the end.
package final class ValueEncoder {
    enum Shape {
        case scalar
        case object
        case array
    }

    private struct Node {
        /// The member's name with its quotes; empty in an array.
        var name: Range<Int>
        var scalar = 0..<0
        var shape = Shape.object
        var parent: Int
        var firstChild = 0
        var lastChild = 0
        var nextSibling = 0
        var childCount = 0
    }

    var containers: KeyCache
    private var nodes = NodeList<Node>()
    private var pieces = Buffer()
    private var output = Buffer()

    /// Deep enough for any value that a request can carry, and far too shallow to exhaust a thread's stack.
    private static let depthLimit = 128
    private var depth = 0

    /// One that `isReused` takes longer to make, and is quicker from its second value on.
    package init(isReused: Bool = false) {
        containers = KeyCache(size: isReused ? 512 : 8)
    }

    package func encode(_ value: some Encodable) throws(JSONError) -> RawJSON {
        try note(value)
        return joined(0)
    }

    package func append(_ value: some Encodable, to buffer: inout Buffer) throws(JSONError) {
        try note(value)
        join(0, into: &buffer)
    }

    /// The name of an enum's case, and its associated values as an object.
    package func encodeCase<Value: Encodable>(_ value: Value) throws(JSONError) -> (name: Bytes, data: RawJSON) {
        try note(value)
        let (name, data) = try partsOfCase(Value.self)
        return (
            pieces.lend(name) { RawJSON(trusted: $0).string?.detached() ?? Bytes() }, data.map(joined) ?? .emptyObject
        )
    }

    /// Appends an enum's case as `{"name": …, "data": {…}}`.
    package func append<Value: Encodable>(case value: Value, to buffer: inout Buffer) throws(JSONError) {
        try note(value)
        let (name, data) = try partsOfCase(Value.self)
        buffer.append(#"{"name":"#)
        pieces.lend(name) { buffer.append($0) }
        buffer.append(#","data":"#)
        if let data { join(data, into: &buffer) } else { buffer.append("{}") }
        buffer.append("}")
    }

    @inline(__always)
    private func note<Value: Encodable>(_ value: Value) throws(JSONError) {
        nodes.removeAll()
        nodes.append(Node(name: 0..<0, parent: 0))
        pieces.removeAll()
        do {
            try encode(value, at: 0)
        } catch {
            throw Self.explain(error, in: Value.self)
        }
    }

    @inline(never)
    private static func explain(_ error: any Error, in type: Any.Type) -> JSONError {
        error as? JSONError ?? JSONError(.mismatch, "\(type) cannot be encoded: \(error)")
    }

    private func partsOfCase(_ type: Any.Type) throws(JSONError) -> (name: Range<Int>, data: Int?) {
        let root = nodes[0]
        if root.shape == .object, root.childCount == 1, nodes[root.firstChild].shape == .object {
            return (nodes[root.firstChild].name, root.firstChild)
        }
        if root.shape == .scalar, pieces.lend(root.scalar, to: { $0.kind(at: 0) }) == .string {
            return (root.scalar, nil)
        }
        throw JSONError(.mismatch, "\(type) must be an enum with the Codable form that the compiler gives it.")
    }

    private func joined(_ node: Int) -> RawJSON {
        output.removeAll()
        join(node, into: &output)
        return RawJSON(trusted: output.bytes())
    }

    @inline(__always)
    private func join(_ node: Int, into buffer: inout Buffer) {
        guard nodes[node].shape == .scalar else { return joinChildren(of: node, into: &buffer) }
        pieces.lend(nodes[node].scalar) { buffer.append($0) }
    }

    private func joinChildren(of node: Int, into buffer: inout Buffer) {
        let (isObject, first) = (nodes[node].shape == .object, nodes[node].firstChild)
        buffer.append(isObject ? UInt8(ascii: "{") : UInt8(ascii: "["))
        var child = first
        while child != 0 {
            if child != first { buffer.append(UInt8(ascii: ",")) }
            if isObject {
                pieces.lend(nodes[child].name) { buffer.append($0) }
                buffer.append(UInt8(ascii: ":"))
            }
            join(child, into: &buffer)
            child = nodes[child].nextSibling
        }
        buffer.append(isObject ? UInt8(ascii: "}") : UInt8(ascii: "]"))
    }
}

// MARK: Nodes

extension ValueEncoder {
    func childCount(of node: Int) -> Int { nodes[node].childCount }

    func set(_ shape: Shape, at node: Int) { nodes[node].shape = shape }

    func addMember(_ name: consuming String, to parent: Int) -> Int {
        let start = pieces.count
        name.withUTF8 { Bytes.lend(UnsafeRawBufferPointer($0)) { pieces.append(quoted: $0) } }
        return addChild(to: parent, name: start..<pieces.count)
    }

    func addElement(to parent: Int) -> Int { addChild(to: parent, name: 0..<0) }

    @inline(__always)
    private func addChild(to parent: Int, name: Range<Int>) -> Int {
        let child = nodes.count
        nodes.append(Node(name: name, parent: parent))
        if nodes[parent].childCount == 0 {
            nodes[parent].firstChild = child
        } else {
            nodes[nodes[parent].lastChild].nextSibling = child
        }
        nodes[parent].lastChild = child
        nodes[parent].childCount += 1
        return child
    }

    func path(to node: Int) -> [any CodingKey] {
        guard node != 0 else { return [] }
        let parent = nodes[node].parent
        if nodes[parent].shape == .array { return path(to: parent) + [PathKey(intValue: nodes[parent].childCount - 1)] }
        let name = pieces.lend(nodes[node].name) { RawJSON(trusted: $0).string?.string }
        return path(to: parent) + [PathKey(stringValue: name ?? "")]
    }

    @inline(__always)
    func write(at node: Int, _ body: (inout Buffer) -> Void) {
        let start = pieces.count
        body(&pieces)
        nodes[node].shape = .scalar
        nodes[node].scalar = start..<pieces.count
    }

    @inline(never)
    func unwritable(at node: Int, _ reason: String) -> JSONError {
        JSONError(.mismatch, "\(path(to: node).spelled(from: "value")) cannot be written as JSON: \(reason).")
    }

    @inline(__always)
    func encode<Value: Encodable>(_ value: Value, at node: Int) throws {
        if SpecialTypes.contains(Value.self) { return try encode(special: value, at: node) }
        guard depth < Self.depthLimit else { throw unwritable(at: node, "it nests too deep") }
        depth += 1
        defer { depth -= 1 }
        try value.encode(to: NodeEncoder(encoder: self, node: node))
    }

    @inline(never)
    private func encode<Value: Encodable>(special value: Value, at node: Int) throws {
        if Value.self == JSON.self {
            write(at: node) { $0.append(value: unsafeBitCast(value, to: JSON.self)) }
        } else if Value.self == Date.self {
            guard let time = Timestamp(value as! Date) else { throw unwritable(at: node, "the year is not 0 to 9999") }
            write(at: node) { $0.append(quoted: time.description) }
        } else if Value.self == Data.self {
            write(at: node) { $0.append(quoted: (value as! Data).base64EncodedString()) }
        } else if Value.self == URL.self {
            write(at: node) { $0.append(quoted: (value as! URL).absoluteString) }
        } else if Value.self == Decimal.self {
            guard (value as! Decimal).isFinite else { throw unwritable(at: node, "it is not a number") }
            write(at: node) { $0.append(text: (value as! Decimal).description) }
        }
    }
}
