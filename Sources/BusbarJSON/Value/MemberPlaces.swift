/// Finds an object's members by name. A dictionary would need a copy of each name, and this holds only their places.
struct MemberPlaces: Sendable {
    /// A hash table, with -1 where it is free.
    private var slots: [Int32] = []

    init() {}

    init(roomFor count: Int) {
        slots = Array(repeating: -1, count: 2 << (Int.bitWidth - count.leadingZeroBitCount))
    }

    var room: Int { slots.count / 2 }

    /// The place whose member has that name, by the caller's test.
    @inline(__always)
    func find(_ name: Bytes, isNamedSo: (_ place: Int) -> Bool) -> Int? {
        let place = slots[slot(of: name, isNamedSo)]
        return place < 0 ? nil : Int(place)
    }

    /// Returns `false`, and adds nothing, if another member has that name. There must be room.
    @inline(__always) @discardableResult
    mutating func insert(_ place: Int, named name: Bytes, isNamedSo: (_ place: Int) -> Bool = { _ in false }) -> Bool {
        let slot = slot(of: name, isNamedSo)
        guard slots[slot] < 0 else { return false }
        slots[slot] = Int32(place)
        return true
    }

    @inline(__always)
    private func slot(of name: Bytes, _ isNamedSo: (Int) -> Bool) -> Int {
        var slot = name._rawHashValue(seed: 0) & (slots.count - 1)
        while slots[slot] >= 0, !isNamedSo(Int(slots[slot])) { slot = (slot + 1) & (slots.count - 1) }
        return slot
    }
}
