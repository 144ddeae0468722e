import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// `bus.put`, which stores a state with no use case, route or middleware.
struct RepairCommand {
    let runtime: EngineRuntime
    let pipeline: Pipeline

    func perform(_ call: BusCall, _ arguments: Arguments) throws {
        let name = try arguments.requiredString("plugin")
        try call.client.requireRight(toRepair: name)
        let plugin = try runtime.context.catalog.require(name)
        let key = try arguments.requiredString("key", .key)
        guard let expected = try arguments.integer("expect") else { throw arguments.fault("expect", "is missing") }
        guard let state = try Self.value("state", in: arguments) else {
            throw arguments.fault("state", "is missing, or null")
        }
        let view = try Self.value("view", in: arguments)
        let givenVersion = try arguments.integer("state_version", in: 1...Int64(Int32.max))

        let entityKey = Entity.key(plugin: plugin.name, key: key)
        if pipeline.waitIfInUse(call, entityKey: entityKey) { return }
        if try pipeline.runOverdueTimers(of: key, in: plugin, before: .busCommand(call.request, call.pending)) {
            return
        }
        let old = try runtime.ledger.rows.entity(at: entityKey)
        if let conflict = Fault.conflict(expected: expected, version: old.version) { throw conflict }
        let version = (givenVersion ?? (old.exists ? old.schemaVersion : nil)).map { Int($0) }
        var new = try Self.state(state, view: view, version: version, of: plugin, replacing: old, in: arguments)
        if new.whole.isEquivalent(to: RawJSON(trusted: new.view)) { new.hidden = Bytes() }
        append(new, for: call, plugin: plugin.name, key: key, prev: old.seq)
        pipeline.didRepair(entityKey, to: try runtime.ledger.rows.entity(at: entityKey))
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
        _ state: RawJSON, view: RawJSON?, version: Int?, of plugin: RegisteredPlugin, replacing old: Entity,
        in arguments: Arguments
    ) throws(Fault) -> EncodedState {
        guard case .swift(let host) = plugin.service else {
            guard view != nil || old.hidden.isEmpty else {
                throw arguments.fault(
                    "view", "is missing, and the entity has a view. To stop hiding, give a view equal to the state")
            }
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
    private func append(_ state: EncodedState, for call: BusCall, plugin: Bytes, key: Bytes, prev: Int64) {
        let transaction = runtime.ledger.begin()
        let position = transaction.position
        let request = call.request
        let id = request.id.isEmpty ? runtime.ids.next(at: position).id : request.id
        let record = Record(
            .repair, time: runtime.clock.time, seq: transaction.seq, prev: prev,
            schemaVersion: Int64(state.schemaVersion),
            command: plugin + ".put", key: key, id: id, client: call.client.name,
            data: request.id.isEmpty ? Bytes() : runtime.context.environment.secretDigest(request.data, id: id),
            meta: request.meta, view: state.view, hidden: state.hidden,
            result: (["seq": JSON(transaction.seq)] as JSON).raw.text)
        runtime.ledger.append(record, with: transaction)
        call.pending.name(id)
        pipeline.replies.answer(call.pending, as: call.client, with: record, at: position, isDuplicate: false)
    }
}
