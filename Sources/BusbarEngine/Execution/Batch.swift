import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// A `bus.batch`: its commands, and what those that have run would commit.
final class Batch {
    /// A command that has run.
    struct Outcome {
        /// Its entity as it found it. The seq is true only if no earlier command has changed that.
        let earlier: Entity
        let state: EncodedState
        let isChange: Bool
        let notices: Bytes
        let result: Bytes
        let changes: FollowUpChanges
        /// Its entity's seq after it, once it has a record.
        var seq: Int64 = 0

        fileprivate var entity: Entity {
            guard isChange else { return earlier }
            return Entity(
                seq: earlier.seq + 1, schemaVersion: Int64(state.schemaVersion), view: state.view, hidden: state.hidden)
        }
    }

    /// The first of the commands for a command's entity, and the one just before that command.
    typealias Kin = (first: Int, previous: Int?)

    private(set) var request: Request
    private(set) var steps: [Request] = []
    /// The row key of each command's entity.
    private(set) var entityKeys: [Bytes] = []
    private(set) var kin: [Kin] = []
    private(set) var outcomes: [Outcome] = []
    private(set) var bytes = 0

    private static let stepMembers: [Bytes] = ["command", "key", "data", "expect"]

    /// Checks all that can be checked before any command runs.
    init(_ call: BusCall, _ arguments: Arguments, catalog: PluginCatalog) throws(Fault) {
        request = call.request
        guard request.expect == nil else {
            throw Fault(.badRequest, "A batch has no expect, though each of its commands may.")
        }
        steps.reserveCapacity(4)
        for json in (try arguments.value("commands", .array) ?? .null).elements {
            let index = steps.count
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
        outcomes.reserveCapacity(steps.count)
        findEntities()
        nameSteps()
    }

    private func findEntities() {
        var key = Buffer()
        var latest: [Bytes: Int] = [:]
        entityKeys.reserveCapacity(count)
        kin.reserveCapacity(count)
        for index in steps.indices {
            key.removeAll()
            Entity.appendKey(plugin: steps[index].command.plugin.unowned, key: steps[index].key.unowned, to: &key)
            let entityKey = key.bytes()
            // Hashing costs more than searching a few.
            let previous =
                count <= 16 ? entityKeys.lastIndex(of: entityKey) : latest.updateValue(index, forKey: entityKey)
            kin.append((previous.map { kin[$0].first } ?? index, previous))
            entityKeys.append(entityKey)
        }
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
        steps.indices.first { catalog[steps[$0].command.plugin.unowned]?.isForWorkers == true }
    }

    func name(_ id: Bytes) {
        request.id = id
        nameSteps()
    }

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

    /// The entity as the commands so far have left it. Throws if the next expects another version than it had before
    /// them.
    func nextEntity(from rows: Rows) throws -> Entity {
        let index = outcomes.count
        let entity = try kin[index].previous.map { outcomes[$0].entity } ?? rows.entity(at: entityKeys[index])
        guard let expected = steps[index].expect else { return entity }
        let version = kin[index].first == index ? entity.version : outcomes[kin[index].first].earlier.version
        if let conflict = Fault.conflict(expected: expected, version: version) { throw conflict }
        return entity
    }

    func add(_ outcome: consuming Outcome, bytes size: Int) {
        outcomes.append(outcome)
        bytes += size
    }

    /// Fills in the record of a command, which has its seq, with bytes that it borrows from the batch. Call it for the
    /// commands in their order.
    func complete(_ record: inout Record, of index: Int) {
        record.prev = kin[index].previous.map { outcomes[$0].seq } ?? outcomes[index].earlier.seq
        outcomes[index].seq = record.isChange ? record.seq : record.prev
        record.command = steps[index].command.text.unowned
        record.key = steps[index].key.unowned
        record.id = steps[index].id.unowned
        record.data = steps[index].data.text.unowned
        record.meta = steps[index].meta.unowned
        record.schemaVersion = Int64(outcomes[index].state.schemaVersion)
        record.view = outcomes[index].state.view.unowned
        if record.isChange { record.hidden = outcomes[index].state.hidden.unowned }
        record.notices = outcomes[index].notices.unowned
        record.result = outcomes[index].result.unowned
    }

    /// A hash that batches of equal commands share. It is never 0.
    static func digest(of data: RawJSON, in ledger: Ledger) -> UInt64 {
        let commands = (data["commands"] ?? .null).elements.map { step in
            JSON.array([step["command"] ?? .null, step["key"] ?? .null, step["data"] ?? .emptyObject].map(JSON.init))
        }
        return ledger.hash(JSON.array(commands).canonicalText) | 1
    }
}
