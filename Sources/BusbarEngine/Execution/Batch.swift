import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// A `bus.batch`: its commands, and what those that have run would commit.
final class Batch {
    /// A command that has run.
    struct Outcome {
        let time: Timestamp
        /// Its entity's view before it.
        let earlierView: Bytes
        let state: EncodedState
        let isChange: Bool
        let notices: Bytes
        let result: Bytes
        let changes: FollowUpChanges
    }

    private(set) var request: Request
    private var steps: [Request] = []
    /// The row key of each command's entity.
    private(set) var entityKeys: [Bytes] = []
    private(set) var outcomes: [Outcome] = []
    /// Each entity's seq and version before the batch, and what the commands so far have made of it.
    private var entities: [Bytes: (seq: Int64, version: Int64, now: Entity)] = [:]
    private(set) var bytes = 0

    private static let stepMembers: [Bytes] = ["command", "key", "data", "expect"]

    /// Checks all that can be checked before any command runs.
    init(_ call: BusCall, _ arguments: Arguments, catalog: PluginCatalog) throws(Fault) {
        request = call.request
        guard request.expect == nil else {
            throw Fault(.badRequest, "A batch has no expect, though each of its commands may.")
        }
        steps.reserveCapacity(4)
        for (index, json) in (try arguments.value("commands", .array) ?? .null).elements.enumerated() {
            guard index < Limit.batchCommands else {
                throw arguments.fault("commands", "has more than the limit of \(Limit.batchCommands) commands")
            }
            do throws(Fault) {
                steps.append(
                    try Self.step(
                        json, at: MemberPath("data.commands", index: index), from: call.client, catalog: catalog))
            } catch {
                throw error.at(index: index)
            }
        }
        guard !steps.isEmpty else { throw arguments.fault("commands", "must have at least one command") }
        entityKeys = steps.map { Entity.key(plugin: $0.command.plugin, key: $0.key) }
        outcomes.reserveCapacity(steps.count)
        nameSteps()
    }

    private static func step(_ json: RawJSON, at path: MemberPath, from client: Client, catalog: PluginCatalog)
        throws(Fault) -> Request
    {
        let given = try Arguments(json, at: path, known: stepMembers)
        let command = try given.command("command")
        var step = Request(
            command: command, key: try given.requiredString("key", .key),
            data: try given.value("data", .object) ?? .emptyObject)
        step.expect = try given.integer("expect")
        guard !command.isBusCommand else { throw given.fault("command", "must not be a bus command") }
        try client.requireRight(toSend: command)
        try requireBatchable(step, of: catalog.requireOffered(command), at: path)
        return step
    }

    static func requireBatchable(_ step: Request, of plugin: RegisteredPlugin, at path: MemberPath) throws(Fault) {
        try plugin.requireLocal(step.key, for: "batches")
        guard !plugin.isSecret(step.command) else {
            throw Fault(.badData, "\(path).command is secret, and cannot be in a batch.")
        }
    }

    /// The entities that a request which has not been checked seems to name.
    static func entityKeys(in data: RawJSON) -> [Bytes] {
        (data["commands"] ?? .null).elements.prefix(Limit.batchCommands).compactMap { step in
            guard let command = step["command"]?.string.flatMap(CommandName.init), let key = step["key"]?.string,
                TextForm.key.admits(key)
            else { return nil }
            return Entity.key(plugin: command.plugin, key: key)
        }
    }

    /// Throws if the client may not send one of the commands that are yet to run.
    func requireRights(of client: Client) throws(Fault) {
        for index in outcomes.count..<count {
            do { try client.requireRight(toSend: steps[index].command) } catch { throw error.at(index: index) }
        }
    }

    var count: Int { steps.count }
    var isLarge: Bool { bytes + 256 * count > TurnBudget.largeBytes }

    /// The first command that workers serve, by whose time-out it waits in line.
    func firstForWorkers(in catalog: PluginCatalog) -> Int? {
        steps.firstIndex { catalog[$0.command.plugin]?.workers != nil }
    }

    func name(_ id: Bytes) {
        request.id = id
        nameSteps()
    }

    func step(_ index: Int) -> Request { steps[index] }

    private func nameSteps() {
        var id = Buffer()
        for index in steps.indices {
            id.removeAll()
            id.append(request.id)
            id.append("#")
            id.append(decimal: Int64(index))
            steps[index].id = id.bytes()
            steps[index].meta = request.meta
        }
    }

    /// The entity as the commands so far have left it. Throws if the next expects another version than it had before them.
    func nextEntity(from rows: Rows) throws -> Entity {
        let key = entityKeys[outcomes.count]
        let known = try entities[key] ?? { ($0.seq, $0.version, $0) }(rows.entity(at: key))
        entities[key] = known
        if let conflict = steps[outcomes.count].expect.flatMap({ Fault.conflict(expected: $0, version: known.version) })
        {
            throw conflict
        }
        return known.now
    }

    /// The seq of an entity's latest change before the batch.
    func seq(before entityKey: Bytes) -> Int64 { entities[entityKey]?.seq ?? 0 }

    func add(_ outcome: Outcome, bytes size: Int) {
        let key = entityKeys[outcomes.count]
        outcomes.append(outcome)
        bytes += size
        guard outcome.isChange, let seq = entities[key]?.now.seq else { return }
        // The true seq is not known until the batch commits.
        entities[key]?.now = Entity(
            seq: seq + 1, schemaVersion: Int64(outcome.state.schemaVersion), view: outcome.state.view,
            hidden: outcome.state.hidden)
    }

    /// A hash that batches of equal commands share. It is never 0.
    static func digest(of data: RawJSON, in ledger: Ledger) -> UInt64 {
        let commands = (data["commands"] ?? .null).elements.map { step in
            JSON.array([step["command"] ?? .null, step["key"] ?? .null, step["data"] ?? .emptyObject].map(JSON.init))
        }
        return ledger.hash(JSON.array(commands).canonicalText) | 1
    }
}
