import BusbarJSON

/// All rows as the latest record left them: a bounded cache of the store's table, and the changes that it lacks.
///
/// A commit only appends to the journal. Changed rows stay here until a checkpoint's sweep takes them to the store.
package final class Rows {
    private let store: any StoreReader
    private let cache: RowCache
    private let dirty: DirtySet
    let budget: Int
    /// Whether the cache has every row that is worth keeping, so that a miss need not ask the store.
    private var isComplete = false
    /// The last row looked up. A command reads its entity and then writes it, and need not hash its key twice.
    private var lastSlot: RowCache.Slot = 0
    private var writing: [RowCache.Slot] = []
    private let uncached = UncachedRows()
    private(set) var dirtyCacheBytes = 0
    /// Whether a scan has had to pass many removals since the last sweep began, as others would until the next.
    private(set) var areRemovalsInTheWay = false
    private var scratch = Buffer()
    private var recycler = Recycler()
    private var rangesAhead = RangesAhead()
    private var fetched = FetchedRows()
    /// Names what the next commands will read, for one trip to a distant store, or another thread of a local one.
    package var upcomingReads: () -> UpcomingReads = { UpcomingReads() }

    /// A store of up to this much is read whole at the start.
    private static let preloadBytes = 8 << 20
    private static let removalLimit = 4096

    init(store: any StoreReader, hash: KeyedHash, budget: Int) throws(StoreError) {
        self.store = store
        self.cache = RowCache(hash: hash, budget: budget)
        self.dirty = DirtySet(cache: cache)
        self.budget = budget
        var fits = true
        var isSound = true
        let noteDamage = { (_: StoreError) in isSound = false }
        for table in Table.allCases where Table.isWorthKeeping(table.range.lowerBound) && fits {
            try scan(table.range, onDamage: noteDamage) { key, value in
                _ = cache.add(key, fingerprint: cache.fingerprint(of: key), value: value)
                fits = cache.byteCount < min(Self.preloadBytes, budget)
                return fits
            }
        }
        // A damaged row is an error to whoever asks for it, so it must not look absent.
        isComplete = fits && isSound
    }

    /// The memory of the changes that the store lacks.
    var dirtyBytes: Int { dirtyCacheBytes + uncached.byteCount }

    /// The key of an entity's row, for a command that drops it when it ends.
    package func key(ofEntity key: Bytes, of plugin: Bytes) -> Bytes {
        lendKey(ofEntity: key, of: plugin) { recycler.copy($0) }
    }

    package func fingerprint(ofEntity key: Bytes, of plugin: Bytes) -> UInt32 {
        UInt32(truncatingIfNeeded: hash(ofEntity: key, of: plugin))
    }

    /// Its low half is the entity's fingerprint.
    package func hash(ofEntity key: Bytes, of plugin: Bytes) -> UInt64 {
        lendKey(ofEntity: key, of: plugin) { cache.hash($0) }
    }

    /// Starts loading a row, which is there by the time of the third call after this.
    func prefetch(_ fingerprint: UInt32) { cache.prefetch(fingerprint) }

    @inline(__always)
    private func lendKey<Result>(ofEntity key: Bytes, of plugin: Bytes, to body: (Bytes) -> Result) -> Result {
        scratch.removeAll()
        Entity.appendKey(plugin: plugin, key: key, to: &scratch)
        return scratch.lend(to: body)
    }

    /// Only a command that has waited its turn knows the fingerprint, and others like it are likely to follow.
    package func value(at key: Bytes, fingerprint known: UInt32? = nil) throws(StoreError) -> Bytes? {
        let fingerprint = known ?? cache.fingerprint(of: key)
        if let slot = cache.slot(of: key, fingerprint: fingerprint) {
            lastSlot = slot
            return cache.value(at: slot)
        }
        if isComplete, Table.isWorthKeeping(key) { return nil }
        return try load(key, fingerprint: fingerprint, fetchesMore: known != nil)
    }

    /// The row's value if the cache has it. The store is not asked.
    package func cachedValue(at key: Bytes) -> Bytes? { slot(of: key).flatMap(cache.value) }

    private func slot(of key: Bytes) -> RowCache.Slot? { cache.slot(of: key, fingerprint: cache.fingerprint(of: key)) }

    @inline(never)
    private func load(_ key: Bytes, fingerprint: UInt32, fetchesMore: Bool) throws(StoreError) -> Bytes? {
        if Table.bypassesCache(key), let change = uncached.change(at: key) { return change }
        if fetchesMore, !store.isDistant, !fetched.has(fingerprint) {
            fetched.start(upcomingReads().keys, missingFrom: cache, in: store)
        }
        var value: Bytes?
        let stored: Bytes?
        if let ready = fetched.take(key, fingerprint: fingerprint) {
            stored = ready
        } else {
            stored = try storedValue(at: key)
        }
        if let stored {
            value = try Row(key: key, value: stored).checkedValue()
        }
        guard Table.isWorthKeeping(key) else { return value }
        makeRoom(after: value?.count ?? 0)
        lastSlot = cache.add(key, fingerprint: fingerprint, value: value)
        return value
    }

    private func storedValue(at key: Bytes) throws(StoreError) -> Bytes? {
        guard store.isDistant, Table.isWorthKeeping(key), let rows = try readAhead(UpcomingReads.range(holding: key))
        else { return try store.value(at: key) }
        return rows.first { $0.key == key }?.value
    }

    /// The store's rows in a short range, fetched together with those that the next commands will ask for. Returns
    /// `nil` if the range is not short.
    private func readAhead(_ range: Range<Bytes>) throws(StoreError) -> [Row]? {
        if let known = rangesAhead[range] { return known }
        return try rangesAhead.read(
            range, with: upcomingReads(), where: { !isComplete && slot(of: $0) == nil }, from: store)
    }

    package func entity(at key: Bytes, fingerprint: UInt32? = nil) throws(StoreError) -> Entity {
        guard let row = try value(at: key, fingerprint: fingerprint) else { return Entity() }
        return try Entity(row: row)
    }

    /// Calls `body` with each row in the range, in order, until it returns `false`. It must not change any row. Rows
    /// that bypass the cache cannot share a range with others.
    ///
    /// A damaged row ends the scan with an error. With `onDamage`, that is told instead, and the scan goes on.
    package func scan(
        _ range: Range<Bytes>, descending: Bool = false, expected: Int? = nil, onDamage: ((StoreError) -> Void)? = nil,
        _ body: (_ key: Bytes, _ value: Bytes) throws(StoreError) -> Bool
    ) throws(StoreError) {
        try lend(
            range, descending: descending, expected: expected, onDamage: onDamage,
            to: { key, value throws(StoreError) in try body(key.detached(), value.detached()) })
    }

    /// Like `scan`, but the keys and values must not outlive the call of `body`. Passing a removal that the store lacks
    /// is work too, so `onRemoval` is lent its key, and can end the scan.
    package func lend(
        _ range: Range<Bytes>, descending: Bool = false, expected: Int? = nil, onDamage: ((StoreError) -> Void)? = nil,
        onRemoval: (_ key: Bytes) -> Bool = { _ in true },
        to body: (_ key: Bytes, _ value: Bytes) throws(StoreError) -> Bool
    ) throws(StoreError) {
        var removals = 0
        defer { if removals >= Self.removalLimit { areRemovalsInTheWay = true } }
        let isShort = store.isDistant && !descending && UpcomingReads.isTimerNames(range)
        var stored = StoredRows(
            store, in: range, known: isShort ? try readAhead(range) : nil, descending: descending, expected: expected,
            onDamage: onDamage)
        var row = try stored.next(isOutdated: isChanged)
        @inline(__always)
        func pass(_ key: Bytes, changedTo value: Bytes?) throws(StoreError) -> Bool {
            while let earlier = row, case let order = key.compare(with: earlier.key),
                descending ? order <= 0 : order >= 0
            {
                if order != 0, try !body(earlier.key, earlier.value) { return false }
                row = try stored.next(isOutdated: isChanged)
            }
            if let value { return try body(key, value) }
            removals += 1
            return onRemoval(key)
        }
        if Table.bypassesCache(range.lowerBound) {
            guard try uncached.lend(range, descending: descending, to: pass) else { return }
        } else {
            let (start, end) = descending ? (range.upperBound, range.lowerBound) : (range.lowerBound, range.upperBound)
            for slot in dirty.slots(from: start, backward: descending) {
                guard (cache.compareKey(at: slot, with: end) < 0) != descending else { break }
                guard try pass(cache.lentKey(at: slot), changedTo: cache.lentValue(at: slot)) else { return }
            }
        }
        while let later = row, try body(later.key, later.value) { row = try stored.next(isOutdated: isChanged) }
    }

    private func isChanged(_ key: Bytes) -> Bool {
        Table.bypassesCache(key)
            ? uncached.change(at: key) != nil : slot(of: key).map { cache[statusAt: $0] != .clean } == true
    }

    /// The values of the first few keys, as many as fill about `bytes` but at least one. They are read in one trip, and
    /// not kept.
    package func values(at keys: [Bytes], bytes: Int) throws(StoreError) -> [Bytes?] {
        let slots = keys.map(slot)
        let changes = keys.map { Table.bypassesCache($0) ? uncached.change(at: $0) : nil }
        let isUnknown = { (index: Int) in
            slots[index] == nil && changes[index] == nil && !(self.isComplete && Table.isWorthKeeping(keys[index]))
        }
        let missing = store.isDistant ? keys.indices.filter(isUnknown).map { keys[$0]..<keys[$0].successor } : []
        var found = (missing.isEmpty ? [] : try store.rows(in: missing, limit: 1, bytes: bytes))[...]
        var values: [Bytes?] = []
        var size = 0
        for index in keys.indices where size < bytes {
            var value = changes[index] ?? slots[index].flatMap(cache.value)
            if isUnknown(index) {
                let rows = found.popFirst() ?? nil
                guard rows != nil || values.isEmpty || !store.isDistant else { break }
                let stored = rows == nil ? try store.value(at: keys[index]) : rows?.first?.value
                if let stored { value = try Row(key: keys[index], value: stored).checkedValue() }
            }
            values.append(value)
            size += value?.count ?? 0
        }
        return values
    }

    @inline(__always)
    func write(_ change: borrowing RowWrite) {
        guard Table.bypassesCache(change.key) else {
            return write(change.key, value: change.value, isFirst: change.isFirst)
        }
        uncached.write(change)
    }

    /// For a row that does not bypass the cache.
    func write(_ key: Bytes, value: Bytes?, isFirst: Bool = false) {
        var found: RowCache.Slot? = lastSlot
        var fingerprint: UInt32 = 0
        if !cache.has(key, at: lastSlot) {
            fingerprint = cache.fingerprint(of: key)
            found = cache.slot(of: key, fingerprint: fingerprint)
        }
        guard let slot = found else {
            let isUnstored = isFirst || isComplete && Table.isWorthKeeping(key)
            if isUnstored, value == nil { return }
            fetched.take(key, fingerprint: fingerprint)
            makeRoom(after: value?.count ?? 0)
            return markDirty(cache.add(key, fingerprint: fingerprint, value: value), key: key, isUnstored: isUnstored)
        }
        let status = cache[statusAt: slot]
        if status == .clean {
            let isUnstored = !cache.hasValue(at: slot)
            if isUnstored, value == nil { return }
            cache.replace(at: slot, key: key, value: value)
            markDirty(slot, key: key, isUnstored: isUnstored)
        } else if status == .unstored, value == nil {
            dirtyCacheBytes -= cache.cost(at: slot)
            dirty.drop(slot, key: key)
        } else {
            dirtyCacheBytes -= cache.cost(at: slot)
            cache.replace(at: slot, key: key, value: value)
            dirtyCacheBytes += cache.cost(at: slot)
            if status == .writing { cache[statusAt: slot] = .dirty }
        }
    }

    /// Adds dirty rows from that place on to the commit, about `bytes` of them. Returns where to go on, or `nil` at the
    /// end.
    func sweep(from place: SweepPlace, bytes: Int, into commit: inout Commit) -> SweepPlace? {
        var swept = SweptRows(room: bytes)
        defer { swept.add(to: &commit) }
        switch place {
        case .cached(let key):
            if key.isEmpty { areRemovalsInTheWay = false }
            if let next = sweepCache(from: key, into: &swept) { return .cached(next) }
            return uncached.sweep(from: Bytes(), into: &swept).map(SweepPlace.uncached)
        case .uncached(let key):
            return uncached.sweep(from: key, into: &swept).map(SweepPlace.uncached)
        }
    }

    private func sweepCache(from key: Bytes, into swept: inout SweptRows) -> Bytes? {
        // The rows lie scattered. A pass that does nothing else lets the processor load many of them at once.
        var (slots, room, next): ([RowCache.Slot], Int, Bytes?) = ([], swept.room, nil)
        var later = dirty.slots(from: key).dropFirst(8).makeIterator()
        for slot in dirty.slots(from: key) {
            later.next().map(cache.prefetchEntry)
            guard room > 0 else {
                next = cache.key(at: slot)
                break
            }
            room -= cache.cost(at: slot)
            cache.prefetchBytes(at: slot)
            slots.append(slot)
        }
        take(slots, into: &swept)
        return next
    }

    /// Adds those of the rows that are dirty to the commit, as a sweep would.
    func sweep(keys: Set<Bytes>, into commit: inout Commit) {
        var swept = SweptRows(room: .max)
        take(keys.sorted().compactMap(slot).filter { cache[statusAt: $0] != .clean }, into: &swept)
        uncached.sweep(keys: keys.filter(Table.bypassesCache), into: &swept)
        swept.add(to: &commit)
    }

    private func take(_ slots: [RowCache.Slot], into swept: inout SweptRows) {
        for slot in slots {
            swept.append(key: cache.lentKey(at: slot), value: cache.lentValue(at: slot), cost: cache.cost(at: slot))
            cache[statusAt: slot] = .writing
        }
        writing += slots
    }

    /// Ends the last sweep's commit. A row that has changed again since stays dirty either way.
    func finishSweep(wasCommitted: Bool) {
        uncached.finishSweep(wasCommitted: wasCommitted)
        defer { writing.removeAll() }
        for slot in writing {
            cache.prefetchRemoval(at: slot)
            cache.prefetchBytes(at: slot)
        }
        if !writing.isEmpty { rangesAhead = RangesAhead() }
        writing.removeAll { cache[statusAt: $0] != .writing }
        for slot in writing { cache[statusAt: slot] = wasCommitted ? .clean : .dirty }
        guard wasCommitted, let first = writing.first else { return }
        dirty.remove(writing, from: cache.lentKey(at: first))
        for slot in writing {
            dirtyCacheBytes -= cache.cost(at: slot)
            if !cache.hasValue(at: slot) || !Table.isWorthKeeping(cache.lentKey(at: slot)) { cache.remove(at: slot) }
        }
    }

    private func markDirty(_ slot: RowCache.Slot, key: Bytes, isUnstored: Bool) {
        cache[statusAt: slot] = isUnstored ? .unstored : .dirty
        dirty.insert(slot, key: key)
        dirtyCacheBytes += cache.cost(at: slot)
    }

    /// Evicts clean rows if the cache is over its budget, after so many bytes have come in.
    func makeRoom(after bytes: Int) {
        let room = budget - uncached.byteCount
        if cache.byteCount > room, cache.evict(toFit: room, after: bytes) { isComplete = false }
    }
}
