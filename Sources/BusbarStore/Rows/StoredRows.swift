import BusbarJSON

/// Reads a range of the store's rows in pages, which start small since most scans stop early.
struct StoredRows: ~Copyable {
    private let store: any StoreReader
    private let isDescending: Bool
    private let onDamage: ((StoreError) -> Void)?
    /// What is left to read, if anything is.
    private var rest: Range<Bytes>?
    private var page = RowPage()
    private var taken = 0
    private var limit: Int

    private static let pageBytes = 1 << 20

    /// `known` is all of the range, where that has been read already. `expected` is how many rows will be wanted.
    init(
        _ store: any StoreReader, in range: Range<Bytes>, known: [Row]?, descending: Bool = false, expected: Int? = nil,
        onDamage: ((StoreError) -> Void)?
    ) {
        self.store = store
        self.onDamage = onDamage
        isDescending = descending
        rest = known == nil ? range : nil
        limit = expected ?? (store.isDistant ? 256 : 16)
        for row in known ?? [] { page.append(key: row.key, value: row.value) }
    }

    /// The next row, checked, and without its checksum. It is lent until the next call. Damage to a row that
    /// `isOutdated` does not matter.
    mutating func next(isOutdated: (_ key: Bytes) -> Bool = { _ in false }) throws(StoreError) -> Row? {
        while true {
            if taken == page.count { try readPage() }
            guard taken < page.count else { return nil }
            let row = page[taken]
            taken += 1
            do throws(StoreError) { return Row(key: row.key, value: try row.checkedValue()) } catch {
                if isOutdated(row.key) { continue }
                guard let onDamage else { throw error }
                onDamage(error)
            }
        }
    }

    private mutating func readPage() throws(StoreError) {
        guard let range = rest.take() else { return }
        page.removeAll()
        taken = 0
        try store.read(range, descending: isDescending, limit: limit, bytes: Self.pageBytes, into: &page)
        guard page.count >= limit || page.valueBytes >= Self.pageBytes else { return }
        // A damaged key may lie anywhere, so it says where to go on only if nothing else does.
        let places = 0..<page.count
        guard
            let last = places.last(where: { page[$0].isSound }) ?? places.last(where: { range.contains(page[$0].key) })
        else { throw StoreError(.damaged, "The keys of many rows are damaged.") }
        rest = range.rest(after: page[last].key.detached(), descending: isDescending)
        limit = min(limit * 4, 4096)
    }
}

extension Range<Bytes> {
    /// What is left of the range once a scan has passed that key.
    package func rest(after key: Bytes, descending: Bool = false) -> Range<Bytes> {
        descending ? lowerBound..<Swift.max(key, lowerBound) : Swift.min(key.successor, upperBound)..<upperBound
    }
}
