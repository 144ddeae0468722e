import BusbarJSON

/// How far a daemon has seen a store come. It is kept outside the store, so that a rewind does not take it along.
package struct HighWaterMark: Equatable, Sendable {
    package let store: Bytes
    /// Empty if the daemon only watched as a standby.
    package let term: Bytes
    package let head: Int64

    package init(store: Bytes, term: Bytes, head: Int64) {
        self.store = store
        self.term = term
        self.head = head
    }
}

/// What is known of a store from outside it, by which an opening tells whether the store has been rewound.
package struct Provenance: Sendable {
    /// Names the file or tables that hold the store, so that a copy has another. Its parts are joined by slashes, and
    /// the second is the timeline of a database that has them.
    package var lineage: Bytes
    /// Whether commits wait for a replica.
    package var isReplicated: Bool
    /// Whether they still did when this daemon, as a standby, last saw the store.
    package var wasSeenReplicated = false
    /// How many milliseconds the database's clock is ahead of this machine's uptime, if the store is a database's.
    package var databaseClockOffset: Int64?
    package var mark: HighWaterMark?
    /// What to refuse with if the store is empty, when there is reason to think that it should not be.
    package var objectionIfEmpty: String?

    private static let timelinePart = 1

    package init(lineage: Bytes = Bytes(), isReplicated: Bool = false) {
        self.lineage = lineage
        self.isReplicated = isReplicated
    }

    /// Whether changes may have been shown that the store no longer has.
    func suggestsRewind(of identity: Identity, history: History, head: Int64) -> Bool {
        if let mark {
            if mark.store == identity.store, mark.head > head { return true }
            if !mark.term.isEmpty, !history.contains(seq: mark.head, ofTerm: mark.term, head: head) { return true }
        }
        // Format 1 recorded fewer parts, and for SQLite none.
        let before = identity.lineage.string.split(separator: "/")
        let now = lineage.string.split(separator: "/")
        let changed = (0..<min(before.count, now.count)).filter { before[$0] != now[$0] }
        // A replica that every commit waited for has lost nothing by its promotion.
        let isWitness = mark?.store == identity.store && (mark?.term == history.term || wasSeenReplicated)
        let isWholePromotion = changed == [Self.timelinePart] && history.isReplicated && isWitness
        return !changed.isEmpty && !isWholePromotion
    }
}
