import BusbarJSON
import CBusbarMemory

/// Rows in memory, each in one allocation of its key and value.
///
/// It manages that memory itself: a million entities as Swift objects would take twice the room. No pointer leaves it
/// but on loan.
final class RowCache {
    typealias Slot = UInt32

    enum Status: UInt8 {
        case free
        /// The store has this value.
        case clean
        case dirty
        /// Dirty, and the store has no row of this key.
        case unstored
        /// This value is in the commit that is under way.
        case writing
        /// No search finds it, and only its key is left.
        case hidden
    }

    private struct Entry {
        var bytes: UnsafeMutableRawPointer?
        var fingerprint: UInt32 = 0
        /// -1 says that there is no such row.
        var valueCount: Int32 = -1
        var capacity: UInt32 = 0
        var keyCount: UInt16 = 0
        var status = Status.free
        var wasUsed = false

        var key: UnsafeRawBufferPointer { UnsafeRawBufferPointer(start: bytes, count: Int(keyCount)) }
        /// With the entry itself, and its share of the index and of the dirty set.
        var cost: Int { Int(capacity) + 64 }
    }

    private var entries: [Entry] = []
    private var freeSlots: [Slot] = []
    private var index = FingerprintTable()
    private var hand = 0
    /// The last two calls of `prefetch`, each as far as it has got.
    private var prefetched: (fingerprint: UInt32, slot: Slot?) = (0, nil)
    private var recycler = Recycler()
    let hash: KeyedHash
    private(set) var byteCount = 0
    /// The most rows that are expected.
    private let rowLimit: Int

    init(hash: KeyedHash, budget: Int) {
        rowLimit = min(budget / 64, 1 << 24)
        self.hash = hash
    }

    deinit {
        for entry in entries { free(entry.bytes) }
    }

    func fingerprint(of key: Bytes) -> UInt32 { UInt32(truncatingIfNeeded: hash(key)) }

    func slot(of key: Bytes, fingerprint: UInt32) -> Slot? {
        index.first(fingerprint) { slot in has(key, at: slot) ? slot : nil }
    }

    func mayHave(_ fingerprint: UInt32) -> Bool { index[fingerprint] != nil }

    /// Starts loading a row that will soon be looked up. That is three reads, each of which needs the one before, so a
    /// call makes the first for its own row, and the others for the rows of the last two calls.
    func prefetch(_ fingerprint: UInt32) {
        index.prefetch(fingerprint)
        if let slot = prefetched.slot { prefetchBytes(at: slot) }
        prefetched = (fingerprint, index[prefetched.fingerprint])
        if let slot = prefetched.slot { prefetchEntry(at: slot) }
    }

    func prefetchIndex(_ fingerprint: UInt32) { index.prefetch(fingerprint) }

    func prefetchEntry(at slot: Slot) { prefetchMemory(entries, at: Int(slot)) }

    /// Starts loading what the removal of a row will need.
    func prefetchRemoval(at slot: Slot) { index.prefetch(entries[Int(slot)].fingerprint) }

    /// Starts loading a row's key and value. Even a short row may lie across two of the processor's cache lines.
    func prefetchBytes(at slot: Slot) {
        let entry = entries[Int(slot)]
        prefetchMemory(entry.bytes)
        prefetchMemory(entry.bytes?.advanced(by: Int(entry.capacity) - 1))
    }

    func has(_ key: Bytes, at slot: Slot) -> Bool {
        Int(slot) < entries.count && Int(entries[Int(slot)].keyCount) == key.count
            && entries[Int(slot)].status != .hidden && compareKey(at: slot, with: key) == 0
    }

    /// Below zero if the slot's key sorts before `key`.
    func compareKey(at slot: Slot, with key: Bytes) -> Int { lentKey(at: slot).compare(with: key) }

    func key(at slot: Slot) -> Bytes { Bytes(copying: entries[Int(slot)].key) }

    /// The key, until the row is next written or evicted.
    func lentKey(at slot: Slot) -> Bytes { Bytes.lend(entries[Int(slot)].key) { $0 } }

    func value(at slot: Slot) -> Bytes? {
        entries[Int(slot)].wasUsed = true
        return lentValue(at: slot).map { recycler.copy($0) }
    }

    /// The value, until the row is next written or evicted.
    func lentValue(at slot: Slot) -> Bytes? {
        let entry = entries[Int(slot)]
        guard entry.valueCount >= 0, let bytes = entry.bytes else { return nil }
        return Bytes.lend(UnsafeRawBufferPointer(start: bytes + Int(entry.keyCount), count: Int(entry.valueCount))) {
            $0
        }
    }

    func hasValue(at slot: Slot) -> Bool { entries[Int(slot)].valueCount >= 0 }

    func cost(at slot: Slot) -> Int { entries[Int(slot)].cost }

    subscript(statusAt slot: Slot) -> Status {
        get { entries[Int(slot)].status }
        set { entries[Int(slot)].status = newValue }
    }

    /// Adds a clean row whose key is not here yet.
    func add(_ key: Bytes, fingerprint: UInt32, value: Bytes?) -> Slot {
        if freeSlots.isEmpty {
            freeSlots.append(Slot(entries.count))
            if entries.count == entries.capacity { growEntries() }
            entries.append(Entry())
        }
        let slot = freeSlots.removeLast()
        if freeSlots.count >= 4 { prefetchEntry(at: freeSlots[freeSlots.count - 4]) }
        entries[Int(slot)] = Entry(fingerprint: fingerprint, keyCount: UInt16(key.count), status: .clean)
        byteCount += entries[Int(slot)].cost
        index.insert(fingerprint, slot)
        replace(at: slot, key: key, value: value)
        return slot
    }

    /// Room that is not touched takes no memory, while moving a large table takes twice its size.
    private func growEntries() {
        let capacity = max(2 * entries.count, entries.count >= 1 << 16 ? rowLimit : 0)
        let old = exchange(&entries, with: Array(inHugePagesWithCapacity: capacity))
        entries += old
    }

    func replace(at slot: Slot, key: Bytes, value: Bytes?) {
        var entry = entries[Int(slot)]
        let needed = key.count + (value?.count ?? 0)
        if needed > entry.capacity || needed + 64 < entry.capacity / 2 {
            let capacity = Self.allocatedSize(for: needed)
            free(entry.bytes)
            entry.bytes = malloc(capacity)
            byteCount += capacity - Int(entry.capacity)
            entry.capacity = UInt32(capacity)
            key.withUnsafeBytes { entry.bytes?.copyMemory(from: $0.baseAddress!, byteCount: $0.count) }
        }
        value?.withUnsafeBytes { (entry.bytes! + key.count).copyMemory(from: $0.baseAddress!, byteCount: $0.count) }
        entry.valueCount = Int32(value?.count ?? -1)
        entries[Int(slot)] = entry
    }

    /// The allocator's sizes are multiples of 16, and four to each doubling. A row may use all of its own, and the
    /// budget counts all of it.
    private static func allocatedSize(for bytes: Int) -> Int {
        let step = max(16, 1 << (Int.bitWidth - (bytes - 1).leadingZeroBitCount - 3))
        return (bytes + step - 1) & ~(step - 1)
    }

    func remove(at slot: Slot) {
        index.remove(entries[Int(slot)].fingerprint, slot)
        release(slot)
    }

    /// Removes a row, but keeps its slot and its key until `release`.
    func hide(at slot: Slot, key: Bytes) {
        index.remove(entries[Int(slot)].fingerprint, slot)
        replace(at: slot, key: key, value: nil)
        entries[Int(slot)].status = .hidden
    }

    func release(_ slot: Slot) {
        let entry = entries[Int(slot)]
        free(entry.bytes)
        byteCount -= entry.cost
        entries[Int(slot)] = Entry()
        freeSlots.append(slot)
    }

    /// Drops clean rows, those not used of late first, until the rest fit in `budget`. Returns whether any went.
    func evict(toFit budget: Int, after bytes: Int) -> Bool {
        var didEvict = false
        // The search is bounded, since all that it meets may be dirty. The next call goes on from there. It is longer
        // after more bytes have come in, since a large row may have to displace thousands of small ones.
        var steps = 256 + min(bytes / 16, 2 * entries.count)
        while byteCount > budget, steps > 0, !entries.isEmpty {
            steps -= 1
            hand = hand + 1 < entries.count ? hand + 1 : 0
            if hand + 16 < entries.count, entries[hand + 16].status == .clean { prefetchRemoval(at: Slot(hand + 16)) }
            guard entries[hand].status == .clean else { continue }
            if entries[hand].wasUsed {
                entries[hand].wasUsed = false
            } else {
                remove(at: Slot(hand))
                didEvict = true
            }
        }
        return didEvict
    }
}
