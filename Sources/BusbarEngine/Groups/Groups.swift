import BusbarJSON
import BusbarProtocol
import BusbarStore

/// All consumer groups, and the `bus.consume` requests that wait for their changes.
///
/// A group that has reached the head sleeps until a change of its topic comes, so one that is idle costs nothing.
final class Groups {
    /// A member's request that has not been answered.
    final class Poll {
        let request: PendingRequest
        let limit: Int
        let lease: Duration
        let stale: [Bytes]
        fileprivate var waitEnd: DeadlineQueue.Alarm?

        init(_ request: PendingRequest, limit: Int, lease: Duration, stale: [Bytes]) {
            self.request = request
            self.limit = limit
            self.lease = lease
            self.stale = stale
        }
    }

    private final class Entry {
        let group: Group
        var polls: [Poll] = []
        var isAsleep = false
        var isQueued = false
        /// No change up to this seq is left to handle.
        var floor: Int64 = 0

        init(group: Group) {
            self.group = group
        }

        var number: Int64 { group.backlog.row.number }
    }

    private let runtime: EngineRuntime
    private let ledger: Ledger
    private let gate: ReplyGate
    private var entries: [Bytes: Entry] = [:]
    private var sleeping = TopicIndex<Entry>()
    private var active = Queue<Entry>()
    /// The numbers of the groups that have been forgotten, and have left rows.
    private var forgotten: [Int64] = []
    /// The uptime at which `floor` was last worked out for all, and how much had been written to the journal by then.
    private var lastReview: (uptime: Int64, bytes: Int64) = (.min / 2, 0)

    /// How many entities may have changes out, failed or parked, in one group and in all. Each may have a few
    /// regardless.
    private static let lineLimits = (few: 1000, each: 100_000, all: 250_000)
    private static let turnWork = 4096

    init(runtime: EngineRuntime, gate: ReplyGate) throws(StoreError) {
        self.runtime = runtime
        self.gate = gate
        ledger = runtime.ledger
        var byNumber: [Int64: Entry] = [:]
        try ledger.rows.scan(Table.groups.range) { key, row throws(StoreError) in
            let entry = add(name: key.slice(from: 1).detached(), row: try GroupRow(row))
            byNumber[entry.number] = entry
            return true
        }
        try ledger.rows.scan(Table.groupLines.range) { key, row throws(StoreError) in
            var (keyReader, reader) = (BinaryReader(key, at: 1), BinaryReader(row))
            let number = Int64(try keyReader.bigEndian(width: 6))
            byNumber[number]?.group.recover(
                entity: Table.entities.key(keyReader.rest()), row: try LineRow(from: &reader))
            if byNumber[number] == nil, forgotten.last != number { forgotten.append(number) }
            return true
        }
    }

    subscript(name: Bytes) -> Group? { entries[name]?.group }

    private var inOrder: [Entry] { entries.values.sorted { $0.number < $1.number } }

    // MARK: Making and forgetting

    func make(_ name: Bytes, topic: Bytes, after seq: Int64, for request: PendingRequest) throws(Fault) -> Group {
        guard entries.count < Limit.groups else {
            throw Fault(.tooLarge, "There are already \(Limit.groups) groups, which is the limit. Forget some.")
        }
        let group = add(
            name: name.detached(), row: GroupRow(number: ledger.begin().position, topic: topic.detached(), cursor: seq)
        ).group
        request.noteRecord(at: group.backlog.store())
        return group
    }

    private func add(name: Bytes, row: GroupRow) -> Entry {
        let entry = Entry(group: Group(name: name, row: row, runtime: runtime))
        entry.group.didOffer = { [unowned self, weak entry] in entry.map(activate) }
        entries[name] = entry
        activate(entry)
        return entry
    }

    /// Returns the record's position.
    func forget(_ group: Group) -> Int64 {
        let position = ledger.write { $0.remove(Table.groups.key(group.name)) }
        guard let entry = entries.removeValue(forKey: group.name) else { return position }
        sleeping.remove(serial: Int(entry.number), prefix: group.topic)
        group.close()
        forgotten.append(entry.number)
        for poll in exchange(&entry.polls, with: []) {
            end(poll, with: Fault(.notFound, "The group has been forgotten."))
        }
        return position
    }

    /// Whether rows are left that no group owns, which may tell of an entity that is erased.
    var hasForgotten: Bool { !forgotten.isEmpty }

    /// Removes some of those rows. Returns whether more may be left.
    func removeForgotten() throws(StoreError) -> Bool {
        guard let number = forgotten.last else { return false }
        var keys: [Bytes] = []
        // The lines go last, since it is by them that a restart finds what is left.
        for table in [Table.groupBacklog, .groupLines] where keys.isEmpty {
            let prefix = GroupRow.prefix(table, number: number)
            try ledger.rows.scan(prefix..<prefix.prefixEnd) { key, _ in
                keys.append(key)
                return keys.count < 512
            }
        }
        if keys.isEmpty { forgotten.removeLast() } else { ledger.write { for key in keys { $0.remove(key) } } }
        return true
    }

    // MARK: The journal

    /// Wakes the groups that want one of the changes which have just become durable.
    func announce(_ blocks: [Block]) {
        var topic = Buffer()
        for block in blocks where !sleeping.isEmpty {
            try? block.lendChanges(Block.changes) { record in
                topic.removeAll()
                topic.appendTopic(plugin: record.plugin, key: record.key)
                for entry in topic.lend(to: { sleeping.take(matching: $0) }) {
                    entry.isAsleep = false
                    entry.group.backlog.skip(to: record.seq - 1)
                    activate(entry)
                }
                return !sleeping.isEmpty
            }
        }
    }

    /// Works out how far the group has come, and returns the first change that it is known not to have handled.
    @discardableResult
    private func review(_ entry: Entry) -> Int64? {
        let backlog = entry.group.backlog
        if entry.isAsleep { backlog.skip(to: ledger.journal.synced.seq) }
        let oldest = backlog.oldest
        entry.floor = oldest.map { $0 - 1 } ?? backlog.row.cursor
        return oldest
    }

    /// Stores the places that have moved only past other topics, before the journal is pruned up to them.
    func storePlaces() {
        let (uptime, bytes) = (runtime.context.uptime, ledger.journal.bytesEverSynced)
        let isDue = uptime - lastReview.uptime >= 900_000 || bytes - lastReview.bytes >= ledger.retention.size / 4
        guard runtime.phase == .serving, isDue else { return }
        lastReview = (uptime, bytes)
        for entry in inOrder {
            review(entry)
            if entry.group.backlog.hasMoved { entry.group.backlog.store() }
        }
    }

    /// The plugin's changes above this are in some group's backlog. `nil` stands for all plugins.
    func lowestSeq(covering plugin: Bytes?) -> Int64 {
        let pruned = ledger.journal.pruned.seq
        let holders = entries.values.lazy.filter { plugin.map($0.group.topic.mayCover) ?? true }
        // One that is gone holds nothing, but one that has not been reviewed may only seem so.
        return holders.filter { [self] in $0.floor >= pruned || (try? requireRetained($0)) != nil }.map(\.floor).min()
            ?? .max
    }

    private func requireRetained(_ entry: Entry) throws(Fault) {
        if entry.floor < ledger.journal.pruned.seq { review(entry) }
        guard entry.floor < ledger.journal.pruned.seq else { return }
        throw .gone(
            "pruned", "Changes that the group had not handled have been pruned.", in: ledger.journal,
            advice: " Forget the group to begin anew.")
    }

    func requireRetained(_ group: Group) throws(Fault) {
        if let entry = entries[group.name] { try requireRetained(entry) }
    }

    // MARK: Members

    func add(_ poll: Poll, to group: Group, wait: Duration) {
        guard let entry = entries[group.name] else { preconditionFailure("A member has outlived its group.") }
        if wait > .zero, poll.limit > 0 {
            poll.waitEnd = runtime.deadlines.after(wait) { [unowned self] in
                poll.waitEnd = nil
                activate(entry)
            }
        }
        if poll.limit > 0 { entry.polls.append(poll) } else { answer(poll, deliveries: "[]") }
        activate(entry)
    }

    func settingsDidChange() { inOrder.forEach(activate) }

    var hasPollsToServe: Bool { !active.isEmpty && !gate.isFull && runtime.phase == .serving }

    private func activate(_ entry: Entry) {
        if !exchange(&entry.isQueued, with: true) { active.append(entry) }
    }

    /// Does one turn's share of searching and answering.
    func servePolls() {
        var left = Self.turnWork
        for _ in 0..<active.count {
            guard left > 0, hasPollsToServe, let entry = active.popFirst() else { return }
            entry.isQueued = false
            guard entries[entry.group.name] === entry else { continue }
            do { left -= try serve(entry) + 1 } catch {
                let fault = runtime.context.fault(for: error, in: "Reading a group's changes")
                for poll in exchange(&entry.polls, with: []) { end(poll, with: fault) }
            }
        }
    }

    /// Returns the work that it took.
    private func serve(_ entry: Entry) throws -> Int {
        let group = entry.group
        try requireRetained(entry)
        entry.polls.removeAll { poll in
            guard !runtime.context.reader(poll.request.caller).mayRead(topic: group.topic) else { return false }
            end(poll, with: Fault(.forbidden, "This client may no longer read all of the group's topic."))
            return true
        }
        // With no member, it looks only for its first change, which tells its lag and how much it holds.
        let wanted = entry.polls.last.map { $0.limit - group.readyCount } ?? (group.backlog.isEmpty ? 1 : 0)
        let lineLimit = lineLimit(of: group)
        var work =
            entry.isAsleep ? 0 : try group.search(for: wanted, lineLimit: lineLimit, work: max(Self.turnWork, wanted))
        let isSearching = !entry.isAsleep && !group.backlog.isAtHead && group.backlog.lines.count < lineLimit
        if !entry.isAsleep, group.backlog.isAtHead {
            entry.isAsleep = true
            sleeping.insert(entry, serial: Int(entry.number), prefix: group.topic)
        }
        // The newest goes first, since an older one's member is likelier to have left.
        if group.readyCount > 0, let poll = entry.polls.last {
            var list = Buffer()
            list.append("[")
            let numbers = try group.deliver(poll.limit, lease: poll.lease, to: &list)
            list.append("]")
            work += list.count / 128
            if !numbers.isEmpty {
                answer(entry.polls.removeLast(), deliveries: list.bytes()) { [weak group] in
                    group?.takeBack(numbers)
                }
            }
        }
        if isSearching || group.readyCount > 0 {
            if !entry.polls.isEmpty || group.backlog.isEmpty { activate(entry) }
            return work
        }
        entry.polls.removeAll { poll in
            guard poll.waitEnd == nil else { return false }
            answer(poll, deliveries: "[]")
            return true
        }
        return work
    }

    private func lineLimit(of group: Group) -> Int {
        let own = group.backlog.lines.count
        guard own >= Self.lineLimits.few else { return Self.lineLimits.few + Limit.pageItems }
        let others = entries.values.reduce(-own) { $0 + $1.group.backlog.lines.count }
        return max(min(Self.lineLimits.each, Self.lineLimits.all - others), Self.lineLimits.few)
    }

    private func answer(_ poll: Poll, deliveries: Bytes, ifUndelivered: (() -> Void)? = nil) {
        runtime.deadlines.cancel(poll.waitEnd.take())
        let result = Buffer.build { result in
            result.append("{")
            result.member("deliveries", json: deliveries)
            result.member("stale", strings: poll.stale)
            result.member("store", string: ledger.identity.store)
            result.append("}")
        }
        gate.answer(poll.request, result: result, ifUndelivered: ifUndelivered)
    }

    /// A request that has stored something is answered, since an error could not say so. Its next one gets the error.
    private func end(_ poll: Poll, with fault: Fault) {
        guard !poll.request.isStored else { return answer(poll, deliveries: "[]") }
        runtime.deadlines.cancel(poll.waitEnd.take())
        gate.fail(poll.request, fault)
    }

    func answerThoseThatReported() {
        for entry in inOrder {
            let reported = entry.polls.filter(\.request.isStored)
            entry.polls.removeAll(where: \.request.isStored)
            for poll in reported { answer(poll, deliveries: "[]") }
        }
    }

    func removeAll() -> [PendingRequest] { inOrder.flatMap { exchange(&$0.polls, with: []) }.map(\.request) }

    // MARK: Operators

    var parkedCount: Int { entries.values.reduce(0) { $0 + $1.group.parked.count } }

    /// For `bus.stats`.
    var stats: JSON {
        let head = ledger.journal.synced.seq
        let members = entries.sorted { $0.key < $1.key }.map { name, entry -> (String, JSON) in
            review(entry)
            let group = entry.group
            let stats: JSON = [
                "topic": .string(group.topic.string), "lag": JSON(max(head - entry.floor, 0)),
                "out": JSON(group.outCount),
                "parked": JSON(group.parked.count),
            ]
            return (name.string, stats)
        }
        return .object(JSON.Object(members))
    }

    func parked(after: ParkedChange.ID?, limit: Int) throws(StoreError) -> (entries: [ParkedChange], isCutShort: Bool) {
        var found: [ParkedChange] = []
        for entry in inOrder where entry.number >= after?.group ?? 0 {
            let start = entry.number == after?.group ? after?.seq ?? 0 : 0
            for (_, line) in entry.group.parked.filter({ $0.key > start }).sorted(by: { $0.key < $1.key }) {
                guard found.count < min(limit, 1000) else { return (found, true) }
                found.append(try entry.group.parkedChange(of: line))
            }
        }
        return (found, false)
    }

    /// Gives a parked change fresh attempts, or skips it. Returns the record's position, or `nil` if there is no such
    /// change.
    func unpark(id text: Bytes, skipping: Bool) throws(StoreError) -> Int64? {
        guard let id = ParkedChange.ID(text), let entry = entries.values.first(where: { $0.number == id.group }),
            let line = entry.group.parked[id.seq]
        else { return nil }
        activate(entry)
        return try entry.group.unpark(line, skipping: skipping)
    }

    func parked(of entity: Bytes) throws(StoreError) -> [ParkedChange] {
        var found: [ParkedChange] = []
        for entry in inOrder where found.count < 100 {
            if let line = entry.group.parkedLine(of: entity) { found.append(try entry.group.parkedChange(of: line)) }
        }
        return found
    }

    /// Offers an entity's parked changes again, so that its erasure is not held up behind them. What members have said
    /// of them is dropped.
    func unpark(entity: Bytes) throws(StoreError) {
        for entry in inOrder {
            guard let line = entry.group.parkedLine(of: entity) else { continue }
            _ = try entry.group.unpark(line, skipping: false)
            activate(entry)
        }
    }
}
