/// Keeps a coder's keyed containers for use again, since making one costs an allocation and several searches of the
/// runtime's generic metadata: more than all the rest of coding a small value.
///
/// A container is only its coder and a node's number, so one made for the same key type and number is the same
/// container. The standard library's are frozen structs of one reference, which is what is kept here.
struct ContainerCache {
    private var entries = [(keyType: ObjectIdentifier, node: Int, box: AnyObject)?](repeating: nil, count: 256)

    @inline(__always)
    mutating func box(for keyType: Any.Type, node: Int, make: () -> AnyObject) -> AnyObject {
        let identity = ObjectIdentifier(keyType)
        let index = (Int(bitPattern: identity) >> 3 &* 31 &+ node) & 255
        if let entry = entries[index], entry.keyType == identity, entry.node == node { return entry.box }
        let box = make()
        entries[index] = (identity, node, box)
        return box
    }
}
