import BusbarJSON

/// The cache's rows that the store lacks, in order of their keys: for scans to merge, and for a checkpoint to write in
/// the order that a database likes.
///
/// Finding a row's exact place among a million would miss the processor's caches at every step. So a change is only
/// appended to the bucket for its range of keys, which is sorted when it is read or has gathered many.
final class DirtySet {
    fileprivate struct Member {
        let prefix: KeyPrefix
        let slot: RowCache.Slot
        /// Such a one cancels the other member with its slot.
        let isRemoval: Bool
    }

    private struct Bucket {
        var members: [Member]
        /// So many come first, in order and without removals.
        var sortedCount: Int
        var changeCount = 0
        /// Where the members lay at the last change, for a prefetch. Asking the array would wait for that very load.
        private(set) var address: UnsafePointer<Member>?

        init(sorted: [Member] = []) {
            (members, sortedCount) = (sorted, sorted.count)
        }

        var count: Int { sortedCount + changeCount }

        /// Doubling would leave a third of all the room unused.
        @inline(__always)
        mutating func append(_ change: Member) {
            if count == members.capacity { members.reserveCapacity(count + 32) }
            members.append(change)
            changeCount += 1
            address = members.withUnsafeBufferPointer { $0.baseAddress }
        }
    }

    private var buckets = [Bucket()]
    private var ranges = KeyRanges()
    /// Changes that are kept back while the processor loads their buckets.
    private var arrivals: [(member: Member, bucket: Int)] = []
    private let cache: RowCache

    private static let bucketLimit = 512

    init(cache: RowCache) {
        self.cache = cache
    }

    func insert(_ slot: RowCache.Slot, key: Bytes) { add(slot, key: key, isRemoval: false) }

    /// Removes a row from the set and from the cache. Its slot stays taken until its bucket is next sorted.
    func drop(_ slot: RowCache.Slot, key: Bytes) {
        cache.hide(at: slot, key: key)
        add(slot, key: key, isRemoval: true)
    }

    /// Removes rows that have become clean. They are in order, and none is before `key`.
    func remove(_ slots: [RowCache.Slot], from key: Bytes) {
        placeArrivals()
        var (index, left) = (ranges.index(of: key), slots[...])
        let first = index
        while !left.isEmpty {
            sort(index)
            buckets[index].members.removeAll { $0.slot == left.first && left.popFirst() != nil }
            buckets[index].sortedCount = buckets[index].members.count
            index += 1
        }
        for passed in (max(first - 1, 0)..<index).reversed() { removeIfEmpty(passed) }
    }

    /// Those from the key on or, going `backward`, those before it. The set must not change while they are read.
    func slots(from key: Bytes, backward: Bool = false) -> Slots {
        placeArrivals()
        let (index, prefix) = (ranges.index(of: key), KeyPrefix(key))
        sort(index)
        let members = buckets[index].members
        let offset = partition(members.indices) {
            members[$0].prefix == prefix
                ? cache.compareKey(at: members[$0].slot, with: key) < 0 : members[$0].prefix < prefix
        }
        return Slots(
            set: self, isBackward: backward, index: index, left: backward ? members[..<offset] : members[offset...])
    }

    struct Slots: Sequence, IteratorProtocol {
        fileprivate let set: DirtySet
        fileprivate let isBackward: Bool
        fileprivate var index: Int
        fileprivate var left: ArraySlice<Member>

        mutating func next() -> RowCache.Slot? {
            while left.isEmpty {
                index += isBackward ? -1 : 1
                guard set.buckets.indices.contains(index) else { return nil }
                set.sort(index)
                left = set.buckets[index].members[...]
            }
            return (isBackward ? left.removeLast() : left.removeFirst()).slot
        }
    }

    // MARK: Buckets

    @inline(__always)
    private func add(_ slot: RowCache.Slot, key: Bytes, isRemoval: Bool) {
        if arrivals.count == 16 { placeArrivals() }
        let index = ranges.index(of: key)
        prefetchMemory(forAppendingToArrayAt: buckets[index].address, count: buckets[index].count)
        arrivals.append((Member(prefix: KeyPrefix(key), slot: slot, isRemoval: isRemoval), index))
    }

    private func placeArrivals() {
        var crowded: [Int] = []
        for (member, index) in arrivals {
            buckets[index].append(member)
            // One that is often read never gathers many changes, and may grow all the same.
            let isCrowded =
                buckets[index].changeCount >= Self.changeLimit(beside: buckets[index].sortedCount)
                || buckets[index].sortedCount >= Self.bucketLimit
            if isCrowded, !crowded.contains(index) { crowded.append(index) }
        }
        arrivals.removeAll(keepingCapacity: true)
        for index in crowded.sorted(by: >) {
            sort(index)
            if buckets[index].count >= Self.bucketLimit { split(index) } else { removeIfEmpty(index) }
        }
    }

    private static func changeLimit(beside sortedCount: Int) -> Int { 32 + sortedCount / 2 }

    private func split(_ index: Int) {
        let members = buckets[index].members
        let middle = members.count / 2
        buckets[index] = Bucket(sorted: Array(members[..<middle]))
        buckets.insert(Bucket(sorted: Array(members[middle...])), at: index + 1)
        ranges.split(index, at: cache.key(at: members[middle].slot))
    }

    private func removeIfEmpty(_ index: Int) {
        guard buckets[index].count == 0, buckets.count > 1 else { return }
        buckets.remove(at: index)
        ranges.remove(index)
    }

    /// Merges a bucket's changes into its order.
    private func sort(_ index: Int) {
        guard buckets[index].changeCount > 0 else { return }
        let bucket = exchange(&buckets[index], with: Bucket())
        var changes = bucket.members[bucket.sortedCount...].sorted(by: isBefore)[...]
        var merged: [Member] = []
        merged.reserveCapacity(bucket.count)
        let areSparse = 8 * bucket.changeCount < bucket.sortedCount
        var done = 0
        while let change = changes.popFirst() {
            if change.slot == changes.first?.slot {
                cache.release(changes.removeFirst().slot)
                continue
            }
            if areSparse {
                let place = partition(done..<bucket.sortedCount) { isBefore(bucket.members[$0], change) }
                merged += bucket.members[exchange(&done, with: place)..<place]
            }
            while done < bucket.sortedCount, isBefore(bucket.members[done], change) {
                merged.append(bucket.members[done])
                done += 1
            }
            if change.isRemoval {
                cache.release(change.slot)
                done += 1
            } else {
                merged.append(change)
            }
        }
        merged += bucket.members[done..<bucket.sortedCount]
        buckets[index] = Bucket(sorted: merged)
    }

    /// A row that has been dropped may have the same key as another.
    @inline(__always)
    private func isBefore(_ one: Member, _ other: Member) -> Bool {
        guard one.prefix == other.prefix else { return one.prefix < other.prefix }
        guard one.slot != other.slot else { return false }
        let order = cache.compareKey(at: one.slot, with: cache.lentKey(at: other.slot))
        return order == 0 ? one.slot < other.slot : order < 0
    }
}
