import BusbarJSON

/// A changed row among others that lie end to end: a word with its sizes and status, then its key and its value.
///
/// It is only a view of that text, which someone else must keep alive.
struct PackedRow {
    enum Status: UInt64 {
        case dirty
        /// Dirty, and the store has no row of this key.
        case unstored
        /// This value is in the commit that is under way.
        case writing
    }

    private let text: Bytes
    private let header: UInt64
    let start: Int

    private static let headerCount = 8
    private static let statusMask: UInt64 = 3
    private static let removalFlag: UInt64 = 4

    @inline(__always)
    init(in text: Bytes, at start: Int) {
        self.text = text.unowned
        self.start = start
        header = text.slice(start..<start &+ Self.headerCount).word(at: 0)
    }

    /// The rows of a text, in their order.
    @inline(__always)
    static func all(in text: Bytes) -> some Sequence<PackedRow> {
        sequence(state: 0) { start in
            guard start < text.count else { return nil }
            let row = PackedRow(in: text, at: start)
            start = row.end
            return row
        }
    }

    @inline(__always) var end: Int { start &+ Int(header >> 32) }
    @inline(__always) var status: Status { Status(rawValue: header & Self.statusMask) ?? .dirty }
    @inline(__always) var key: Bytes { text.slice(start &+ Self.headerCount..<keyEnd) }
    /// `nil` if the row is removed.
    @inline(__always) var value: Bytes? { header & Self.removalFlag == 0 ? text.slice(keyEnd..<end) : nil }

    @inline(__always)
    private var keyEnd: Int { start &+ Self.headerCount &+ Int(UInt32(truncatingIfNeeded: header) >> 8) }

    private static func size(key: Bytes, value: Bytes?) -> Int { headerCount + key.count + (value?.count ?? 0) }

    @inline(__always)
    static func append(key: Bytes, value: Bytes?, as status: Status, to text: inout Buffer) {
        let sizes = UInt64(size(key: key, value: value)) << 32 | UInt64(key.count) << 8
        append(header: sizes | (value == nil ? removalFlag : 0) | status.rawValue, to: &text)
        text.append(key)
        if let value { text.append(value) }
    }

    @inline(__always)
    func append(as status: Status, to other: inout Buffer) {
        Self.append(header: header & ~Self.statusMask | status.rawValue, to: &other)
        other.append(text.slice(start &+ Self.headerCount..<end))
    }

    @inline(__always)
    private static func append(header: UInt64, to text: inout Buffer) {
        text.append(atMost: headerCount) {
            UnsafeMutableRawPointer($0).storeBytes(of: header.littleEndian, as: UInt64.self)
            return headerCount
        }
    }
}

extension PackedRow {
    /// Appends the sorted rows as the changes leave them. All their keys have the first `shared` bytes in common.
    static func merge(_ changes: Bytes, into sorted: Bytes, sharing shared: Int, appendingTo text: inout Buffer) {
        @inline(__always)
        func rank(_ row: PackedRow) -> UInt64 { row.key.word(at: shared).byteSwapped }
        @inline(__always)
        func change(_ start: Int) -> PackedRow { PackedRow(in: changes, at: start) }

        var order = all(in: changes).map { (rank: rank($0), start: $0.start) }
        // The sort is stable, so each key's changes stay in their order.
        order.sort { $0.rank == $1.rank ? change($0.start).key < change($1.start).key : $0.rank < $1.rank }
        var (done, place) = (0, 0)
        while place < order.count {
            let (wanted, first) = (order[place].rank, change(order[place].start))
            repeat {
                place += 1
            } while place < order.count && order[place].rank == wanted
                && change(order[place].start).key == first.key
            let last = change(order[place - 1].start)
            var (isUnstored, end) = (first.status == .unstored, done)
            var next = end
            while next < sorted.count, case let row = PackedRow(in: sorted, at: next), rank(row) <= wanted {
                if rank(row) == wanted, row.key >= first.key {
                    if row.key == first.key { (isUnstored, next) = (row.status == .unstored, row.end) }
                    break
                }
                (end, next) = (row.end, row.end)
            }
            text.append(sorted.unowned.slice(done..<end))
            done = next
            if !isUnstored || last.value != nil { last.append(as: isUnstored ? .unstored : .dirty, to: &text) }
        }
        text.append(sorted.slice(from: done))
    }
}
