/// A value that is handed out again and again by generic code. Its method finds the value's type in the object, where
/// other code would search the runtime's generic metadata for it.
final class Kept<Value> {
    private let value: Value

    init(_ value: Value) {
        self.value = value
    }

    @inline(never) private func get() -> Value { value }

    /// The value of an object that is known to be of this class.
    @inline(__always)
    static func value(of object: Unmanaged<AnyObject>) -> Value {
        object._withUnsafeGuaranteedRef { unsafeDowncast($0, to: Kept.self).get() }
    }
}

/// Keeps what a coder has made for a type of coding key, such as a keyed container. Making one costs an allocation and
/// several searches of the runtime's generic metadata: more than all the rest of coding a small value.
struct KeyCache: ~Copyable {
    private struct Entry {
        var keyType = ObjectIdentifier(Never.self)
        var node = 0
        var name = Bytes()
        var kept: AnyObject?
    }

    private var entries: [Entry]

    /// `size` is a power of two.
    init(size: Int) {
        entries = Array(repeating: Entry(), count: size)
    }

    /// Lends the ``Kept`` of a key type, a node and a name. Nothing checks what it holds, so each cache must
    /// keep one kind of value for a key type.
    @inline(__always)
    mutating func kept(for keyType: Any.Type, node: Int, name: Bytes = Bytes(), make: () -> AnyObject)
        -> Unmanaged<AnyObject>
    {
        let identity = ObjectIdentifier(keyType)
        let mixed = (UInt64(UInt(bitPattern: identity)) &+ name.word(at: 0)) &* 0x9E37_79B9_7F4A_7C15
        let index = (Int(mixed >> 48) &+ node) & (entries.count &- 1)
        if entries[index].keyType != identity || entries[index].node != node || entries[index].name.unowned != name {
            replace(at: index, with: Entry(keyType: identity, node: node, name: name.detached(), kept: make()))
        }
        return .passUnretained(entries[index].kept.unsafelyUnwrapped)
    }

    @inline(never)
    private mutating func replace(at index: Int, with entry: consuming Entry) {
        entries[index] = entry
    }
}
