import BusbarJSON
import BusbarProtocol
import BusbarStore

/// The reads of entities. One that returns `false` is not ready, and must be asked again in a moment.
struct EntityQueries {
    let runtime: EngineRuntime
    let gate: ReplyGate
    let followUps: FollowUps
    let pipeline: Pipeline
    let indexes: Indexes
    let longReads: LongReads
    let links: Links
    let groups: Groups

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
        if isRaw { try client.requireRight(toRepair: name) } else { try client.requireRight(toRead: name, key: key) }
        return (plugin, key)
    }

    // MARK: One entity

    func get(_ call: BusCall, _ arguments: Arguments) throws {
        let isRaw = try arguments.flag("raw")
        let time = try arguments.time("at")
        if isRaw, time == nil, let result = try orphan(named: arguments, for: call.client) {
            return gate.answer(call.pending, result: result)
        }
        let (plugin, key) = try namedEntity(arguments, for: call.client, isRaw: isRaw)
        if time ?? .latest >= runtime.clock.time || runtime.phase == .serving,
            try pipeline.admission.runOverdueTimers(
                of: key, in: plugin, before: .busCommand(call.request, call.pending))
        {
            return
        }
        if let time {
            return try longReads.start(
                PastState(plugin: plugin.name, key: key, at: time, isRaw: isRaw, in: ledger), for: call)
        }
        var result = Buffer()
        try appendState(of: key, in: plugin.name, isRaw: isRaw, to: &result)
        if plugin.isLinked { result.member("link", json: links.status(ofKey: key, in: plugin.name).raw.text) }
        result.append("}")
        gate.answer(call.pending, result: result.bytes())
    }

    private func appendState(of key: Bytes, in plugin: Bytes, isRaw: Bool, to result: inout Buffer) throws(StoreError) {
        result.appendState(of: try ledger.rows.entity(at: Entity.key(plugin: plugin, key: key)), isRaw: isRaw)
        if isRaw, ledger.journal.erasures.position(plugin: plugin, key: key) != nil {
            result.member("erasing", json: "true")
        }
    }

    /// Whoever erases an entity of a plugin that is no longer served must be able to see when that is done.
    private func orphan(named arguments: Arguments, for client: Client) throws -> Bytes? {
        let (plugin, key) = (try arguments.requiredString("plugin"), try arguments.requiredString("key", .key))
        guard runtime.context.catalog[plugin] == nil, (try? client.requireRight(toRepair: plugin)) != nil,
            try runtime.isOrphan(key, of: plugin)
        else { return nil }
        return try Buffer.build { result in
            try appendState(of: key, in: plugin, isRaw: true, to: &result)
            result.append("}")
        }
    }

    func history(_ call: BusCall, _ arguments: Arguments) throws {
        let (plugin, key) = try namedEntity(arguments, for: call.client)
        var history = try EntityHistory(plugin: plugin.name, key: key, arguments, in: ledger)
        gate.answer(call.pending, result: try history.page(for: call.client))
    }

    func inspect(_ call: BusCall, _ arguments: Arguments) throws -> Bool {
        let (plugin, key) = try namedEntity(arguments, for: call.client)
        guard try followUps.store.isIndexed(in: runtime) else { return false }
        if try pipeline.admission.runOverdueTimers(of: key, in: plugin, before: .busCommand(call.request, call.pending))
        {
            return true
        }
        let entityKey = Entity.key(plugin: plugin.name, key: key)
        var result = Buffer()
        result.appendState(of: try ledger.rows.entity(at: entityKey), isRaw: false)
        if plugin.isLinked { result.member("link", json: links.status(ofKey: key, in: plugin.name).raw.text) }
        result.member("waiting", integer: Int64(pipeline.clientCommandCount(for: entityKey)))
        try FollowUpQueries(runtime: runtime, followUps: followUps).appendAll(
            of: entityKey, and: groups, for: call.client, to: &result)
        result.member("failures", json: "[")
        for failure in runtime.context.failures.entries(of: entityKey) {
            result.element()
            result.append(failure)
        }
        result.append("]}")
        gate.answer(call.pending, result: result.bytes())
        return true
    }

    // MARK: Many entities

    /// Checks the right. Returns `false` if the plugin has timers that were overdue when the request came.
    private func mayList(_ name: Bytes, prefix: Bytes, for call: BusCall) throws(Fault) -> Bool {
        let plugin = try runtime.context.catalog.require(name)
        try call.client.requireRight(toReadAll: name + "/" + prefix)
        let waited = Duration.microseconds(runtime.context.uptime - call.pending.arrival)
        guard plugin.isSwift, followUps.scheduler.timers.mayHaveOverdue(in: name, at: runtime.clock.steady - waited)
        else { return true }
        try runtime.requireWritable()
        guard waited < Self.overdueWait else { throw Fault(.unavailable, "The plugin's timers are far behind.") }
        return false
    }

    func find(_ call: BusCall, _ arguments: Arguments) throws -> Bool {
        let query = try Query(arguments)
        return try search(query, gathering: Ranking(query, arguments), for: call)
    }

    func count(_ call: BusCall, _ arguments: Arguments) throws -> Bool {
        try search(Query(arguments), gathering: Counting(by: arguments.valuePath("by")), for: call)
    }

    private func search(_ query: Query, gathering findings: some Findings, for call: BusCall) throws -> Bool {
        guard try mayList(query.plugin, prefix: query.prefix, for: call) else { return false }
        try longReads.start(Search(query, gathering: findings, runtime: runtime, indexes: indexes), for: call)
        return true
    }

    func list(_ call: BusCall, _ arguments: Arguments) throws -> Bool {
        let name = try arguments.requiredString("plugin")
        let prefix = try arguments.string("prefix") ?? Bytes()
        let after = try arguments.string("after")
        let limit = (items: try arguments.limit(), bytes: try arguments.byteLimit())
        guard try mayList(name, prefix: prefix, for: call) else { return false }
        let range = Entity.key(plugin: name, key: prefix).asPrefix
        let start = after.map { max(Entity.key(plugin: name, key: $0).successor, range.lowerBound) } ?? range.lowerBound
        var result = Buffer()
        try appendPage(of: min(start, range.upperBound)..<range.upperBound, limit: limit, to: &result)
        result.appendHistory(of: ledger, head: ledger.journal.end.seq, readable: [name + "/" + prefix])
        result.append("}")
        gate.answer(call.pending, result: result.bytes())
        return true
    }

    private func appendPage(of range: Range<Bytes>, limit: (items: Int, bytes: Int), to result: inout Buffer)
        throws(StoreError)
    {
        var count = 0
        var passed = 0
        var last = Buffer()
        var isCutShort = false
        result.append(#"{"entities":["#)
        try ledger.rows.lend(range) { rowKey, row throws(StoreError) in
            let entity = try Entity(row: row)
            isCutShort =
                passed == Self.rowBudget
                || entity.exists && (count == limit.items || count > 0 && result.count >= limit.bytes)
            guard !isCutShort else { return false }
            let key = Entity.name(ofRow: rowKey).key
            last.removeAll()
            last.append(key)
            passed += 1
            guard entity.exists else { return true }
            count += 1
            result.appendEntity(key: key, version: entity.seq, view: entity.view)
            return true
        }
        result.append("]")
        result.member(next: isCutShort ? last.bytes() : nil)
    }
}
