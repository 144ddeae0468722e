/// Maps 32-bit fingerprints to 32-bit numbers, in eight bytes each. Different things may share a fingerprint, so the
/// caller confirms each match against whatever the number points at.
package struct FingerprintTable {
    /// Fingerprint above number, or 0 for a free slot. Open addressing with linear probing.
    private var slots = [UInt64](repeating: 0, count: 1024)
    /// A fingerprint's top bits choose its slot, so that growing copies in order rather than at random.
    private var shift: UInt64 = 64 - 10
    package private(set) var count = 0

    package init() {}

    package var isCrowded: Bool { count >= slots.count / 4 * 3 }

    /// The first number under a fingerprint.
    package subscript(fingerprint: UInt32) -> UInt32? { first(fingerprint) { $0 } }

    @inline(__always)
    package func first<Found, Failure>(_ fingerprint: UInt32, confirm: (UInt32) throws(Failure) -> Found?)
        throws(Failure)
        -> Found?
    {
        let wanted = Self.slot(fingerprint, 0)
        var index = home(of: wanted)
        while case let slot = slots[index], slot != 0 {
            if slot >> 32 == wanted >> 32, let found = try confirm(UInt32(truncatingIfNeeded: slot)) { return found }
            index = next(index)
        }
        return nil
    }

    /// Starts loading the part of the table that a search for the fingerprint will read.
    func prefetch(_ fingerprint: UInt32) {
        prefetchMemory(slots, at: home(of: Self.slot(fingerprint, 0)))
    }

    package mutating func insert(_ fingerprint: UInt32, _ number: UInt32) {
        if isCrowded { rebuild { _ in true } }
        insert(slot: Self.slot(fingerprint, number))
    }

    package mutating func remove(_ fingerprint: UInt32, _ number: UInt32) {
        let target = Self.slot(fingerprint, number)
        var hole = home(of: target)
        while slots[hole] != target {
            precondition(slots[hole] != 0, "The entry is not in the table.")
            hole = next(hole)
        }
        // Pull later entries back over the hole, unless that would put them before their own slot.
        var index = next(hole)
        let mask = slots.count - 1
        while slots[index] != 0 {
            if (index &- home(of: slots[index])) & mask >= (index &- hole) & mask {
                slots[hole] = slots[index]
                hole = index
            }
            index = next(index)
        }
        slots[hole] = 0
        count -= 1
    }

    /// Keeps its room.
    mutating func removeAll() {
        if exchange(&count, with: 0) > 0 { slots.withUnsafeMutableBufferPointer { $0.update(repeating: 0) } }
    }

    /// Drops the entries that are not kept, and resizes to leave room for more.
    package mutating func rebuild(keeping isKept: (UInt32) -> Bool) {
        let kept = slots.count { $0 != 0 && isKept(UInt32(truncatingIfNeeded: $0)) }
        var bits: UInt64 = 10
        while kept > (1 << bits) / 16 * 9 { bits += 1 }
        count = 0
        guard 1 << bits != slots.count else { return purge(keeping: isKept) }
        let old = exchange(&slots, with: Array(inHugePagesWithCapacity: 1 << bits))
        slots += repeatElement(0, count: 1 << bits)
        shift = 64 - bits
        for slot in old where slot != 0 && isKept(UInt32(truncatingIfNeeded: slot)) { insert(slot: slot) }
    }

    /// Needs no second table. Going round from a free slot, each entry moves only back, over those already dealt with.
    private mutating func purge(keeping isKept: (UInt32) -> Bool) {
        var index = slots.firstIndex(of: 0) ?? 0
        for _ in slots.indices {
            index = next(index)
            let slot = exchange(&slots[index], with: 0)
            if slot != 0, isKept(UInt32(truncatingIfNeeded: slot)) { insert(slot: slot) }
        }
    }

    @inline(__always)
    private mutating func insert(slot: UInt64) {
        var index = home(of: slot)
        while slots[index] != 0 { index = next(index) }
        slots[index] = slot
        count &+= 1
    }

    private static func slot(_ fingerprint: UInt32, _ number: UInt32) -> UInt64 {
        UInt64(max(fingerprint, 1)) << 32 | UInt64(number)
    }

    private func home(of slot: UInt64) -> Int { Int(truncatingIfNeeded: slot &>> shift) }

    private func next(_ index: Int) -> Int { (index &+ 1) & (slots.count &- 1) }
}
