import BusbarJSON
import BusbarStore

/// Writes replies and changes. Both come from the record alone, so a repeat and a catch-up say what was said at first.
extension Buffer {
    mutating func appendReply(
        _ record: borrowing Record, for client: Client, isDuplicate: Bool = false, flow: Bytes? = nil
    ) {
        if record.kind == .refusal { append(#"{"ok":false,"id":"#) } else { append(#"{"ok":true,"id":"#) }
        append(quoted: record.id)
        if record.isChange { member("seq", integer: record.seq) }
        if record.kind == .success {
            member("version", integer: record.version)
            if client.readsEverything || client.mayRead(plugin: record.plugin, key: record.key) {
                appendStateAndNotices(of: record)
            }
        }
        if !record.result.isEmpty {
            if record.kind == .refusal {
                member("error", json: record.result)
            } else {
                member("result", json: record.result)
            }
        }
        if isDuplicate { member("duplicate", json: "true") }
        if let flow { member("flow", json: flow) }
        append(UInt8(ascii: "}"))
    }

    /// The reply of a bus command that stores no outcome.
    mutating func appendReply<Failure>(id: Bytes, result: (inout Buffer) throws(Failure) -> Void) throws(Failure) {
        append(#"{"ok":true"#)
        if !id.isEmpty { member("id", string: id) }
        member("result")
        try result(&self)
        append(UInt8(ascii: "}"))
    }

    mutating func appendChange(_ record: borrowing Record, withData: Bool = false) {
        append(#"{"seq":"#)
        append(decimal: record.seq)
        member("prev", integer: record.prev)
        member("time", time: record.time)
        member("plugin", string: record.plugin)
        member("key", string: record.key)
        member("command", string: record.command)
        member("id", string: record.id)
        appendStateAndNotices(of: record)
        if !record.client.isEmpty { member("client", string: record.client) }
        if !record.cause.isEmpty { member("cause", string: record.cause) }
        if !record.flow.isEmpty { member("flow", string: record.flow) }
        if !record.meta.isEmpty { member("meta", json: record.meta) }
        if withData, !record.data.isEmpty { member("data", json: record.data) }
        append(UInt8(ascii: "}"))
    }

    private mutating func appendStateAndNotices(of record: borrowing Record) {
        member("state")
        if record.view.isEmpty { append("null") } else { append(record.view) }
        member("notices")
        if record.notices.isEmpty { append("[]") } else { append(record.notices) }
    }
}

extension JSON {
    static func ping(store: Bytes, head: Int64, role: String, idsSince: Timestamp) -> JSON {
        [
            "store": .string(store.string), "head": JSON(head), "role": .string(role),
            "ids_since": .string(idsSince.description),
        ]
    }
}
