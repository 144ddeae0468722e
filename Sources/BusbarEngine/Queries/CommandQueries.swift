import BusbarJSON
import BusbarProtocol
import BusbarStore

/// `bus.status` and `bus.trace`. Each returns its result.
struct CommandQueries {
    let deduplicator: Deduplicator
    let tracer: FlowTracer

    func status(_ arguments: Arguments, for client: Client) throws -> Bytes {
        switch try locate(arguments, for: client) {
        case nil: #"{"status":"unknown"}"#
        case .unfinished(_, isParked: true): #"{"status":"running","parked":true}"#
        case .running, .unfinished: #"{"status":"running"}"#
        case .recorded(_, let record) where record.kind == .discard: #"{"status":"done"}"#
        case .recorded(let position, let record):
            #"{"status":"done","reply":"# + (try reply(of: record, at: position, for: client)) + "}"
        }
    }

    private func reply(of record: Record, at position: Int64, for client: Client) throws -> Bytes {
        let reader = RecordReader(ledger: tracer.ledger)
        return RecordReader.reply(
            of: try reader.answerable(record, at: position, for: client, isSender: record.client == client.name),
            for: client)
    }

    func trace(_ arguments: Arguments, for client: Client) throws -> Bytes {
        let id = try arguments.requiredString("id")
        guard let found = try locate(arguments, for: client) ?? batch(ofStep: id, arguments, for: client) else {
            throw Fault(.notFound, "No flow has the id \(id.string.quoted), or it is no longer stored.")
        }
        return try tracer.trace(from: found, for: client)
    }

    private func batch(ofStep id: Bytes, _ arguments: Arguments, for client: Client) throws -> CommandLocation? {
        guard let mark = id.lastIndex(of: UInt8(ascii: "#")),
            let found = try locate(id.slice(0..<mark), arguments, for: client),
            case .recorded(_, let record) = found, record.kind == .batch
        else { return nil }
        return found
    }

    private func locate(_ arguments: Arguments, for client: Client) throws -> CommandLocation? {
        try locate(arguments.requiredString("id"), arguments, for: client)
    }

    private func locate(_ id: Bytes, _ arguments: Arguments, for client: Client) throws -> CommandLocation? {
        let owner = try arguments.string("client") ?? client.name
        guard client.isAdmin || owner == client.name else { throw client.forbidden("ask about another client's ids") }
        switch try deduplicator.find(id: id, client: owner) {
        case .running(let execution):
            let isOwn = !id.isDaemonID || execution.client.name == owner
            return isOwn || client.isAdmin ? .running(execution.original) : nil
        case .recorded(let position, let record):
            return .recorded(position: position, record)
        case nil:
            guard let ticket = Ticket(id: id), let found = try tracer.locate(ticket, id: id) else { return nil }
            if case .recorded(_, let record) = found, record.client == owner, record.cause.isEmpty { return found }
            return client.isAdmin ? found : nil
        }
    }
}
