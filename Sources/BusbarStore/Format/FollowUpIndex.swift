import BusbarJSON

/// The rows that lead from an entity to the unfinished follow-ups that it sent, or that are aimed at it. A key is the
/// entity, a section and a ticket, and the value is empty.
///
/// The sender of a named timer finds it by its name, so it has no row here unless the timer is parked.
package enum FollowUpIndex {
    package enum Section: UInt8, CaseIterable {
        case timers = 1
        case pending
        case parked
        /// Those that the entity sent to another, and that bring nothing back.
        case pendingElsewhere
        case parkedElsewhere
    }

    /// While this row is there, the follow-ups of format 1 are being indexed. It has the key of the next.
    package static var backlogKey: Bytes { Table.meta.key("unindexed") }

    package static func keys(of followUp: FollowUp, isParked: Bool) -> [Bytes] {
        keys(
            ticket: followUp.ticket, source: followUp.source, target: followUp.target, isNamed: !followUp.name.isEmpty,
            bringsReply: !followUp.then.isEmpty, isParked: isParked)
    }

    /// `source` is empty for a schedule.
    package static func keys(
        ticket: Ticket, source: Bytes, target: Bytes, isNamed: Bool, bringsReply: Bool = false, isParked: Bool
    ) -> [Bytes] {
        let section: Section = isParked ? .parked : ticket.isTimer ? .timers : .pending
        let isFoundByName = isNamed && !isParked
        if source == target { return isFoundByName ? [] : [key(target, section, ticket)] }
        guard !source.isEmpty, !isFoundByName else { return [key(target, section, ticket)] }
        let elsewhere: Section = isParked ? .parkedElsewhere : .pendingElsewhere
        return [key(target, section, ticket), key(source, ticket.isTimer || bringsReply ? section : elsewhere, ticket)]
    }

    /// The keys of one of an entity's sections.
    package static func range(of entity: Bytes, _ section: Section) -> Range<Bytes> {
        let start = Buffer.build { appendPrefix(entity, section, to: &$0) }
        return start..<start.prefixEnd
    }

    package static func ticket(in key: Bytes) throws(StoreError) -> Ticket {
        try Ticket(key: key.slice(from: max(key.count - 17, 0)))
    }

    private static func key(_ entity: Bytes, _ section: Section, _ ticket: Ticket) -> Bytes {
        Buffer.build { key in
            appendPrefix(entity.unowned, section, to: &key)
            ticket.append(to: &key)
        }
    }

    private static func appendPrefix(_ entity: Bytes, _ section: Section, to key: inout Buffer) {
        key.append(Table.followUpsByEntity.rawValue)
        key.append(entity.slice(from: 1))
        key.append(0)
        key.append(section.rawValue)
    }
}
