import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// A follow-up or timer that has not finished, as its row has it. A field that does not apply is empty or 0.
package struct FollowUp {
    var ticket: Ticket
    var id: Bytes
    var command: Bytes
    var key: Bytes
    var data: Bytes
    var meta = Bytes()
    /// The row key of the entity that sent it. Empty for a client's schedule.
    var source = Bytes()
    var cause = Bytes()
    /// The id and position of its flow's first command. A timer has neither: it is the first.
    var flow = Bytes()
    var flowPosition: Int64 = 0
    /// Its number in the flow, whose first command is 1.
    var step: Int64 = 0
    var name = Bytes()
    var everyMilliseconds: Int64 = 0
    var then = Bytes()
    /// The client whose schedule it is, or whose rights decide what `then` shows.
    var client = Bytes()
    var attempts: Int64 = 0
    var crashes: Int64 = 0
    /// The error object of the last attempt, and the text behind an `internal` one.
    var error = Bytes()
    var detail = Bytes()
    /// The row key of this schedule's previous firing, if that was parked for a fault which will strike this one too.
    var parkedPredecessor = Bytes()

    init(_ send: Outgoing, ticket: Ticket, id: Bytes) {
        (self.ticket, self.id) = (ticket, id)
        (command, key, data) = (send.command, send.key, send.data.text)
        (name, then, client) = (send.name, send.then, send.client)
    }

    package init(key rowKey: Bytes, value: Bytes) throws(StoreError) {
        var reader = BinaryReader(value)
        ticket = try Ticket(key: rowKey)
        id = try reader.field()
        command = try reader.field()
        key = try reader.field()
        data = try reader.field()
        meta = try reader.field()
        source = try reader.field()
        cause = try reader.field()
        flow = try reader.field()
        name = try reader.field()
        then = try reader.field()
        client = try reader.field()
        error = try reader.field()
        detail = try reader.field()
        parkedPredecessor = try reader.field()
        flowPosition = try reader.number()
        step = try reader.number()
        everyMilliseconds = try reader.number()
        attempts = try reader.number()
        crashes = try reader.number()
    }

    var row: Bytes {
        Buffer.build { row in
            row.append(field: id)
            row.append(field: command)
            row.append(field: key)
            row.append(field: data)
            row.append(field: meta)
            row.append(field: source)
            row.append(field: cause)
            row.append(field: flow)
            row.append(field: name)
            row.append(field: then)
            row.append(field: client)
            row.append(field: error)
            row.append(field: detail)
            row.append(field: parkedPredecessor)
            row.append(number: flowPosition)
            row.append(number: step)
            row.append(number: everyMilliseconds)
            row.append(number: attempts)
            row.append(number: crashes)
        }
    }

    var plugin: Bytes { CommandName(trusted: command).plugin }
    var isSchedule: Bool { source.isEmpty }

    /// Whose timer names it goes by: an entity's, or a client's.
    var owner: Bytes { isSchedule ? Self.owner(client: client) : source }

    static func owner(client: Bytes) -> Bytes { "client:" + client }
}

/// What a command asks of timers and follow-ups.
struct Orders {
    var sends: [Outgoing] = []
    var cancels: [Bytes] = []
    var cancelsAll = false

    var isEmpty: Bool { sends.isEmpty && cancels.isEmpty && !cancelsAll }
}

/// A follow-up that has been loaded to run.
final class Attempt {
    let followUp: FollowUp
    let waiting: Waiting
    /// The bytes that it counts for against its plugin's share.
    var charge = 0
    /// Where the crash guard has noted it.
    var note: Int?
    var isGuarded = false
    /// Whether it is neither done nor cancelled, so that those behind it must go on waiting.
    var holdsLane = false

    init(_ followUp: consuming FollowUp, waiting: Waiting) {
        self.followUp = followUp
        self.waiting = waiting
    }
}

extension RowWrite {
    /// Says where the record of a command with a ticket is.
    static func ending(_ ticket: Ticket, at position: Int64) -> RowWrite {
        .insert(ticket.key(in: .endings), Buffer.build { $0.append(number: position) })
    }
}

extension Rows {
    func followUp(_ ticket: Ticket, in table: Table) throws(StoreError) -> FollowUp? {
        let key = ticket.key(in: table)
        guard let value = try value(at: key) else { return nil }
        return try FollowUp(key: key, value: value)
    }

    func scanFollowUps(_ range: Range<Bytes>, _ body: (FollowUp) throws(StoreError) -> Bool) throws(StoreError) {
        try scan(range) { key, value throws(StoreError) in try body(FollowUp(key: key, value: value)) }
    }
}
