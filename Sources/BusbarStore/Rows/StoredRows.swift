import BusbarJSON

/// Reads a range of the store's rows in pages, which start small since most scans stop early.
struct StoredRows {
    private let store: any StoreReader
    private let end: Bytes
    private let onDamage: ((StoreError) -> Void)?
    /// Where the next page begins, or `nil` if there is none.
    private var start: Bytes?
    private var page: ArraySlice<Row>
    private var limit: Int

    private static let pageBytes = 1 << 20

    /// `known` is all of the range, where that has been read already.
    init(_ store: any StoreReader, in range: Range<Bytes>, known: [Row]?, onDamage: ((StoreError) -> Void)?) {
        self.store = store
        self.onDamage = onDamage
        start = known == nil ? range.lowerBound : nil
        end = range.upperBound
        page = (known ?? [])[...]
        limit = store.isDistant ? 256 : 16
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
        guard let from = start.take() else { return }
        page = try store.rows(from: from, below: end, limit: limit, bytes: Self.pageBytes)[...]
        guard page.count >= limit || page.reduce(0, { $0 + $1.value.count }) >= Self.pageBytes else { return }
        // A damaged key says nothing of where to go on.
        start = page.last(where: \.isSound)?.key.successor
        limit = min(limit * 4, 4096)
    }
}
