import BusbarJSON

/// The changes that the store lacks to rows which are written often and read seldom, such as an index's entries.
///
/// Such rows land anywhere, and finding one among a million would miss the processor's caches at every step. So a write
/// looks nothing up. It is appended to the bucket for its range of keys, and meets the row's earlier changes only when
/// that bucket is read or has gathered many.
final class UncachedRows {
    private final class Bucket {
        /// Packed rows in order, one for each key.
        let sorted: Bytes
        /// Packed rows as they were written since.
        var changes: Buffer
        let changeLimit: Int

        init(sorted: Bytes) {
            self.sorted = sorted
            changeLimit = 2048 + sorted.count / 2
            changes = Buffer(capacity: sorted.isEmpty ? 0 : changeLimit + 512)
        }

        /// One that is often read never gathers many changes, and may grow all the same.
        var isCrowded: Bool { changes.count >= changeLimit || sorted.count > bucketLimit }
    }

    private var buckets = [Bucket(sorted: Bytes())]
    private var ranges = KeyRanges()
    /// The first and last keys that each bucket gave to the commit under way. It may have been split since.
    private var writing: [(first: Bytes, last: Bytes)] = []
    /// Packed rows that are yet to go to their buckets. In a batch, the processor can load many of those at once.
    private var arrivals = Buffer()
    private var packedBytes = 0
    private var scratch = Buffer()

    private static let arrivalLimit = 2048
    private static let bucketLimit = 24 << 10

    var byteCount: Int { Self.cost(of: packedBytes) }

    /// The room that buckets keep for changes, and the allocator's, adds half to what rows take.
    private static func cost(of packedBytes: Int) -> Int { packedBytes + packedBytes / 2 }

    func write(_ change: borrowing RowWrite) {
        let before = arrivals.count
        PackedRow.append(
            key: change.key.unowned, value: change.value?.unowned, as: change.isFirst ? .unstored : .dirty,
            to: &arrivals)
        packedBytes += arrivals.count - before
        if arrivals.count >= Self.arrivalLimit { placeArrivals() }
    }

    /// The row's new value, if it has changed.
    func change(at key: Bytes) -> Bytes?? {
        placeArrivals()
        let text = merged(ranges.index(of: key))
        return withExtendedLifetime(text) {
            PackedRow.all(in: text).first { $0.key == key }.map { $0.value?.detached() }
        }
    }

    /// Lends each changed row in the range, in order, until `body` returns `false`, and returns whether it never did.
    /// Nothing may be written meanwhile.
    func lend(
        _ range: Range<Bytes>, descending: Bool, to body: (_ key: Bytes, _ value: Bytes?) throws(StoreError) -> Bool
    )
        throws(StoreError) -> Bool
    {
        placeArrivals()
        let (first, last) = (ranges.index(of: range.lowerBound), ranges.index(of: range.upperBound))
        for index in stride(
            from: descending ? last : first, through: descending ? first : last, by: descending ? -1 : 1)
        {
            let text = merged(index)
            defer { withExtendedLifetime(text) {} }
            let rows = Array(PackedRow.all(in: text))
            let start = partition(rows.indices) { rows[$0].key < range.lowerBound }
            let end = partition(rows.indices) { rows[$0].key < range.upperBound }
            for place in start..<end {
                let row = rows[descending ? start + end - 1 - place : place]
                guard try body(row.key, row.value) else { return false }
            }
        }
        return true
    }

    // MARK: Sweeping

    /// Takes rows from `key` on while there is room. Returns where to go on, or `nil` at the end.
    func sweep(from key: Bytes, into swept: inout SweptRows) -> Bytes? {
        placeArrivals()
        var next: Bytes?
        for index in ranges.index(of: key)..<buckets.count where next == nil {
            sweep(index, into: &swept) { row, swept in
                if next == nil, swept.isFull, row >= key { next = row.detached() }
                return next == nil && row >= key
            }
        }
        return next
    }

    func sweep(keys: Set<Bytes>, into swept: inout SweptRows) {
        placeArrivals()
        for index in Set(keys.map(ranges.index)).sorted() {
            sweep(index, into: &swept) { row, _ in keys.contains(row) }
        }
    }

    private func sweep(_ index: Int, into swept: inout SweptRows, where isTaken: (Bytes, borrowing SweptRows) -> Bool) {
        let text = merged(index)
        var (first, last): (Bytes?, Bytes?)
        rewrite(index) { row in
            guard isTaken(row.key, swept) else { return row.status }
            swept.append(key: row.key, value: row.value, cost: Self.cost(of: row.end - row.start))
            (first, last) = (first ?? row.key, row.key)
            return .writing
        }
        if let first, let last { writing.append((first.detached(), last.detached())) }
        withExtendedLifetime(text) {}
    }

    /// Ends the last sweep's commit. A row that has changed again since stays either way.
    func finishSweep(wasCommitted: Bool) {
        let touched = exchange(&writing, with: []).flatMap { ranges.index(of: $0.first)...ranges.index(of: $0.last) }
        for index in Set(touched).sorted(by: >) {
            _ = merged(index)
            rewrite(index) { $0.status != .writing ? $0.status : wasCommitted ? nil : .dirty }
            removeIfEmpty(index)
        }
    }

    // MARK: Buckets

    @inline(never)
    private func placeArrivals() {
        guard !arrivals.isEmpty else { return }
        var crowded: Set<Int> = []
        arrivals.lend { text in
            let places = PackedRow.all(in: text).map { (start: $0.start, bucket: ranges.index(of: $0.key)) }
            for place in places { prefetchMemory(of: buckets, objectAt: place.bucket) }
            for place in places { buckets[place.bucket].changes.lend { prefetchMemory(after: $0) } }
            for place in places {
                let (row, bucket) = (PackedRow(in: text, at: place.start), buckets[place.bucket])
                row.append(as: row.status, to: &bucket.changes)
                if bucket.isCrowded { crowded.insert(place.bucket) }
            }
        }
        arrivals.removeAll()
        crowded.sorted(by: >).forEach(tidy)
    }

    /// Gives each row of a merged bucket a new status, or drops it.
    @inline(__always)
    private func rewrite(_ index: Int, status: (PackedRow) -> PackedRow.Status?) {
        scratch.removeAll()
        let text = buckets[index].sorted
        for row in PackedRow.all(in: text) {
            if let status = status(row) { row.append(as: status, to: &scratch) }
        }
        withExtendedLifetime(text) { replace(index, with: scratch.bytes()) }
    }

    private func replace(_ index: Int, with sorted: Bytes) {
        packedBytes += sorted.count - buckets[index].sorted.count - buckets[index].changes.count
        buckets[index] = Bucket(sorted: sorted)
    }

    @inline(never)
    private func tidy(_ index: Int) {
        let text = merged(index)
        guard text.count > Self.bucketLimit else { return removeIfEmpty(index) }
        guard let middle = PackedRow.all(in: text).first(where: { $0.start >= text.count / 2 }) else { return }
        ranges.split(index, at: middle.key.detached())
        buckets[index] = Bucket(sorted: text.slice(0..<middle.start).detached())
        buckets.insert(Bucket(sorted: text.slice(from: middle.start).detached()), at: index + 1)
    }

    private func removeIfEmpty(_ index: Int) {
        guard buckets[index].sorted.isEmpty, buckets.count > 1 else { return }
        buckets.remove(at: index)
        ranges.remove(index)
    }

    /// Merges a bucket's changes into its order, and returns that.
    private func merged(_ index: Int) -> Bytes {
        let bucket = buckets[index]
        guard !bucket.changes.isEmpty else { return bucket.sorted }
        scratch.removeAll()
        bucket.changes.lend {
            PackedRow.merge($0, into: bucket.sorted, sharing: ranges.sharedCount(in: index), appendingTo: &scratch)
        }
        replace(index, with: scratch.bytes())
        return buckets[index].sorted
    }
}
