import BusbarJSON

/// A follow-up or timer as its row has it. A field that does not apply is empty or 0.
@usableFromInline
package struct FollowUpFields {
    package var ticket: Ticket
    package var id: Bytes
    package var command: Bytes
    package var key: Bytes
    package var data: Bytes
    package var meta = Bytes()
    /// The row key of the entity that sent it. Empty for a client's schedule.
    package var source = Bytes()
    /// The id of the command that sent it.
    package var cause = Bytes()
    /// The id and position of its flow's first command. A timer has neither, since it begins a flow.
    package var flow = Bytes()
    package var flowPosition: Int64 = 0
    /// Its number in the flow, whose first command is 1.
    package var step: Int64 = 0
    package var name = Bytes()
    package var everyMilliseconds: Int64 = 0
    /// The command that is to bring its reply back to the sender.
    package var then = Bytes()
    /// The client whose schedule it is, or whose rights decide what `then` shows.
    package var client = Bytes()
    package var attempts: Int64 = 0
    package var crashes: Int64 = 0
    /// The error object of the last attempt, and the text behind an `internal` one.
    package var error = Bytes()
    package var detail = Bytes()
    /// The row key of this schedule's previous firing, if that was parked for a fault which will strike this one too.
    package var parkedPredecessor = Bytes()
    /// How often its schedule has fired before.
    package var firings: Int64 = 0
    /// How many attempts it has, in place of the number that the settings give.
    package var attemptLimit: Int64 = 0
    /// The milliseconds on the steady clock after which it may not be started.
    package var expiry: Int64 = 0
    /// JSON for its `then` command.
    package var context = Bytes()
    /// A schedule's cron expression, the zone that it is read in, and when its last firing was due.
    package var cron = Bytes()
    package var zone = Bytes()
    package var lastDue: Int64 = 0
    /// The milliseconds on the steady clock at which it was first sent to another bus, while its outcome there is
    /// unknown.
    package var departure: Int64 = 0

    init(ticket: Ticket, id: Bytes, command: Bytes, key: Bytes, data: Bytes) {
        self.ticket = ticket
        self.id = id
        self.command = command
        self.key = key
        self.data = data
    }

    init(key rowKey: Bytes, value: Bytes) throws(StoreError) {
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
        if !reader.isAtEnd { firings = try reader.number() }
        guard !reader.isAtEnd else { return }
        attemptLimit = try reader.number()
        expiry = try reader.number()
        context = try reader.field()
        guard !reader.isAtEnd else { return }
        cron = try reader.field()
        zone = try reader.field()
        lastDue = try reader.number()
        if !reader.isAtEnd { departure = try reader.number() }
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
            guard firings > 0 || attemptLimit > 0 || expiry > 0 || !context.isEmpty || !cron.isEmpty || departure > 0
            else { return }
            row.append(number: firings)
            row.append(number: attemptLimit)
            row.append(number: expiry)
            row.append(field: context)
            guard !cron.isEmpty || departure > 0 else { return }
            row.append(field: cron)
            row.append(field: zone)
            row.append(number: lastDue)
            if departure > 0 { row.append(number: departure) }
        }
    }
}
