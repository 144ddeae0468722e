import BusbarJSON

/// A follow-up or timer that has not finished. It has the members of its `FollowUpFields`, and shares those with its
/// copies until one is changed, since copying so many would cost more than running it.
@dynamicMemberLookup @usableFromInline
package struct FollowUp {
    @usableFromInline
    final class Storage {
        @usableFromInline var fields: FollowUpFields

        init(_ fields: consuming FollowUpFields) {
            self.fields = fields
        }
    }

    @usableFromInline var storage: Storage

    package init(ticket: Ticket, id: Bytes, command: Bytes, key: Bytes, data: Bytes) {
        storage = Storage(FollowUpFields(ticket: ticket, id: id, command: command, key: key, data: data))
    }

    package init(key rowKey: Bytes, value: Bytes) throws(StoreError) {
        storage = Storage(try FollowUpFields(key: rowKey, value: value))
    }

    @inlinable
    package subscript<Value>(dynamicMember path: WritableKeyPath<FollowUpFields, Value>) -> Value {
        @inline(__always) get { storage.fields[keyPath: path] }
        @inline(__always) set {
            if !isKnownUniquelyReferenced(&storage) { unshare() }
            storage.fields[keyPath: path] = newValue
        }
    }

    @usableFromInline
    mutating func unshare() { storage = Storage(storage.fields) }

    package var row: Bytes { storage.fields.row }
    package var plugin: Bytes {
        self.command.slice(0..<(self.command.firstIndex(of: UInt8(ascii: ".")) ?? self.command.count))
    }
    /// The row key of the entity that it is aimed at.
    package var target: Bytes { Entity.key(plugin: plugin, key: self.key) }
    package var isSchedule: Bool { self.source.isEmpty }
    package var repeats: Bool { self.everyMilliseconds > 0 || !self.cron.isEmpty }
    /// Whether it gives up where another would be parked.
    package var givesUp: Bool { self.attemptLimit > 0 || self.expiry > 0 }

    /// While it may have taken effect on another bus, only that bus can say that it has expired.
    package var canExpire: Bool { self.expiry > 0 && self.departure == 0 }

    /// The key of the row that finds a named timer.
    package var nameKey: Bytes {
        Self.nameKey(owner: isSchedule ? Self.owner(client: self.client) : self.source, name: self.name)
    }

    /// The follow-up as it runs when its sender is to hear nothing of it.
    package var withoutReply: FollowUp {
        var followUp = self
        (followUp.then, followUp.context) = (Bytes(), Bytes())
        return followUp
    }

    package func hasExpired(by clock: BusClock) -> Bool { canExpire && self.expiry < clock.steady.milliseconds }

    /// Stands for a client where an entity's row key would say whose timer it is.
    package static func owner(client: Bytes) -> Bytes { "client:" + client }

    /// The client whose schedule a row of `timerNames` belongs to, if it is a schedule's.
    package static func client(ofNameKey key: Bytes) -> Bytes? {
        let prefix = Table.timerNames.key(owner(client: Bytes()))
        guard key.hasPrefix(prefix), let end = key.firstIndex(of: 0) else { return nil }
        return key.slice(prefix.count..<end)
    }

    package static func nameKey(owner: Bytes, name: Bytes) -> Bytes {
        Table.timerNames.key { key in
            key.append(owner)
            key.append(0)
            key.append(name)
        }
    }
}

extension RowWrite {
    /// The follow-up that it stores, if it stores one.
    package func followUp() throws(StoreError) -> FollowUp? {
        guard let value, [.followUps, .parked, .clockTimers].contains(key.first.flatMap(Table.init)) else { return nil }
        return try FollowUp(key: key, value: value)
    }
}

extension Rows {
    package func followUp(_ ticket: Ticket, in table: Table) throws(StoreError) -> FollowUp? {
        let key = ticket.key(in: table)
        guard let value = try value(at: key) else { return nil }
        return try FollowUp(key: key, value: value)
    }

    /// Like `scan`, over a table that has follow-ups.
    package func scanFollowUps(
        _ range: Range<Bytes>, onDamage: ((StoreError) -> Void)? = nil, _ body: (FollowUp) throws(StoreError) -> Bool
    ) throws(StoreError) {
        try scan(range, onDamage: onDamage) { key, value throws(StoreError) in
            try body(FollowUp(key: key, value: value))
        }
    }
}
