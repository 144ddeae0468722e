import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Turns stored records into replies and changes, and decides what of them a client may see.
///
/// Both come from the record alone, so a repeat and a catch-up say what was said at first.
struct RecordReader {
    let ledger: Ledger

    /// The error that the record's reply has, if it has one.
    @inline(__always)
    static func error(of record: borrowing Record) -> ErrorCode? { record.kind == .refusal ? .refused : nil }

    /// Appends the reply to the record's command, for the client that sent it.
    static func appendReply(
        of record: borrowing Record, for sender: Client, isDuplicate: Bool = false, flow: Bytes? = nil,
        to reply: inout Buffer
    ) {
        let isFailure = record.isFailure
        if isFailure { reply.append(#"{"ok":false,"id":"#) } else { reply.append(#"{"ok":true,"id":"#) }
        reply.append(quoted: record.id)
        if case let seq = record.madeSeq, seq != 0 { reply.member("seq", integer: seq) }
        if record.kind == .success {
            reply.member("version", integer: record.version)
            if sender.readsEverything || sender.mayRead(plugin: record.plugin, key: record.key) {
                appendStateAndNotices(of: record, to: &reply)
            }
        }
        if isFailure {
            reply.member("error", json: record.result)
        } else if !record.result.isEmpty {
            reply.member("result", json: record.result)
        }
        if isDuplicate { reply.member("duplicate", json: "true") }
        if record.isErased { reply.member("erased", json: "true") }
        if record.isSecret, record.id.isLinkID { reply.member("secret", json: "true") }
        if let flow { reply.member("flow", json: flow) }
        reply.append(UInt8(ascii: "}"))
    }

    /// The reply to the record's command, for a client that need not have sent it.
    static func reply(of record: borrowing Record, for reader: Client) -> Bytes {
        let reply = Buffer.build { appendReply(of: record, for: reader, to: &$0) }
        let isOwn = record.client == reader.name && record.cause.isEmpty
        let mayRead =
            record.kind == .operation || record.kind == .repair || record.kind == .erasure || record.kind == .batch
            || reader.mayRead(plugin: record.plugin, key: record.key)
        return isOwn || mayRead ? reply : withoutEntity(reply: reply)
    }

    /// Appends a change as subscribers get it. `data` is for a history.
    static func appendChange(_ record: borrowing Record, data: Bytes? = nil, to change: inout Buffer) {
        appendMembers(ofChange: record, data: data, to: &change)
        change.append(UInt8(ascii: "}"))
    }

    /// Appends a refusal, or a success that changed nothing, as an entry of a history.
    static func appendOutcome(_ record: borrowing Record, data: Bytes?, to entry: inout Buffer) {
        entry.append("{")
        entry.member("time", time: record.time)
        entry.member("command", string: record.command)
        entry.member("id", string: record.id)
        if !record.client.isEmpty { entry.member("client", string: record.client) }
        if let data { entry.member("data", json: data) }
        entry.member("outcome", string: record.isFailure ? "refused" : "unchanged")
        if record.isFailure { entry.member("error", json: record.result) }
        if record.isErased { entry.member("erased", json: "true") }
        entry.append("}")
    }

    /// Appends a change with all else that its use case was given, and all that it left.
    func appendRawChange(_ record: borrowing Record, for reader: Client, to change: inout Buffer) throws(StoreError) {
        let data = try data(of: record, for: reader)
        // A schedule's firing removes the row by which its client knows it.
        let scheduler =
            record.cause.isEmpty
            ? nil : try record.writes().lazy.compactMap { FollowUp.client(ofNameKey: $0.key) }.first
        Self.appendMembers(ofChange: record, data: data, to: &change)
        if !record.hidden.isEmpty { change.member("whole", json: record.hidden) }
        if !record.view.isEmpty { change.member("state_version", integer: record.schemaVersion) }
        if let scheduler, !scheduler.isEmpty { change.member("client", string: scheduler) }
        if !record.cause.isEmpty, scheduler == nil { change.member("follow_up", json: "true") }
        change.append(UInt8(ascii: "}"))
    }

    private static func appendMembers(ofChange record: borrowing Record, data: Bytes?, to change: inout Buffer) {
        change.append(#"{"seq":"#)
        change.append(decimal: record.seq)
        change.member("prev", integer: record.prev)
        change.member("time", time: record.time)
        change.member("plugin", string: record.plugin)
        change.member("key", string: record.key)
        change.member("command", string: record.commandName)
        change.member("id", string: record.id)
        appendStateAndNotices(of: record, to: &change)
        if !record.client.isEmpty { change.member("client", string: record.client) }
        if !record.cause.isEmpty { change.member("cause", string: record.cause) }
        if !record.flow.isEmpty { change.member("flow", string: record.flow) }
        if !record.meta.isEmpty { change.member("meta", json: record.meta) }
        if let data { change.member("data", json: data) }
        guard !record.marks.isEmpty else { return }
        if record.isErased { change.member("erased", json: "true") }
        if record.marks.contains(.copied) { change.member("origin", json: record.extra) }
        guard let batch = BatchPart(of: record) else { return }
        change.member("batch", json: "{")
        change.member("first", integer: batch.first)
        change.member("last", integer: batch.last)
        change.append("}")
    }

    /// The command's data as someone who may read its entity sees it, unless it is secret.
    func data(of record: Record, for reader: Client) throws(StoreError) -> Bytes? {
        guard !record.isSecret else { return nil }
        guard !reader.readsEverything, Self.isReply(record.data, to: record.cause) else { return record.data }
        guard let ticket = Ticket(id: record.cause), let (_, cause) = try ledger.record(of: ticket, id: record.cause),
            reader.mayRead(plugin: cause.plugin, key: cause.key)
        else { return Self.withoutEntity(reply: record.data) }
        return record.data
    }

    /// The data of a follow-up that has yet to finish, as that reader sees it.
    static func data(of followUp: FollowUp, for reader: Client) -> Bytes {
        guard !reader.readsEverything, isReply(followUp.data, to: followUp.cause) else { return followUp.data }
        let source = Entity.name(ofRow: followUp.source)
        return reader.mayRead(plugin: source.plugin, key: source.key)
            ? followUp.data : withoutEntity(reply: followUp.data, keepingResult: followUp.client == reader.name)
    }

    /// Whether a command's data is the reply to its cause, as that of a `then` is.
    private static func isReply(_ data: Bytes, to cause: Bytes) -> Bool {
        cause.isDaemonID && data.hasPrefix(#"{"ok":"#) && RawJSON(trusted: data)["id"]?.string == cause
    }

    /// A reply less all that tells of its entity's state. The result and a refusal's message are for its sender alone.
    private static func withoutEntity(reply: Bytes, keepingResult: Bool = false) -> Bytes {
        var json = JSON(RawJSON(trusted: reply))
        json["state"] = nil
        json["notices"] = nil
        guard !keepingResult else { return json.raw.text }
        json["result"] = nil
        let hasGivenUp = json["error"]?["code"] == "gave_up"
        json["error"]?["message"] = hasGivenUp ? "The command gave up." : "The command was refused."
        return json.raw.text
    }

    static func appendStateAndNotices(of record: borrowing Record, to message: inout Buffer) {
        message.member("state")
        if record.view.isEmpty { message.append("null") } else { message.append(record.view) }
        message.member("notices")
        if record.notices.isEmpty { message.append("[]") } else { message.append(record.notices) }
    }
}
