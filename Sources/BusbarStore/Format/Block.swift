import BusbarJSON

/// A point in the journal, just after a record.
package struct Place: Equatable, Sendable {
    /// The number of records so far.
    package var position: Int64 = 0
    /// The number of changes so far.
    package var seq: Int64 = 0
    /// The bytes of journal so far, pruned or not.
    var offset: Int64 = 0
    /// What the measured clock showed at the latest record.
    var milliseconds: Int64 = 0

    package init() {}

    init(from reader: inout BinaryReader) throws(StoreError) {
        position = try reader.number()
        seq = try reader.number()
        offset = try reader.number()
        milliseconds = try reader.number()
    }

    func encode(into buffer: inout Buffer) {
        for number in [position, seq, offset, milliseconds] { buffer.append(number: number) }
    }
}

/// Consecutive records that are stored as one value, because a database's cost goes by rows more than by bytes.
///
/// Its summary is stored apart from the records, so that recovery and pruning can pass over a block without reading
/// them.
package struct Block {
    package let end: Place
    package let count: Int64
    /// For each record with a client's id: its index in the block, and the id's fingerprint.
    let ids: Bytes
    /// Each record as a field. Where some have been removed, an empty field is followed by the numbers of those records
    /// and of the changes among them. Empty if only the summary was read.
    let records: Bytes
    let contents: BlockContents

    /// The seqs of the records that are changes. Any other has 0.
    package static let changes = 1...Int64.max

    package var byteCount: Int { records.count }
    package var firstPosition: Int64 { end.position - count + 1 }

    init(end: Place, count: Int64, ids: Bytes, records: Bytes, contents: BlockContents) {
        self.contents = contents
        self.end = end
        self.count = count
        self.ids = ids
        self.records = records
    }

    /// Checks the summary, and the records if they were read.
    package init(_ stored: StoredBlock, withRecords: Bool = true) throws(StoreError) {
        let damage = {
            StoreError(
                .damaged, "The journal's block that ends at record \(stored.position) does not match its checksum.")
        }
        var reader = BinaryReader(stored.summary)
        guard stored.summary.count > 8, try reader.bigEndian(width: 8) == reader.rest().checksum() else {
            throw damage()
        }
        let checksum = try reader.bigEndian(width: 8)
        end = try Place(from: &reader)
        // Format 1 has the count here, which is never 0, and no contents. Its stamp is the latest time of day so far.
        let plainCount = try reader.number()
        count = plainCount > 0 ? plainCount : try reader.number()
        contents =
            plainCount > 0
            ? BlockContents(times: TimeSpan(0...end.milliseconds))
            : BlockContents(times: try TimeSpan(from: &reader), usage: try Usage(from: &reader))
        ids = reader.rest()
        records = stored.records
        guard end.position == stored.position, end.seq == stored.seq, !withRecords || records.checksum() == checksum
        else {
            throw damage()
        }
    }

    var stored: StoredBlock {
        let content = Buffer.build { content in
            content.append(bigEndian: records.checksum(), width: 8)
            end.encode(into: &content)
            content.append(number: 0)
            content.append(number: count)
            contents.times.encode(into: &content)
            contents.usage.encode(into: &content)
            content.append(ids)
        }
        let summary = Buffer.build { summary in
            summary.append(bigEndian: content.checksum(), width: 8)
            summary.append(content)
        }
        return StoredBlock(position: end.position, seq: end.seq, summary: summary, records: records)
    }

    /// Calls `body` with each record from `position` on whose seq is among `seqs`, until it returns `false`.
    package func forEachRecord(
        from position: Int64 = 0, seqs: ClosedRange<Int64> = 0...Int64.max,
        _ body: (_ position: Int64, Record) throws(StoreError) -> Bool
    ) throws(StoreError) {
        try forEachRecord(in: records, from: position, seqs: seqs, body)
    }

    /// The same for the changes among `seqs`, which are lent.
    package func lendChanges(_ seqs: ClosedRange<Int64>, to body: (borrowing Record) throws(StoreError) -> Bool)
        throws(StoreError)
    {
        defer { withExtendedLifetime(records) {} }
        try forEachRecord(in: records.unowned, from: 0, seqs: seqs) { _, record throws(StoreError) in try body(record) }
    }

    @inline(__always)
    private func forEachRecord(
        in records: Bytes, from position: Int64, seqs: ClosedRange<Int64>,
        _ body: (Int64, Record) throws(StoreError) -> Bool
    ) throws(StoreError) {
        var reader = BinaryReader(records)
        var current = firstPosition
        while !reader.isAtEnd {
            defer { current += 1 }
            var ahead = reader
            guard try ahead.number() > 0 else {
                current += try ahead.number() - 1
                _ = try ahead.number()
                reader = ahead
                continue
            }
            guard current >= position, seqs.contains(try ahead.number()) else {
                try reader.skipField()
                continue
            }
            guard try body(current, Record(decoding: reader.field())) else { return }
        }
    }

    /// Lends each record in turn, which is quicker than handing it over. It must not outlive the call.
    func lendEachRecord(to body: (borrowing Record) throws(StoreError) -> Void) throws(StoreError) {
        defer { withExtendedLifetime(records) {} }
        var reader = BinaryReader(records.unowned)
        while !reader.isAtEnd {
            let encoded = try reader.field()
            if encoded.isEmpty {
                _ = (try reader.number(), try reader.number())
            } else {
                try body(Record(decoding: encoded))
            }
        }
    }

    /// One record as it is encoded, or a run of those that have been removed.
    enum Entry {
        case record(position: Int64, Bytes)
        case removed(records: Int64, changes: Int64)
    }

    /// The bytes are lent.
    func forEachEntry(_ body: (Entry) throws(StoreError) -> Void) throws(StoreError) {
        defer { withExtendedLifetime(records) {} }
        var reader = BinaryReader(records.unowned)
        var position = firstPosition
        while !reader.isAtEnd {
            let encoded = try reader.field()
            let count = encoded.isEmpty ? try reader.number() : 1
            try body(
                encoded.isEmpty
                    ? .removed(records: count, changes: try reader.number()) : .record(position: position, encoded))
            position += count
        }
    }

    /// The seq of the latest change before the block.
    package func seqBefore() throws(StoreError) -> Int64 {
        var seq = end.seq
        try forEachEntry { entry in
            switch entry {
            case .record(_, let encoded): if encoded[0] != 0 { seq -= 1 }
            case .removed(_, let changes): seq -= changes
            }
        }
        return seq
    }

    func forEachID(_ body: (_ position: Int64, _ fingerprint: UInt32) -> Void) throws(StoreError) {
        var reader = BinaryReader(ids)
        while !reader.isAtEnd {
            body(firstPosition + (try reader.number()), UInt32(try reader.bigEndian(width: 4)))
        }
    }
}
