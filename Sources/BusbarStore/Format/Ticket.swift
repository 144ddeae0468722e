import BusbarJSON

/// Names a command whose id the daemon makes. The id spells its ticket out, so the command is found with no index.
///
/// Tickets sort as their keys do: undelayed follow-ups first, in the order that they were made, then timers by time.
package struct Ticket: Hashable, Comparable, Sendable {
    /// When a timer is due, in milliseconds on the steady clock or, if it `followsClock`, since 1970; otherwise 0.
    package let due: Int64
    /// The position of the next record when it was made: for a follow-up, that of its cause.
    package let position: Int64
    /// Tells apart those made at one position.
    package let serial: UInt32

    /// Below every timer, and above all else.
    package static let firstTimer = Ticket(due: 1, position: 0, serial: 0)

    /// Set in the serial of a timer that is due at a time of day.
    package static let clockFlag: UInt32 = 1 << 31

    private static let largestField: Int64 = 1 << 48 - 1

    package init(due: Int64, position: Int64, serial: UInt32) {
        self.due = due
        self.position = position
        self.serial = serial
    }

    /// Reads the ticket from a key of any table that goes by tickets.
    package init(key: Bytes) throws(StoreError) {
        var reader = BinaryReader(key, at: 1)
        due = Int64(try reader.bigEndian(width: 6))
        position = Int64(try reader.bigEndian(width: 6))
        serial = UInt32(try reader.bigEndian(width: 4))
    }

    /// Reads the ticket from an id. Whatever it leads to must then be checked for having that very id.
    package init?(id: Bytes) {
        let parts = id.string.split(separator: "-").dropFirst().map { Int64($0, radix: 36) ?? -1 }
        guard id.hasPrefix("~"), (2...3).contains(parts.count), parts.allSatisfy((0...Self.largestField).contains),
            let serial = UInt32(exactly: parts[1])
        else { return nil }
        self.init(due: parts.count == 3 ? parts[2] : 0, position: parts[0], serial: serial)
    }

    package var isTimer: Bool { due != 0 }

    /// Whether it is due at a time of day, rather than after a delay.
    package var followsClock: Bool { serial & Self.clockFlag != 0 }

    /// The key of its row. Timers that follow the clock sort apart from the others, in tables of their own.
    package func key(in table: Table) -> Bytes {
        var table = table
        if followsClock, table != .parked { table = table == .endings ? .clockEndings : .clockTimers }
        return table.key(append)
    }

    func append(to key: inout Buffer) {
        key.append(bigEndian: UInt64(due), width: 6)
        key.append(bigEndian: UInt64(position), width: 6)
        key.append(bigEndian: UInt64(serial), width: 4)
    }

    /// The id. `term` is random at each start, so that a store that was rewound never repeats one.
    package func id(term: Bytes) -> Bytes {
        Buffer.build { id in
            id.append("~")
            id.append(term)
            id.append(part: position)
            id.append(part: Int64(serial))
            if isTimer { id.append(part: due) }
        }
    }

    package static func < (left: Ticket, right: Ticket) -> Bool {
        (left.due, left.position, left.serial) < (right.due, right.position, right.serial)
    }
}

extension Buffer {
    fileprivate mutating func append(part value: Int64) {
        append("-")
        append(base36: UInt64(value))
    }

    package mutating func append(base36 value: UInt64) {
        if value >= 36 { append(base36: value / 36) }
        append(Bytes(literal: "0123456789abcdefghijklmnopqrstuvwxyz")[Int(value % 36)])
    }
}
