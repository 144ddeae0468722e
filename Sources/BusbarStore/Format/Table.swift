import BusbarJSON

/// The kinds of row. All share one ordered table, where a key's first byte tells its kind.
package enum Table: UInt8, CaseIterable {
    /// The store's own bookkeeping, by name.
    case meta = 1
    /// `PLUGIN/KEY` to an ``Entity``.
    case entities
    /// The seq of a deletion to its entity's key, so that what is left of the entity can go when that change is pruned.
    case deletions
    /// A ticket to the follow-up or timer that is yet to run.
    case followUps
    /// A ticket to a parked follow-up or timer.
    case parked
    /// An owner and a name to the ticket of that timer.
    case timerNames
    /// A ticket to the position of the record that ended it.
    case endings
    /// A consumer's name, after its client's if it has one, to its place.
    case consumers
    /// A worker plugin's name to the commands that its workers announced.
    case announcedCommands
    /// Like `followUps` and `endings`, for timers that are due at a time of day.
    case clockTimers
    case clockEndings
    /// An entity to the position of its latest refusal, or success that changed nothing.
    case outcomes
    /// See ``FollowUpIndex``.
    case followUpsByEntity
    /// See ``IndexDefinition``.
    case indexEntries
    /// An entity to the position of its erasure, until the bytes are gone.
    case erasures
    /// The end of a stretch of the journal to the times of its records.
    case stretches
    /// A group's name to its topic and place.
    case groups
    /// A group and an entity to what has become of its oldest change that is not handled.
    case groupLines
    /// A group, an entity and a seq to the seqs up to there that are not handled.
    case groupBacklog
    /// A link's name to its home and its place there.
    case links
    /// A linked entity to its version at home.
    case homeVersions

    package func key(_ body: (inout Buffer) -> Void) -> Bytes {
        Buffer.build {
            $0.append(rawValue)
            body(&$0)
        }
    }

    package func key(_ name: Bytes) -> Bytes { key { $0.append(name) } }

    /// The key of this kind for the entity with that row key.
    package func key(ofEntity rowKey: Bytes) -> Bytes { key(rowKey.slice(from: 1)) }

    /// Whether a stored row of this kind is worth its room in the cache. The others are seldom read again, and would
    /// crowd out the entities.
    @inline(__always)
    static func isWorthKeeping(_ key: Bytes) -> Bool {
        switch key.first.flatMap(Table.init) {
        case .stretches, .groupBacklog, .homeVersions: false
        default: !bypassesCache(key)
        }
    }

    /// Whether even a changed row of this kind is so seldom read that it is kept where writing costs least. A stored
    /// `SweepProgress` depends on this list.
    @inline(__always)
    static func bypassesCache(_ key: Bytes) -> Bool {
        switch key.first.flatMap(Table.init) {
        case .endings, .clockEndings, .followUpsByEntity, .indexEntries: true
        default: false
        }
    }

    static func key(ofDeletion seq: Int64) -> Bytes { deletions.key { $0.append(bigEndian: UInt64(seq), width: 8) } }

    /// Every key of this kind.
    package var range: Range<Bytes> { Bytes([rawValue])..<Bytes([rawValue + 1]) }

    /// Every key of any kind.
    package static var everything: Range<Bytes> { Bytes([0])..<Bytes([0xFF]) }

    /// Names a row for a message.
    static func describe(_ key: Bytes) -> String {
        guard let table = key.first.flatMap(Table.init) else { return "A row of no known kind" }
        let isText = [.meta, .entities, .consumers, .announcedCommands].contains(table)
        return isText ? "The row \(key.slice(from: 1).string.quoted) of \(table)" : "A row of \(table)"
    }
}

extension Bytes {
    /// The keys that begin with these bytes and go on in UTF-8, which never has the byte 0xFF.
    package var asPrefix: Range<Bytes> { self..<self + Bytes([0xFF]) }

    /// The least key above all that begin with these bytes, of which one must be below 0xFF.
    package var prefixEnd: Bytes {
        let last = lastIndex { $0 < 0xFF } ?? 0
        return slice(0..<last) + Bytes([self[last] &+ 1])
    }

    /// The least key above this one.
    package var successor: Bytes { self + Bytes([0]) }
}

/// A change to one row. The journal records it, so recovery needs to know nothing of what rows mean.
package struct RowWrite {
    package let key: Bytes
    /// `nil` removes the row.
    package let value: Bytes?
    /// Whether no row has this key now, in which case a row that is soon removed need never be stored.
    let isFirst: Bool

    static func put(_ key: Bytes, _ value: Bytes) -> RowWrite {
        RowWrite(key: key, value: value, isFirst: false)
    }
    static func insert(_ key: Bytes, _ value: Bytes) -> RowWrite {
        RowWrite(key: key, value: value, isFirst: true)
    }
    static func remove(_ key: Bytes) -> RowWrite { RowWrite(key: key, value: nil, isFirst: false) }
}
