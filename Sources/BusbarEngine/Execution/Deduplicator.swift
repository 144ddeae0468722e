import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Finds the first command with a request's id, be that still running or in the journal.
final class Deduplicator {
    enum Original {
        case running(Execution)
        case recorded(position: Int64, Record)
    }

    private let runtime: EngineRuntime
    private let ledger: Ledger
    /// Clients' commands that have had to wait. One that finishes inline is in the journal before any repeat is seen.
    private var running = RunningCommands()
    private var formerNames: FormerNames

    init(runtime: EngineRuntime) throws(StoreError) {
        self.runtime = runtime
        ledger = runtime.ledger
        formerNames = try FormerNames(ledger: ledger, access: runtime.context.settings.access)
    }

    func settingsDidChange() {
        formerNames.apply(runtime.context.settings.access, hasCommandsInFlight: !running.isEmpty)
        storeNames()
    }

    func storeNames() {
        if runtime.phase == .serving { formerNames.store() }
    }

    /// The names that a client has had and that nobody has now.
    func formerNames(of client: Bytes) -> [Bytes] { formerNames.freeNames(of: client) }

    func remember(_ execution: Execution) {
        guard execution.attempt == nil, !execution.originalID.isEmpty else { return }
        running.insert(execution, fingerprint: fingerprint(of: execution))
    }

    func forget(_ execution: Execution) { running.remove(execution) }

    private func fingerprint(of execution: Execution) -> UInt32 {
        let id = execution.originalID
        if let known = execution.idFingerprint, !id.isDaemonID { return known }
        return fingerprint(id: id, client: execution.client.name)
    }

    /// An id that the daemon made is no client's own.
    private func fingerprint(id: Bytes, client: Bytes) -> UInt32 {
        ledger.fingerprint(id: id, client: id.isDaemonID ? Bytes() : client)
    }

    /// Whether an id with this fingerprint is new. Most are, which this tells quickly.
    @inline(__always)
    func isSurelyNew(_ fingerprint: UInt32) -> Bool {
        !running.mayHave(fingerprint) && formerNames.isEmpty
            && !ledger.mayKnow(idFingerprint: fingerprint)
    }

    /// The command with that id of that client's.
    func find(id: Bytes, client: Bytes) throws(StoreError) -> Original? {
        if let found = try find(id: id, under: client, upTo: .max) { return found }
        for (name, lastPosition) in formerNames.names(of: client) {
            if let found = try find(id: id, under: name, upTo: lastPosition) { return found }
        }
        return nil
    }

    private func find(id: Bytes, under name: Bytes, upTo lastPosition: Int64) throws(StoreError) -> Original? {
        if lastPosition == .max, !running.isEmpty {
            let execution = running.first(fingerprint(id: id, client: name)) {
                $0.originalID == id && (id.isDaemonID || $0.client.name == name)
            }
            if let execution { return .running(execution) }
        }
        guard !id.isDaemonID, let (position, record) = try ledger.record(id: id, client: name), position <= lastPosition
        else { return nil }
        return .recorded(position: position, record)
    }

    /// The command that a request repeats, if it repeats one. Throws if its id is another command's, or may have been
    /// forgotten.
    @inline(never)
    func original(of request: borrowing Request, from client: Client, arrival: Int64) throws -> Original? {
        guard !request.id.isEmpty else { return nil }
        let original = try find(id: request.id, client: client.name)
        switch original {
        case .running(let first):
            try requireSame(request, command: first.original.command.text, key: first.original.key)
            guard request.data.isEquivalent(to: first.original.data) else { throw Self.reused("other data") }
        case .recorded(let position, let record) where record.isBatch:
            try requireSame(request, command: "bus.batch", key: request.key)
            guard try isSameBatch(request.data, as: record, at: position) else { throw Self.reused("other data") }
        case .recorded(_, let record):
            let namesEntityInData = record.kind == .repair || record.kind == .erasure
            try requireSame(request, command: record.commandName, key: namesEntityInData ? request.key : record.key)
            if namesEntityInData,
                request.data["plugin"]?.string != record.plugin || request.data["key"]?.string != record.key
            {
                throw Self.reused("other data")
            }
            if !record.isErased { try requireSameData(request, as: record) }
        case nil:
            try requireUnforgotten(request, arrival: arrival)
        }
        return original
    }

    private func requireSame(_ request: borrowing Request, command: Bytes, key: Bytes) throws(Fault) {
        guard request.command.text == command else { throw Self.reused("another command") }
        guard request.key == key else { throw Self.reused("another key") }
    }

    private func isSameBatch(_ data: RawJSON, as record: Record, at position: Int64) throws -> Bool {
        guard record.kind == .batch else {
            return record.isErased || BatchPart(of: record)?.digest == Batch.digest(of: data, in: ledger)
        }
        let steps = try RecordReader(ledger: ledger).allSteps(ofBatch: record, at: position)
        let commands = Array((data["commands"] ?? .null).elements)
        return commands.count == steps.count
            && zip(commands, steps).allSatisfy { command, step in
                command["command"]?.string == step.command && command["key"]?.string == step.key
                    && (step.isErased
                        || (command["data"] ?? .emptyObject).isEquivalent(to: RawJSON(trusted: step.data)))
            }
    }

    private func requireSameData(_ request: borrowing Request, as record: borrowing Record) throws(Fault) {
        guard record.isSecret else {
            guard request.data.isEquivalent(to: RawJSON(trusted: record.data)) else { throw Self.reused("other data") }
            return
        }
        switch runtime.context.environment.secretDigest.compare(request.data, id: record.id, with: record.data) {
        case .same: return
        case .different: throw Self.reused("other data")
        case .unknown:
            throw Fault(
                .idExpired,
                "This id has an outcome, but its secret data can no longer be compared. Ask bus.status for the outcome."
            )
        }
    }

    private func requireUnforgotten(_ request: borrowing Request, arrival: Int64) throws(Fault) {
        guard let age = request.ageMilliseconds else { return }
        let waited = (runtime.context.uptime - arrival) / 1000 + Limit.retryTransit.milliseconds
        let plugin = request.command.isBusCommand ? nil : request.command.plugin
        guard ledger.hasForgottenIDs(within: min(age, .max - waited) + waited, of: plugin) else { return }
        throw Fault(
            .idExpired,
            "This id is not known, but outcomes before \(ledger.idsSince) are forgotten. The command may or may not "
                + "have been applied, and has not run now.")
    }

    private static func reused(_ difference: String) -> Fault {
        Fault(.idReused, "This id was already used with \(difference). Give each command its own.")
    }
}
