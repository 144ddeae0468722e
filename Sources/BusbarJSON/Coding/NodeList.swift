/// The nodes of a coder: plain values, which hold no reference, in a list that is emptied for each value coded.
///
/// It manages its own memory for the same reason as `Buffer`.
struct NodeList<Node>: ~Copyable {
    private var start = UnsafeMutablePointer<Node>.allocate(capacity: 16)
    private var capacity = 16
    private(set) var count = 0

    /// What an emptied list may keep.
    private static var retainedCapacity: Int { 4096 }

    deinit {
        start.deallocate()
    }

    subscript(index: Int) -> Node {
        unsafeAddress { UnsafePointer(address(of: index)) }
        unsafeMutableAddress { address(of: index) }
    }

    @inline(__always)
    mutating func append(_ node: Node) {
        if _slowPath(count == capacity) { reallocate(capacity: 2 * capacity) }
        (start + count).initialize(to: node)
        count &+= 1
    }

    @inline(__always)
    mutating func removeAll() {
        count = 0
        if _slowPath(capacity > Self.retainedCapacity) { reallocate(capacity: Self.retainedCapacity) }
    }

    @inline(__always)
    private func address(of index: Int) -> UnsafeMutablePointer<Node> {
        precondition(UInt(bitPattern: index) < UInt(bitPattern: count))
        return start + index
    }

    @inline(never)
    private mutating func reallocate(capacity newCapacity: Int) {
        let fresh = UnsafeMutablePointer<Node>.allocate(capacity: newCapacity)
        fresh.moveInitialize(from: start, count: count)
        start.deallocate()
        start = fresh
        capacity = newCapacity
    }
}
