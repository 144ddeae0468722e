import BusbarJSON
import BusbarStore

/// A group's row: every change of its topic up to `cursor` is handled, unless it is in `open` or in a line's backlog.
struct GroupRow {
    /// The position of the record that made it, which no other group has.
    let number: Int64
    let topic: Bytes
    var cursor: Int64
    /// In ascending order.
    var open: [Int64] = []

    init(number: Int64, topic: Bytes, cursor: Int64) {
        self.number = number
        self.topic = topic
        self.cursor = cursor
    }

    init(_ row: Bytes) throws(StoreError) {
        var reader = BinaryReader(row)
        self.init(number: try reader.number(), topic: try reader.field().detached(), cursor: try reader.number())
        open = try reader.seqs()
    }

    var encoded: Bytes {
        Buffer.build { row in
            row.append(number: number)
            row.append(field: topic)
            row.append(number: cursor)
            row.append(seqs: open[...])
        }
    }

    /// What the keys of its lines, or of their backlogs, begin with.
    static func prefix(_ table: Table, number: Int64) -> Bytes {
        table.key { $0.append(bigEndian: UInt64(number), width: 6) }
    }

    func lineKey(_ entity: Bytes) -> Bytes { Self.prefix(.groupLines, number: number) + entity.slice(from: 1) }

    /// The keys of the runs of seqs in an entity's backlog.
    func backlog(_ entity: Bytes) -> Range<Bytes> {
        let start = Self.prefix(.groupBacklog, number: number) + entity.slice(from: 1).successor
        return start..<start.prefixEnd
    }

    /// A run goes by its last seq, which stays as those before it are handled.
    func runKey(_ entity: Bytes, endingAt seq: Int64) -> Bytes {
        backlog(entity).lowerBound + Buffer.build { $0.append(bigEndian: UInt64(seq), width: 6) }
    }
}

/// The row of an entity that has a backlog on disk.
struct LineRow {
    /// How many runs of seqs the backlog has.
    var runs: Int64 = 0
    /// No change below this is in it. If there have been attempts, they were at this one.
    var oldest: Int64 = 0
    var attempts: Int64 = 0
    var isParked = false

    init() {}

    /// A parked change's command, and what its member said of it, follow the row's own fields.
    init(from reader: inout BinaryReader) throws(StoreError) {
        (runs, oldest, attempts, isParked) = (
            try reader.number(), try reader.number(), try reader.number(), try reader.number() != 0
        )
    }

    func encoded(command: Bytes = Bytes(), detail: Bytes = Bytes()) -> Bytes {
        Buffer.build { row in
            for number in [runs, oldest, attempts, isParked ? 1 : 0] { row.append(number: number) }
            row.append(field: command)
            row.append(field: detail)
        }
    }
}

extension Buffer {
    /// Appends ascending numbers, each as its distance from the last.
    mutating func append(seqs: ArraySlice<Int64>) {
        var last: Int64 = 0
        for seq in seqs { append(number: seq - exchange(&last, with: seq)) }
    }
}

extension BinaryReader {
    /// Reads those, up to the end.
    mutating func seqs() throws(StoreError) -> [Int64] {
        var seqs: [Int64] = []
        while !isAtEnd { seqs.append(try (seqs.last ?? 0) &+ number()) }
        return seqs
    }
}
