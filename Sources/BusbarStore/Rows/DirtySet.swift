import BusbarJSON

/// The cache's rows that the store lacks, in order of their keys: for scans to merge, and for a checkpoint to write in
/// the order that a database likes.
struct DirtySet {
    /// A slot, with enough of its key to settle most comparisons without a visit to the cache.
    private struct Member {
        let high: UInt64
        let low: UInt64
        let slot: RowCache.Slot

        init(_ key: Bytes, slot: RowCache.Slot) {
            high = key.word(at: 0).byteSwapped
            low = key.word(at: 8).byteSwapped
            self.slot = slot
        }

        @inline(__always)
        func isBefore(_ other: Member, key: Bytes, in cache: RowCache) -> Bool {
            if high != other.high { return high < other.high }
            return low != other.low ? low < other.low : cache.compareKey(at: slot, with: key) < 0
        }
    }

    private var members = SortedList<Member>()
    private let cache: RowCache

    init(cache: RowCache) {
        self.cache = cache
    }

    mutating func insert(_ slot: RowCache.Slot, key: Bytes) {
        let new = Member(key, slot: slot)
        members.insert(new) { [cache] in $0.isBefore(new, key: key, in: cache) }
    }

    mutating func remove(_ slot: RowCache.Slot, key: Bytes) {
        let old = Member(key, slot: slot)
        members.remove(after: { [cache] in $0.isBefore(old, key: key, in: cache) }, if: { $0.slot == slot })
    }

    /// Removes the rows that have become clean: `count` of them, none before `key`.
    mutating func removeClean(_ count: Int, from key: Bytes) {
        let (start, cache) = (Member(key, slot: 0), cache)
        members.removeAll(
            count, after: { $0.isBefore(start, key: key, in: cache) }, where: { cache[statusAt: $0.slot] == .clean })
    }

    /// Those from the key on or, going `backward`, those before it.
    func slots(from key: Bytes, backward: Bool = false) -> some Sequence<RowCache.Slot> {
        let start = Member(key, slot: 0)
        return members.elements(after: { $0.isBefore(start, key: key, in: cache) }, backward: backward).lazy.map(\.slot)
    }
}
