import BusbarJSON

/// Reads a range of the store's rows in pages, which start small since most scans stop early.
struct StoredRows {
    private let store: any StoreReader
    private let isDescending: Bool
    private let onDamage: ((StoreError) -> Void)?
    /// What is left to read, if anything is.
    private var rest: Range<Bytes>?
    private var page: ArraySlice<Row>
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
        page = (known ?? [])[...]
        limit = expected ?? (store.isDistant ? 256 : 16)
    }

    /// The next row, checked, and without its checksum.
    mutating func next() throws(StoreError) -> Row? {
        while true {
            if page.isEmpty { try readPage() }
            guard let row = page.popFirst() else { return nil }
            do throws(StoreError) { return Row(key: row.key, value: try row.checkedValue()) } catch {
                guard let onDamage else { throw error }
                onDamage(error)
            }
        }
    }

    private mutating func readPage() throws(StoreError) {
        guard let range = rest.take() else { return }
        page = try store.rows(
            from: range.lowerBound, below: range.upperBound, descending: isDescending, limit: limit,
            bytes: Self.pageBytes)[...]
        guard page.count >= limit || page.reduce(0, { $0 + $1.value.count }) >= Self.pageBytes else { return }
        // A damaged key says nothing of where to go on.
        rest = page.last(where: \.isSound).map { range.rest(after: $0.key, descending: isDescending) }
        limit = min(limit * 4, 4096)
    }
}

extension Range<Bytes> {
    /// What is left of the range once a scan has passed that key.
    package func rest(after key: Bytes, descending: Bool = false) -> Range<Bytes> {
        descending ? lowerBound..<Swift.max(key, lowerBound) : Swift.min(key.successor, upperBound)..<upperBound
    }
}
