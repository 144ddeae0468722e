import BusbarJSON

/// The next record's place in the journal, and the row writes that are to commit with it.
///
/// Nothing takes effect until `Ledger.append` applies all of it, so a transaction that is dropped leaves no trace.
package struct Transaction {
    /// The position that the record will have.
    package let position: Int64
    /// The seq that the record must have, if it is a change.
    package let seq: Int64
    private(set) var writes: [RowWrite] = []

    init(after end: Place) {
        position = end.position + 1
        seq = end.seq + 1
    }

    package var isEmpty: Bool { writes.isEmpty }

    package mutating func reserve(writes more: Int) { writes.reserveCapacity(writes.count + more) }

    package mutating func put(_ value: Bytes, at key: Bytes) { writes.append(.put(key, value)) }

    /// Like `put`, for a key that no row has now.
    package mutating func insert(_ value: Bytes, at key: Bytes) { writes.append(.insert(key, value)) }

    package mutating func remove(_ key: Bytes) { writes.append(.remove(key)) }

    /// Removes one row and inserts another.
    package mutating func move(from old: Bytes, to key: Bytes, value: Bytes) {
        // Most transactions have no other writes, and growing an array costs several times what making it does.
        let pair: [RowWrite] = [.remove(old), .insert(key, value)]
        if writes.isEmpty { writes = pair } else { writes += pair }
    }

    /// Says that the record ends the command with this ticket. An id that the daemon made points at the position that
    /// was next at the time, so only a record elsewhere needs a row to be found.
    package mutating func end(_ ticket: Ticket) {
        guard ticket.position != position else { return }
        insert(Buffer.build { $0.append(number: position) }, at: ticket.key(in: .endings))
    }
}
