import BusbarJSON
import BusbarProtocol
import BusbarStore

/// `bus.get`, `bus.list` and `bus.history`.
struct EntityQueries {
    let runtime: EngineRuntime
    let gate: ReplyGate
    let followUps: FollowUps
    let pipeline: Pipeline

    private var ledger: Ledger { runtime.ledger }

    /// How many rows a list passes before it ends its page early.
    private static let rowBudget = 20_000
    /// How long a list waits for its plugin's overdue timers.
    private static let overdueWait = Duration.seconds(30)

    private func namedEntity(_ arguments: Arguments, for client: Client, isRaw: Bool = false) throws -> (
        plugin: RegisteredPlugin, key: Bytes
    ) {
        let name = try arguments.requiredString("plugin")
        let key = try arguments.requiredString("key", .key)
        let plugin = try runtime.context.catalog.require(name)
        if isRaw { try client.requireRight(toRepair: name) }
        guard isRaw || client.mayRead(plugin: name, key: key) else {
            throw client.forbidden("read \("\(name)/\(key)/".quoted)")
        }
        return (plugin, key)
    }

    func get(_ call: BusCall, _ arguments: Arguments) throws {
        let isRaw = try arguments.flag("raw")
        let (plugin, key) = try namedEntity(arguments, for: call.client, isRaw: isRaw)
        if try pipeline.runOverdueTimers(of: key, in: plugin, before: .busCommand(call.request, call.pending)) {
            return
        }
        let entity = try ledger.rows.entity(at: Entity.key(plugin: plugin.name, key: key))
        let result = Buffer.build { result in
            result.append("{")
            result.member("version", integer: entity.version)
            let showsHidden = isRaw && !entity.hidden.isEmpty
            result.member("state", json: showsHidden ? entity.hidden : entity.exists ? entity.view : "null")
            if showsHidden { result.member("view", json: entity.view) }
            if isRaw, entity.exists { result.member("state_version", integer: entity.schemaVersion) }
            result.append("}")
        }
        gate.answer(call.pending, result: result)
    }

    /// Returns `false` if the plugin has timers that were overdue when the request came, and so it must be asked again.
    func list(_ call: BusCall, _ arguments: Arguments) throws -> Bool {
        let name = try arguments.requiredString("plugin")
        let prefix = try arguments.string("prefix") ?? Bytes()
        let after = try arguments.string("after")
        let limit = try arguments.limit()
        let plugin = try runtime.context.catalog.require(name)
        let topic = name + "/" + prefix
        guard call.client.mayRead(topic: topic) else {
            throw call.client.forbidden("read all that begins with \(topic.string.quoted)")
        }
        let waited = Duration.microseconds(runtime.context.uptime - call.pending.arrival)
        if plugin.isSwift, followUps.scheduler.timers.mayHaveOverdue(in: name, at: runtime.clock.steady - waited) {
            try runtime.requireWritable()
            guard waited < Self.overdueWait else { throw Fault(.unavailable, "The plugin's timers are far behind.") }
            return false
        }
        let range = Entity.key(plugin: name, key: prefix).asPrefix
        let start = after.map { max(Entity.key(plugin: name, key: $0).successor, range.lowerBound) } ?? range.lowerBound
        var result = Buffer()
        try appendPage(of: min(start, range.upperBound)..<range.upperBound, limit: limit, to: &result)
        result.appendHistory(of: ledger, head: ledger.journal.end.seq, readable: [topic])
        result.append("}")
        gate.answer(call.pending, result: result.bytes())
        return true
    }

    private func appendPage(of range: Range<Bytes>, limit: Int, to result: inout Buffer) throws(StoreError) {
        var count = 0
        var passed = 0
        var last = Bytes()
        var isCutShort = false
        result.append(#"{"entities":["#)
        try ledger.rows.scan(range) { rowKey, row throws(StoreError) in
            let entity = try Entity(row: row)
            isCutShort =
                passed == Self.rowBudget || entity.exists && (count == limit || result.count >= Limit.pageBytes)
            guard !isCutShort else { return false }
            last = Entity.name(ofRow: rowKey).key
            passed += 1
            guard entity.exists else { return true }
            count += 1
            result.element()
            result.append("{")
            result.member("key", string: last)
            result.member("version", integer: entity.seq)
            result.member("state", json: entity.view)
            result.append("}")
            return true
        }
        result.append("]")
        result.member(next: isCutShort ? last : nil)
    }

    func history(_ call: BusCall, _ arguments: Arguments) throws {
        let before = try arguments.integer("before") ?? .max
        let limit = try arguments.limit()
        let (plugin, key) = try namedEntity(arguments, for: call.client)
        let history = EntityHistory(ledger: ledger, plugin: plugin.name, key: key)
        gate.answer(call.pending, result: try history.page(before: before, limit: limit, for: call.client))
    }
}
