import BusbarJSON
import BusbarProtocol
import BusbarStore

/// `bus.changes` and `bus.forget`, which check a reader's place against the store's history, and move consumers.
struct FeedCommands {
    let runtime: EngineRuntime
    let gate: ReplyGate
    let feed: ChangeFeed
    let consumers: ConsumerOffsets
    let deduplicator: Deduplicator

    private var ledger: Ledger { runtime.ledger }

    func changes(_ call: BusCall, _ arguments: Arguments) throws {
        let topics = Set(try arguments.strings("topic") ?? [Bytes()]).sorted().map { $0.detached() }
        guard (1...Limit.topics).contains(topics.count) else {
            throw arguments.fault("topic", "must have 1 to \(Limit.topics) prefixes")
        }
        let isRaw = try arguments.flag("raw")
        let client = isRaw ? try call.client.asRepairer(of: topics) : call.client
        let consumer = try arguments.string("consumer", .label).map {
            ConsumerOffsets.Name(client: client.name, name: $0)
        }
        let (wait, limit, byteLimit) = (try arguments.wait(), try arguments.limit(), try arguments.byteLimit())
        let (term, store, isSparse) = (
            try arguments.string("term"), try arguments.string("store"), try arguments.flag("sparse")
        )
        try ChangePoll.requireReadable(try Self.prefixes("readable", in: arguments), by: client)
        let known = consumer.flatMap(nameWithOffset)
        let (given, since) = (try arguments.integer("after"), try arguments.time("since"))
        guard since == nil || given == nil && consumer == nil else {
            throw arguments.fault("since", "cannot stand beside \(given == nil ? "consumer" : "after")")
        }
        let resumed = given == nil ? try resume(known, within: topics, as: client) : nil
        let earlier = since.map {
            min(ledger.journal.summary.place(before: $0.milliseconds).seq, ledger.journal.synced.seq)
        }
        let after = given ?? resumed?.seq ?? max(earlier ?? 0, ledger.journal.pruned.seq)
        try requireInHistory(after, term: term, store: store)
        let terms = ChangePoll.Terms(
            topics: topics, readable: topics.flatMap(client.readable), limit: limit, byteLimit: byteLimit,
            isConsumer: consumer != nil, isRaw: isRaw,
            isSparse: isSparse || given == nil && since == nil)
        let poll = ChangePoll(call.pending, terms, after: after, since: since)
        try poll.requireRetained(in: ledger.journal)
        if let consumer {
            let offset = ConsumerOffsets.Offset(
                seq: after, rewinds: ledger.history.rewinds, topics: topics,
                readable: resumed?.readable ?? client.readable(within: Bytes()))
            try move(consumer, from: known, to: offset, for: call)
        }
        feed.read(poll, wait: wait)
    }

    func forget(_ call: BusCall, _ arguments: Arguments) throws {
        let client = call.client
        let label = try arguments.requiredString("consumer", .label)
        let owner = try arguments.string("client")
        guard client.readsAnything || client.isAdmin else { throw client.forbidden("forget a consumer") }
        guard client.isAdmin || owner ?? client.name == client.name else {
            throw client.forbidden("forget another client's consumer")
        }
        try runtime.requireWritable()
        var name = ConsumerOffsets.Name(client: owner ?? client.name, name: label)
        if owner == nil {
            name = try nameWithOffset(name) ?? (client.isAdmin ? onlyConsumer(named: label) : nil) ?? name
        }
        call.pending.noteRecord(at: try consumers.forget(name))
        gate.answer(call.pending, result: "{}")
    }

    /// The name under which the consumer has its place. That may be from before its client was listed or renamed.
    private func nameWithOffset(_ consumer: ConsumerOffsets.Name) -> ConsumerOffsets.Name? {
        if consumers[consumer] != nil { return consumer }
        let formerOwners = deduplicator.formerNames(of: consumer.client) + [Bytes()]
        return formerOwners.map { ConsumerOffsets.Name(client: $0, name: consumer.name) }.first { consumers[$0] != nil }
    }

    private func onlyConsumer(named label: Bytes) throws(Fault) -> ConsumerOffsets.Name? {
        let all = consumers.all(named: label)
        guard all.count <= 1 else {
            throw Fault(
                .badData, "data.client is needed, since \(all.count) clients have a consumer \(label.string.quoted).")
        }
        return all.first
    }

    /// Where a consumer left off. Throws if going on from there would skip changes or hide a rewind.
    private func resume(_ name: ConsumerOffsets.Name?, within topics: [Bytes], as client: Client) throws(Fault)
        -> ConsumerOffsets.Offset?
    {
        guard let name, let offset = consumers[name] else { return nil }
        guard offset.rewinds == ledger.history.rewinds else {
            let message =
                "The store was restored or rewound to this consumer's place at seq \(offset.seq), so it may have handled "
                + "changes that are undone. Give it an after to go on from."
            throw .gone("other_store", message, in: ledger.journal)
        }
        try ChangePoll.requireReadable(topics.flatMap { Client.narrow(offset.readable, to: $0) }, by: client)
        return offset
    }

    private func requireInHistory(_ after: Int64, term: Bytes?, store: Bytes?) throws(Fault) {
        let head = ledger.journal.synced.seq
        var problem: String?
        if let term {
            let isHere = ledger.history.contains(seq: after, ofTerm: term, head: head)
            if !isHere { problem = "Seq \(after) of the term \(term.string.quoted) is not in this store's history." }
        } else if let store, store != ledger.identity.store {
            problem = "This is the store \(ledger.identity.store), with another history."
        } else if after > head {
            problem = "The head is \(head), so seq \(after) is from another history."
        }
        if let problem { throw .gone("other_store", problem, in: ledger.journal) }
    }

    private func move(
        _ consumer: ConsumerOffsets.Name, from known: ConsumerOffsets.Name?, to new: ConsumerOffsets.Offset,
        for call: BusCall
    ) throws(Fault) {
        let old = known.flatMap { consumers[$0] }
        let isSamePlace = old?.seq == new.seq && old?.rewinds == new.rewinds
        // A consumer that stays where it is can be read from a full disk too.
        if isSamePlace, known == consumer && old == new || runtime.phase != .serving { return }
        guard !new.readable.isEmpty else {
            throw call.client.forbidden("move a consumer, since it may read nothing")
        }
        try runtime.requireWritable()
        call.pending.noteRecord(at: try consumers.move(consumer, to: new, from: known == consumer ? nil : known))
    }

    private static func prefixes(_ name: Bytes, in arguments: Arguments) throws(Fault) -> [Bytes] {
        let elements = Array(try arguments.value(name, .array)?.elements ?? RawJSON(trusted: "[]").elements)
        let prefixes = elements.compactMap(\.string)
        guard prefixes.count == elements.count else { throw arguments.fault(name, "must be an array of strings") }
        return prefixes
    }
}
