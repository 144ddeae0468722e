import BusbarJSON
import BusbarProtocol

/// A `bus.*` request whose turn has come, and whose sender has the right that the command always needs.
final class BusCall {
    let command: BusCommand
    let request: Request
    let pending: PendingRequest
    let client: Client

    init(_ request: Request, pending: PendingRequest, context: NodeContext) throws(Fault) {
        client = try context.client(of: pending.caller)
        command = try BusCommand(request.command)
        try client.requireRight(to: command)
        self.request = request
        self.pending = pending
    }

    /// The id under which the next record stores its outcome.
    func outcomeID(in runtime: EngineRuntime) -> Bytes {
        request.id.isEmpty ? runtime.ids.next(at: runtime.ledger.begin().position).id : request.id
    }

    func arguments() throws(Fault) -> Arguments { try Arguments(request.data, known: command.traits.arguments) }
}

extension Buffer {
    /// Appends the reply of a bus command that stores no outcome.
    mutating func appendReply(id: Bytes, result: Bytes) {
        append(#"{"ok":true"#)
        if !id.isEmpty { member("id", string: id) }
        member("result", json: result)
        append("}")
    }

    /// Appends the `next` of a page, and `null` at the end.
    mutating func member(next cursor: Bytes?) {
        if let cursor { member("next", string: cursor) } else { member("next", json: "null") }
    }

    mutating func member(_ name: StaticString, strings: [Bytes]) {
        member(name, json: "[")
        for string in strings {
            element()
            append(quoted: string)
        }
        append("]")
    }
}
