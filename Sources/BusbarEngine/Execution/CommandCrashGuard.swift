import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Refuses a client's command that keeps crashing the process, however often and under whatever id it is sent.
///
/// Whatever is running at a crash gets a mark, and loses all its marks when it next finishes. Marked commands run one
/// at a time, so that one which merely ran beside the culprit is cleared.
final class CommandCrashGuard {
    private let runtime: EngineRuntime
    private let notes: (any CrashNotes)?
    /// By the commands' hashes.
    private var marks: [UInt64: Int64] = [:]
    private var runningSuspect: Execution?
    /// The places of the notes on suspended commands.
    private var suspended: [ObjectIdentifier: Int] = [:]

    private static let key = Table.meta.key("suspects")
    private static let marksKept = 1000

    init(runtime: EngineRuntime) throws(StoreError) {
        self.runtime = runtime
        notes = runtime.context.environment.crashNotes
        var reader = BinaryReader(try runtime.ledger.rows.value(at: Self.key) ?? Bytes())
        while !reader.isAtEnd { marks[try reader.bigEndian(width: 8)] = try reader.number() }
    }

    /// Marks the commands that were running when the last process ended.
    func countCrashes(of hashes: Set<UInt64>) {
        guard !hashes.isEmpty else { return }
        for hash in hashes { marks[hash, default: 0] += 1 }
        let worst = marks.sorted {
            ($0.value, hashes.contains($0.key) ? 1 : 0, $0.key) > ($1.value, hashes.contains($1.key) ? 1 : 0, $1.key)
        }
        marks = Dictionary(uniqueKeysWithValues: worst.prefix(Self.marksKept).map { ($0.key, $0.value) })
        store()
    }

    /// Gives every command a fresh start.
    func forgive() {
        guard !marks.isEmpty else { return }
        marks = [:]
        store()
    }

    /// Notes that a client's command is about to run a plugin's code. Throws if it must not.
    @inline(__always)
    func begin(_ execution: Execution) throws(Fault) {
        let hash = Self.hash(of: execution)
        if !marks.isEmpty { try judge(execution, hash: hash) }
        notes?.noteCurrent(hash)
    }

    /// Hears that the engine has stopped starting commands for now.
    func rest() { notes?.noteCurrent(0) }

    /// Says whether a command that has suspended is in a plugin's code, where it could crash the process.
    func note(_ execution: Execution, isInPluginCode: Bool) {
        if !suspended.isEmpty, let place = suspended.removeValue(forKey: ObjectIdentifier(execution)) {
            notes?.erase(place)
        }
        if isInPluginCode { suspended[ObjectIdentifier(execution)] = notes?.note(.command(Self.hash(of: execution))) }
    }

    @inline(__always)
    func end(_ execution: Execution) {
        guard runningSuspect === execution else { return }
        runningSuspect = nil
        marks[Self.hash(of: execution)] = nil
        store()
    }

    private func judge(_ execution: Execution, hash: UInt64) throws(Fault) {
        guard let count = marks[hash] else { return }
        guard count < Limit.crashes else {
            runtime.context.log(.error, "\(execution.label) has crashed the daemon \(count) times, and is not run.")
            throw Fault(
                .internal,
                "The daemon crashed \(count) times while it ran this command, and will not run it again until a reload."
            )
        }
        guard runningSuspect == nil else {
            throw Fault(.busy, "This command was running when the daemon crashed, and must wait for another that was.")
        }
        runningSuspect = execution
    }

    private func store() {
        guard runtime.phase == .serving else { return }
        let row = Buffer.build { row in
            for (hash, count) in marks.sorted(by: { $0.key < $1.key }) {
                row.append(bigEndian: hash, width: 8)
                row.append(number: count)
            }
        }
        runtime.ledger.write { $0.put(row, at: Self.key) }
    }

    /// Secret data is left out, since the hash is stored. The id stands in for it.
    @inline(__always)
    private static func hash(of execution: Execution) -> UInt64 {
        if let (batch, _) = execution.batch { return batch.request.data.text.checksum() | 1 }
        let name = execution.request.command.text.unowned.checksum(seed: UInt64(execution.entityFingerprint ?? 0))
        let content = execution.isSecret ? execution.request.id.unowned : execution.request.data.text.unowned
        return content.checksum(seed: name) | 1
    }
}
