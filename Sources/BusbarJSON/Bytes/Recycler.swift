/// Makes short-lived copies, each in the memory of the last one if nobody holds that any more.
///
/// A command copies several small values and drops them before the next command starts. This spares it the allocations.
package struct Recycler: ~Copyable {
    private var storage: Bytes.Storage
    private var start: UnsafeMutablePointer<UInt8>

    /// A copy that is kept holds this much, however short it is. Longer ones get memory of their own.
    private static let capacity = 200

    package init() {
        (storage, start) = Bytes.allocate(Self.capacity)
    }

    package mutating func copy(_ bytes: Bytes) -> Bytes {
        guard bytes.count <= Self.capacity else { return bytes.detached() }
        if !isKnownUniquelyReferenced(&storage) { (storage, start) = Bytes.allocate(Self.capacity) }
        start.update(from: bytes.start, count: bytes.count)
        return Bytes(owner: storage, start: start, count: bytes.count)
    }
}
