import BusbarJSON

/// What a record has to do with its batch.
package struct BatchPart {
    /// The number of the batch's commands.
    package var count: Int64 = 0
    /// The seqs of its first and last changes.
    package var first: Int64 = 0
    package var last: Int64 = 0
    /// In a refusal, a hash of all its commands, since those are not stored.
    package var digest: UInt64 = 0

    package init(count: Int64, first: Int64 = 0, last: Int64 = 0, digest: UInt64 = 0) {
        self.count = count
        self.first = first
        self.last = last
        self.digest = digest
    }

    /// Fails if the record has nothing to do with a batch.
    package init?(of record: borrowing Record) {
        var reader = BinaryReader(record.extra)
        guard record.marks.contains(.batched), let count = try? reader.number(), let first = try? reader.number(),
            let last = try? reader.number()
        else { return nil }
        self.init(count: count, first: first, last: last, digest: (try? reader.bigEndian(width: 8)) ?? 0)
    }

    package var encoded: Bytes {
        Buffer.build { extra in
            for number in [count, first, last] { extra.append(number: number) }
            if digest != 0 { extra.append(bigEndian: digest, width: 8) }
        }
    }
}
