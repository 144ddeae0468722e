import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// `bus.put` and `bus.erase`, which change an entity with no use case, route or middleware.
struct RepairCommands {
    let runtime: EngineRuntime
    let pipeline: Pipeline
    let indexes: Indexes
    let eraser: Eraser

    private func namedEntity(_ arguments: Arguments, for client: Client) throws(Fault) -> (RegisteredPlugin, key: Bytes)
    {
        let name = try arguments.requiredString("plugin")
        try client.requireRight(toRepair: name)
        let (plugin, key) = (try runtime.context.catalog.require(name), try arguments.requiredString("key", .key))
        try plugin.requireLocal(key, for: "repairs and erasures")
        return (plugin, key)
    }

    private func erasableEntity(_ arguments: Arguments, for client: Client) throws -> (plugin: Bytes, key: Bytes) {
        let name = try arguments.requiredString("plugin")
        try client.requireRight(toRepair: name)
        let key = try arguments.requiredString("key", .key)
        if try runtime.isOrphan(key, of: name) { return (name, key) }
        return (try namedEntity(arguments, for: client).0.name, key)
    }

    /// Returns `false` if it is not done, and must be asked again in a moment.
    func erase(_ call: BusCall, _ arguments: Arguments) throws -> Bool {
        let (plugin, key) = try erasableEntity(arguments, for: call.client)
        let entityKey = Entity.key(plugin: plugin, key: key)
        if pipeline.waitIfInUse(call, entityKey: entityKey) { return true }
        guard try eraser.prepare(entityKey, didAppend: call.pending.noteRecord) else { return false }
        let old = try runtime.ledger.rows.entity(at: entityKey)
        pipeline.dropInputs(for: entityKey)
        append(.erasure, .absent, for: call, plugin: plugin, key: key, old: old)
        return true
    }

    func put(_ call: BusCall, _ arguments: Arguments) throws {
        let (plugin, key) = try namedEntity(arguments, for: call.client)
        guard let expected = try arguments.integer("expect") else { throw arguments.fault("expect", "is missing") }
        guard let state = try Self.value("state", in: arguments) else {
            throw arguments.fault("state", "is missing, or null")
        }
        let view = try Self.value("view", in: arguments)
        let givenVersion = try arguments.integer("state_version", in: 1...Int64(Int32.max))

        let entityKey = Entity.key(plugin: plugin.name, key: key)
        if pipeline.waitIfInUse(call, entityKey: entityKey) { return }
        if try pipeline.admission.runOverdueTimers(of: key, in: plugin, before: .busCommand(call.request, call.pending))
        {
            return
        }
        let old = try runtime.ledger.rows.entity(at: entityKey)
        if let conflict = Fault.conflict(expected: expected, version: old.version) { throw conflict }
        let version = (givenVersion ?? (old.exists ? old.schemaVersion : nil)).map { Int($0) }
        if view == nil, !plugin.isSwift, try hidesState(old) {
            throw arguments.fault(
                "view", "is missing, and the entity has a view. To stop hiding, give a view equal to the state")
        }
        var new = try Self.state(state, view: view, version: version, of: plugin, in: arguments)
        if new.whole.isEquivalent(to: RawJSON(trusted: new.view)) { new.hidden = Bytes() }
        append(.repair, new, for: call, plugin: plugin.name, key: key, old: old)
    }

    /// Whether the entity has a view, or had one before a deletion that is still retained.
    private func hidesState(_ entity: Entity) throws(StoreError) -> Bool {
        guard !entity.exists, entity.seq != 0 else { return !entity.hidden.isEmpty }
        guard let deletion = try runtime.ledger.journal.change(entity.seq), deletion.prev != 0 else { return false }
        return try runtime.ledger.journal.change(deletion.prev)?.hidden.isEmpty == false
    }

    private static func value(_ name: Bytes, in arguments: Arguments) throws(Fault) -> RawJSON? {
        guard let value = try arguments.storable(name) else { return nil }
        guard (try? RawJSON(validating: value.text, depthLimit: Limit.nesting)) != nil else {
            throw Fault(
                .tooLarge, "\(arguments.path(to: name)) nests deeper than the limit of \(Limit.nesting) levels.")
        }
        return value
    }

    private static func state(
        _ state: RawJSON, view: RawJSON?, version: Int?, of plugin: RegisteredPlugin, in arguments: Arguments
    ) throws(Fault) -> EncodedState {
        guard case .swift(let host) = plugin.service else {
            return EncodedState(state: state, view: view, schemaVersion: version ?? 1)
        }
        var new = EncodedState(state: state, view: state, schemaVersion: version ?? host.schemaVersion)
        do { new.view = try host.restate(new).view } catch {
            throw arguments.fault("state", "cannot be loaded (\(error))")
        }
        guard new.view != "null", new.view.count <= Limit.stateBytes else {
            throw arguments.fault("state", "has a view that is null or too large")
        }
        return new
    }

    /// The data is kept as a secret command's is, since it has the hidden state.
    private func append(
        _ kind: Record.Kind, _ state: EncodedState, for call: BusCall, plugin: Bytes, key: Bytes, old: Entity
    ) {
        var transaction = runtime.ledger.begin()
        let position = transaction.position
        let request = call.request
        let id = call.outcomeID(in: runtime)
        var record = Record(
            kind, time: runtime.clock.time, seq: transaction.seq, prev: old.seq,
            schemaVersion: Int64(state.schemaVersion),
            command: plugin + (kind == .repair ? ".put" : ".erase"), key: key, id: id, client: call.client.name,
            data: request.id.isEmpty ? Bytes() : runtime.context.environment.secretDigest(request.data, id: id),
            meta: request.meta, view: state.view, hidden: state.hidden,
            result: (["seq": JSON(transaction.seq)] as JSON).raw.text)
        indexes.update(plugin: plugin, key: key, from: old.view, to: state.view, in: &transaction)
        if kind == .erasure {
            eraser.append(&record, with: transaction)
        } else {
            runtime.ledger.append(record, with: transaction)
        }
        call.pending.name(id)
        pipeline.replies.answer(call.pending, as: call.client, with: record, at: position, isDuplicate: false)
        pipeline.didRepair(Entity.key(plugin: plugin, key: key), to: record.entity)
    }
}
