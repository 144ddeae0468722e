import BusbarJSON

/// A row of the store's own bookkeeping. These are written straight into a commit, and never journaled.
protocol MetaRow {
    static var name: Bytes { get }
    init(from reader: inout BinaryReader) throws(StoreError)
    func encode(into buffer: inout Buffer)
}

extension MetaRow {
    static var key: Bytes { Table.meta.key(name) }

    static func read(from store: any StoreReader) throws(StoreError) -> Self? {
        guard let value = try store.value(at: key) else { return nil }
        var reader = BinaryReader(try Row(key: key, value: value).checkedValue())
        return try Self(from: &reader)
    }

    var row: Row { Row(checksumming: Buffer.build(encode), at: Self.key) }
}

/// Which history this is. A store without this row holds nothing.
package struct Identity: MetaRow {
    static let name: Bytes = "identity"

    /// The `store` of the wire protocol.
    package var store: Bytes
    let hashKey: Bytes
    let createdMilliseconds: Int64
    /// The ``Provenance/lineage`` at the last opening.
    package var lineage: Bytes

    /// The `bus` of the wire protocol. It follows from the hash key, which is made with the store and never changes.
    package var bus: Bytes { Buffer.build { $0.append(digestOf: "bus " + hashKey) } }

    package static var rowKey: Bytes { key }

    /// Reads the row as it is stored.
    package init(row: Row) throws(StoreError) {
        var reader = BinaryReader(try row.checkedValue())
        try self.init(from: &reader)
    }

    init(entropy: inout some RandomNumberGenerator, now: Timestamp, lineage: Bytes) {
        store = Self.newID(using: &entropy)
        hashKey = Bytes((0..<KeyedHash.keyBytes).map { _ in entropy.next() })
        createdMilliseconds = max(now.milliseconds, 0)
        self.lineage = lineage
    }

    init(from reader: inout BinaryReader) throws(StoreError) {
        store = try reader.field()
        hashKey = try reader.field()
        createdMilliseconds = try reader.number()
        lineage = try reader.field()
        guard hashKey.count == KeyedHash.keyBytes else { throw BinaryReader.malformed }
    }

    func encode(into buffer: inout Buffer) {
        buffer.append(field: store)
        buffer.append(field: hashKey)
        buffer.append(number: createdMilliseconds)
        buffer.append(field: lineage)
    }

    static func newID(using entropy: inout some RandomNumberGenerator) -> Bytes {
        let digits: Bytes = "0123456789abcdef"
        return Bytes((0..<32).map { _ in digits[Int(entropy.next() % 16)] })
    }
}

/// How far the rows are up to date. Recovery replays the records after it.
struct Checkpoint: MetaRow {
    static let name: Bytes = "checkpoint"

    var place = Place()
    /// No id in a record up to this position need be remembered.
    var idFloor: Int64 = 0
    /// Every outcome from this reading of the measured clock on is still remembered.
    var idsSinceMilliseconds: Int64 = 0
    /// Of the next checkpoint. Its key may hold users' data, and goes with this row when that checkpoint ends.
    var progress: SweepProgress?

    func encode(into buffer: inout Buffer) {
        place.encode(into: &buffer)
        buffer.append(number: idFloor)
        buffer.append(number: idsSinceMilliseconds)
        progress?.encode(into: &buffer)
    }
}

extension Checkpoint {
    init(from reader: inout BinaryReader) throws(StoreError) {
        self.init(
            place: try Place(from: &reader), idFloor: try reader.number(), idsSinceMilliseconds: try reader.number())
        if !reader.isAtEnd { progress = try SweepProgress(from: &reader) }
    }
}

/// The end of the last block that was pruned.
struct Pruned: MetaRow {
    static let name: Bytes = "pruned"

    var place = Place()
    /// The latest time of day in the records up to there, in milliseconds, or -1.
    var time: Int64 = -1

    func encode(into buffer: inout Buffer) {
        place.encode(into: &buffer)
        buffer.append(number: time + 1)
    }
}

extension Pruned {
    init(from reader: inout BinaryReader) throws(StoreError) {
        let place = try Place(from: &reader)
        self.init(place: place, time: reader.isAtEnd ? place.milliseconds : try reader.number() - 1)
    }
}
