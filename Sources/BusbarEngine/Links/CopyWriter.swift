import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// Makes changes here of changes at a link's home, and knows which version here stands for which there.
final class CopyWriter {
    /// What the engine's other parts need to hear of a copy.
    struct Parts {
        let followUps: FollowUps
        let indexes: Indexes
        let eraser: Eraser
    }

    /// Whether to remember what each seq at home has become, for the replies that are yet to come.
    var isRemembering = false { didSet { if !isRemembering, !recent.isEmpty { recent = Queue() } } }
    private let settings: Settings.Link
    private let runtime: EngineRuntime
    private let ledger: Ledger
    private let parts: Parts
    private let originStart: Bytes
    private var recent = Queue<(home: Int64, local: Int64)>()
    /// The last command's name at home, and what it is here.
    private var lastCommand: (home: Bytes, kind: Record.Kind, local: Bytes) = (Bytes(), .success, Bytes())

    private static let recentCount = 1 << 16

    init(_ settings: Settings.Link, runtime: EngineRuntime, parts: Parts) {
        self.settings = settings
        self.runtime = runtime
        self.parts = parts
        ledger = runtime.ledger
        originStart = #"{"link":""# + settings.name + #"","seq":"#
    }

    /// The row key of the copy of the home's entity.
    func entityKey(_ homeKey: Bytes) -> Bytes {
        Table.entities.key { key in
            key.append(settings.localPlugin)
            key.append(UInt8(ascii: "/"))
            key.append(settings.under)
            key.append(homeKey)
        }
    }

    // MARK: Writing

    /// Returns `false` if the change has to wait. Throws if a route fails on it. In both cases it is not copied.
    func copy(_ change: borrowing HomeChange, at entityKey: Bytes, over old: Entity) throws -> Bool {
        let (kind, command) = name(change.command)
        if kind == .erasure, try !parts.eraser.prepare(entityKey, didAppend: { _ in }) { return false }
        let key = entityKey.unowned.slice(from: settings.localPlugin.count + 2)
        var transaction = ledger.begin()
        let (seq, id) = (transaction.seq, runtime.ids.next(at: transaction.position).id)
        var transitions: [FollowUpTransition] = []
        if !change.notices.isEmpty {
            guard let planned = try routed(change, as: command, id: id, at: entityKey) else { return false }
            transitions = planned
        }
        let origin = Buffer.build { origin in
            origin.append(originStart)
            origin.append(decimal: change.seq)
            if !change.time.isEmpty { origin.member("time", json: change.time) }
            origin.append("}")
        }
        var record = Record(
            kind, time: runtime.commandTime, seq: seq, prev: old.seq, schemaVersion: change.state.isEmpty ? 0 : 1,
            command: command.unowned, key: key, id: id.unowned, meta: change.meta.unowned, view: change.state.unowned,
            notices: change.notices.unowned)
        (record.marks, record.extra) = (change.isErased ? [.copied, .erased] : .copied, origin.unowned)
        noteVersion(change.state.isEmpty ? nil : change.seq, of: entityKey, in: &transaction)
        if !parts.indexes.isEmpty {
            parts.indexes.update(plugin: record.plugin, key: key, from: old.view, to: record.view, in: &transaction)
        }
        if kind == .erasure {
            parts.eraser.append(&record, with: transaction)
        } else if transitions.isEmpty {
            ledger.append(record, with: transaction)
        } else {
            parts.followUps.append(record, with: transaction, transitions)
        }
        withExtendedLifetime((origin, id, command, entityKey)) {}
        guard isRemembering else { return true }
        recent.append((change.seq, seq))
        if recent.count > Self.recentCount { recent.popFirst() }
        return true
    }

    func noteVersion(_ version: Int64?, of entityKey: Bytes, in transaction: inout Transaction) {
        let key = Table.homeVersions.key(ofEntity: entityKey)
        if let version {
            transaction.put(Buffer.build { $0.append(number: version) }, at: key)
        } else {
            transaction.remove(key)
        }
    }

    private func name(_ command: Bytes) -> (Record.Kind, Bytes) {
        if command != lastCommand.home {
            let name = CommandName(trusted: command)
            let kind: Record.Kind =
                !name.isBusCommand
                ? .success : name.name == "put" ? .repair : name.name == "erase" ? .erasure : .snapshot
            lastCommand = (command.detached(), kind, settings.localPlugin + "." + name.name)
        }
        return (lastCommand.kind, lastCommand.local)
    }

    /// What the routes make of its notices, or `nil` while there are too many follow-ups for more.
    private func routed(_ change: borrowing HomeChange, as command: Bytes, id: Bytes, at entityKey: Bytes) throws
        -> [FollowUpTransition]?
    {
        guard let routes = runtime.context.catalog[settings.localPlugin]?.noticeRoutes, !routes.isEmpty else {
            return []
        }
        var request = Request(
            command: CommandName(trusted: command), key: Entity.name(ofRow: entityKey).key, data: .emptyObject)
        (request.id, request.meta) = (id, change.meta.detached())
        let planner = parts.followUps.planner
        let sends: [Outgoing]
        do {
            sends = try routes.follow(notices: change.notices, of: request.key, runtime.context.coders)
            for send in sends { try planner.check(send, inheriting: request.meta) }
        } catch {
            throw LinkProblem("a route here fails on the notices of its change \(change.seq): \("\(error)".quoted)")
        }
        guard sends.isEmpty || parts.followUps.store.unfinished < Limit.unfinishedFollowUps else { return nil }
        return try planner.outcome(of: request, on: entityKey, own: nil, changes: FollowUpChanges(sends: sends))
    }

    // MARK: Versions

    /// The version at home of which the entity here is the copy.
    func homeVersion(of entityKey: Bytes) throws(StoreError) -> Int64? {
        guard let row = try ledger.rows.value(at: Table.homeVersions.key(ofEntity: entityKey)) else { return nil }
        var reader = BinaryReader(row)
        return try reader.number()
    }

    /// The seq of the copy of an entity's change. Where that is long past it is an earlier one, which cannot pass for
    /// the entity's version.
    func localSeq(of homeSeq: Int64, entityKey: Bytes) throws(StoreError) -> Int64 {
        let low = partition(0..<recent.count) { recent[$0].home < homeSeq }
        if low < recent.count, recent[low].home == homeSeq { return recent[low].local }
        var seq = try ledger.rows.entity(at: entityKey).seq
        if try homeVersion(of: entityKey) == homeSeq { return seq }
        for _ in 0..<(ledger.store.isDistant ? 32 : 1024) {
            guard seq > 0, let record = try ledger.journal.change(seq), record.marks.contains(.copied) else { break }
            if RawJSON(trusted: record.extra)["seq"]?.integer ?? 0 <= homeSeq { return seq }
            guard record.prev > 0 else { break }
            seq = record.prev
        }
        return max(seq - 1, 0)
    }
}
