import BusbarJSON

/// Moves a store's contents between databases, byte for byte.
package enum Transfer {
    /// Throws if there is a store. What an earlier copy left unfinished is none.
    package static func requireEmpty(_ target: any StoreReader) throws(StoreError) {
        guard try Identity.read(from: target) != nil else { return }
        throw StoreError(.inUse, "The target already holds a store. Name an empty database or schema.")
    }

    /// Copies everything into a store that has no identity, and compares the copy with the original.
    ///
    /// The identity goes last, so a copy that is cut short is never served, and the next attempt replaces it.
    /// `progress` is told how many bytes have been written.
    package static func copy(
        from source: any StoreReader, to writer: any StoreWriter, readingBack target: any StoreReader, lineage: Bytes,
        progress: (Int64) -> Void = { _ in }
    ) throws(StoreError) {
        guard var identity = try source.identity() else {
            throw StoreError(.incompatible, "The source holds no store.")
        }
        try requireEmpty(target)
        var written: Int64 = 0
        func send(_ fill: (inout Commit) -> Void) throws(StoreError) {
            var commit = Commit()
            fill(&commit)
            try writer.commit(commit)
            target.finishReading()
            written += Int64(commit.byteCount)
            progress(written)
        }
        let mismatch = StoreError(.damaged, "The copy differs from the original.")

        let format = try source.format()
        try send { commit in
            commit.pruneThrough = .max
            commit.trims = [Table.everything]
            commit.format = format
        }
        var position: Int64 = 0
        while case let page = try source.blocks(from: position, limit: 64, withRecords: true), let last = page.last {
            try send { $0.blocks = page }
            guard try target.blocks(from: position, limit: 65, withRecords: true) == page else { throw mismatch }
            position = last.position + 1
        }
        try source.forEachPageOfRows { page throws(StoreError) in
            let rows = page.filter { $0.key != Identity.key }
            guard let first = rows.first, let last = rows.last else { return }
            try send { $0.rows = rows }
            guard try target.rows(from: first.key, below: last.key.successor, limit: .max, bytes: .max) == rows else {
                throw mismatch
            }
        }
        identity.lineage = lineage
        try send { $0.rows = [identity.row] }
    }

    /// Gives a store a new id, which tells every reader that its history may have been rewound.
    package static func giveNewID(_ store: any StoreReader, through writer: any StoreWriter) throws(StoreError) {
        guard var identity = try store.identity() else { return }
        var history = try History.read(from: store) ?? History()
        store.finishReading()
        var entropy = SystemRandomNumberGenerator()
        identity.store = Identity.newID(using: &entropy)
        identity.lineage = Bytes()
        history.rewinds += 1
        var commit = Commit()
        commit.rows = [identity.row, history.row]
        try writer.commit(commit)
    }

    /// Marks a store as a copy, so that it gets a new id if it is ever served.
    package static func markAsCopy(_ store: any StoreReader, through writer: any StoreWriter) throws(StoreError) {
        guard var identity = try store.identity() else { return }
        store.finishReading()
        identity.lineage = "copy"
        var commit = Commit()
        commit.rows = [identity.row]
        try writer.commit(commit)
    }
}
