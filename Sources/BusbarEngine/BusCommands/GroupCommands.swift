import BusbarJSON
import BusbarKit
import BusbarProtocol

/// `bus.consume`, and `bus.forget` of a group.
struct GroupCommands {
    let runtime: EngineRuntime
    let gate: ReplyGate
    let groups: Groups

    func consume(_ call: BusCall, _ arguments: Arguments) throws {
        let name = try arguments.requiredString("group", .label)
        let topic = try arguments.string("topic")
        let start = try arguments.string("start") ?? "oldest"
        guard start == "oldest" || start == "head" else {
            throw arguments.fault("start", #"must be "oldest" or "head""#)
        }
        guard topic?.count ?? 0 <= 256 else { throw arguments.fault("topic", "is longer than any entity's") }
        let (limit, wait) = (try arguments.limit(atLeast: 0), try arguments.wait())
        let lease = try arguments.integer("lease_ms", in: 1...Int64(Milliseconds.longest)).map(Duration.milliseconds)
        var reports: [GroupReport] = []
        for entry in (try arguments.value("done", .array) ?? .null).elements {
            guard reports.count < Limit.pageItems else {
                throw Fault(.tooLarge, "data.done has more than the limit of \(Limit.pageItems) reports.")
            }
            reports.append(try GroupReport(entry, at: MemberPath("data.done", index: reports.count)))
        }

        let known = groups[name]
        guard call.client.mayRead(topic: known?.topic ?? topic ?? Bytes()) else {
            throw call.client.forbidden("read all that the topic of the group \(name.string.quoted) covers")
        }
        if let known, let topic, topic != known.topic {
            throw arguments.fault("topic", "must be the group's own, which is \(known.topic.string.quoted)")
        }
        try runtime.requireWritable()
        let journal = runtime.ledger.journal
        let after = start == "head" ? journal.end.seq : journal.pruned.seq
        let group = try known ?? groups.make(name, topic: topic ?? Bytes(), after: after, for: call.pending)
        try groups.requireRetained(group)
        let (stale, position) = try group.take(reports, lease: lease)
        if let position { call.pending.noteRecord(at: position) }
        groups.add(
            Groups.Poll(call.pending, limit: limit, lease: lease ?? .seconds(30), stale: stale), to: group, wait: wait)
    }

    func forget(_ call: BusCall, _ arguments: Arguments) throws {
        let name = try arguments.requiredString("group", .label)
        for other in ["consumer", "client"] as [Bytes] where try arguments.value(other) != nil {
            throw arguments.fault("group", "cannot stand beside \(other)")
        }
        guard let group = groups[name] else { throw Fault(.notFound, "There is no group \(name.string.quoted).") }
        guard call.client.isAdmin || call.client.mayRead(topic: group.topic) else {
            throw call.client.forbidden("forget a group whose topic it may not read")
        }
        try runtime.requireWritable()
        call.pending.noteRecord(at: groups.forget(group))
        gate.answer(call.pending, result: "{}")
    }
}
