import BusbarJSON
import Synchronization

/// What a database must offer to be a store: a journal of blocks, and one table of rows in byte order of their keys.
///
/// An adapter never looks inside a block or a row. The engine's thread reads; another may write at the same time.
package protocol StoreReader: AnyObject {
    /// The number of the format that the store is in.
    func format() throws(StoreError) -> Int64

    func value(at key: Bytes) throws(StoreError) -> Bytes?

    /// Rows from `key` on and below `end`, in order or in reverse: at most `limit`, and no more once they have `bytes`
    /// bytes.
    func rows(from key: Bytes, below end: Bytes, descending: Bool, limit: Int, bytes: Int) throws(StoreError) -> [Row]

    /// Puts the same rows on an empty page.
    func read(_ range: Range<Bytes>, descending: Bool, limit: Int, bytes: Int, into page: inout RowPage)
        throws(StoreError)

    /// Up to `limit` blocks in order, from the first that ends at `position` or later, and no more once their
    /// records have `bytes` bytes. Without `withRecords`, their `records` are left empty.
    func blocks(from position: Int64, limit: Int, bytes: Int, withRecords: Bool) throws(StoreError) -> [StoredBlock]

    /// The first block whose `seq` is at least this: the one that holds that change.
    func block(reaching seq: Int64) throws(StoreError) -> StoredBlock?

    /// Whether a read costs a trip over the network, so that it pays to make many at once.
    var isDistant: Bool { get }

    /// All the rows of each range, in one trip. A range is `nil` if it has more than `limit` rows, or if the rows up to
    /// its end fill `bytes`.
    func rows(in ranges: [Range<Bytes>], limit: Int, bytes: Int) throws(StoreError) -> [[Row]?]

    /// Has another thread run the fetch, on the store as it is from now on, if that is worth it.
    func begin(_ fetch: RowFetch)

    /// Ends a run of reads. Until then they may all see the store as it was at the first.
    func finishReading()
}

extension StoreReader {
    package var isDistant: Bool { false }

    package func begin(_ fetch: RowFetch) {}

    package func read(_ range: Range<Bytes>, descending: Bool, limit: Int, bytes: Int, into page: inout RowPage)
        throws(StoreError)
    {
        for row in try rows(
            from: range.lowerBound, below: range.upperBound, descending: descending, limit: limit, bytes: bytes)
        {
            page.append(key: row.key, value: row.value)
        }
    }

    package func rows(from key: Bytes, below end: Bytes, limit: Int, bytes: Int) throws(StoreError) -> [Row] {
        try rows(from: key, below: end, descending: false, limit: limit, bytes: bytes)
    }

    package func blocks(from position: Int64, limit: Int, withRecords: Bool) throws(StoreError) -> [StoredBlock] {
        try blocks(from: position, limit: limit, bytes: .max, withRecords: withRecords)
    }

    package func rows(in ranges: [Range<Bytes>], limit: Int, bytes: Int) throws(StoreError) -> [[Row]?] {
        var room = bytes
        return try ranges.map { range throws(StoreError) in
            guard room > 0 else { return nil }
            let rows = try rows(from: range.lowerBound, below: range.upperBound, limit: limit + 1, bytes: room)
            room -= rows.reduce(0) { $0 + $1.value.count }
            return rows.count <= limit && room > 0 ? rows : nil
        }
    }
}

package protocol StoreWriter: AnyObject {
    /// Makes all of the commit durable, or none of it.
    func commit(_ commit: Commit) throws(StoreError)
}

package struct Row: Equatable, Sendable {
    package let key: Bytes
    package let value: Bytes

    package init(key: Bytes, value: Bytes) {
        self.key = key
        self.value = value
    }
}

/// A run of records as a database keeps it.
package struct StoredBlock: Equatable, Sendable {
    /// The position of its last record. No two blocks share it.
    package let position: Int64
    /// The seq of the latest change in or before it. From block to block it grows by no more than `position` does.
    package let seq: Int64
    package let summary: Bytes
    package let records: Bytes

    package init(position: Int64, seq: Int64, summary: Bytes, records: Bytes) {
        self.position = position
        self.seq = seq
        self.summary = summary
        self.records = records
    }
}

/// One transaction. Its parts take effect in the order that they are declared.
package struct Commit: Sendable {
    /// Removes the blocks that end at this position or earlier.
    package var pruneThrough: Int64?
    /// Removes the rows whose keys lie in these ranges.
    package var trims: [Range<Bytes>] = []
    /// Each takes the place of the blocks that end from `first` up to its own position.
    package var replacements: [(first: Int64, block: StoredBlock)] = []
    package var blocks: [StoredBlock] = []
    package var removals: [Bytes] = []
    package var rows: [Row] = []
    /// Records that the store is in this format from now on.
    package var format: Int64?
    /// Whether it leads toward freeing space, and so may use what a store holds back for a full disk.
    package var mayUseReserve = false
    /// Asks for one step of a wipe besides.
    package var wipe: Wipe?

    package init() {}

    package var isEmpty: Bool {
        pruneThrough == nil && trims.isEmpty && blocks.isEmpty && removals.isEmpty && rows.isEmpty && format == nil
            && replacements.isEmpty && wipe == nil
    }

    package var byteCount: Int {
        blocks.reduce(0) { $0 + $1.records.count } + rows.reduce(0) { $0 + $1.key.count + $1.value.count }
            + replacements.reduce(0) { $0 + $1.block.records.count }
    }
}

/// The overwriting of all that a store's files still hold of what was removed before it began. A store that can do that
/// takes a step with each commit that has it, and says whether more are needed.
package final class Wipe: Sendable {
    private let needsMore = Atomic(false)

    package init() {}

    package var isUnfinished: Bool {
        get { needsMore.load(ordering: .acquiring) }
        set { needsMore.store(newValue, ordering: .releasing) }
    }
}

package struct StoreError: Error, Equatable, CustomStringConvertible {
    package enum Kind: Sendable {
        /// There is no room. Nothing was committed.
        case full
        /// The store cannot be reached, or refused. Nothing was committed.
        case unavailable
        /// The commit may or may not be there when the store is next opened.
        case inDoubt
        case damaged
        /// It is not a store that this version may use.
        case incompatible
        /// Another process has it open.
        case inUse
    }

    package let kind: Kind
    package let description: String

    package init(_ kind: Kind, _ description: String) {
        self.kind = kind
        self.description = description
    }
}

/// The version of all that is stored: the adapters' tables, and the bytes of blocks and rows.
package enum StoreFormat {
    package static let version = Int64(Migration.chain.count + 1)

    /// Throws unless a store of that format can be read.
    package static func check(_ found: Int64, of name: String) throws(StoreError) {
        guard !(1...version).contains(found) else { return }
        throw StoreError(
            .incompatible,
            found > version
                ? "\(name) has format \(found), and this Busbar reads up to format \(version). Run a newer Busbar."
                : "\(name) has format \(found), which no Busbar has written.")
    }
}
