import BusbarJSON
import BusbarProtocol
import BusbarStore

/// What a search makes of the entities that match.
protocol Findings {
    var heldBytes: Int { get }
    /// Where the last page ended.
    var cursor: (value: Bytes, key: Bytes)? { get }
    /// How many entities are likely to be enough, if they come in order.
    var enough: Int { get }

    /// Whether the entity could count, as far as its key tells.
    func wants(key: Bytes) -> Bool
    /// The arguments are lent.
    mutating func add(key: Bytes, _ entity: Entity) throws(Fault)
    /// Whether nothing is missing, given that no rank which is yet to come is before the bound.
    mutating func isComplete(at bound: Bytes) -> Bool
    func mayShow(key: Bytes) -> Bool
    mutating func appendMembers(to result: inout Buffer)
}

/// A `bus.find` or `bus.count`, which goes through a plugin's entities, or an index's entries, a slice at a time.
final class Search<Gathered: Findings>: LongRead {
    private let query: Query
    private let runtime: EngineRuntime
    private let ledger: Ledger
    private let indexes: Indexes
    private let head: Int64
    private let nothing: Gathered
    private var gathered: Gathered
    private var plan: SearchPlan
    private var examined = 0
    private var scratch = Buffer()

    init(_ query: Query, gathering nothing: Gathered, runtime: EngineRuntime, indexes: Indexes) {
        self.query = query
        self.runtime = runtime
        ledger = runtime.ledger
        self.indexes = indexes
        self.nothing = nothing
        gathered = nothing
        head = ledger.journal.end.seq
        plan = SearchPlan(query, indexes: indexes.ready(of: query.plugin), after: nothing.cursor)
    }

    var heldBytes: Int { gathered.heldBytes }
    var advice: String { query.advice }

    func didErase(plugin: Bytes, key: Bytes) {
        if plugin == query.plugin, key.hasPrefix(query.prefix), gathered.mayShow(key: key) { startOver() }
    }

    private func startOver() {
        gathered = nothing
        plan = SearchPlan(query, indexes: indexes.ready(of: query.plugin), after: nothing.cursor)
    }

    func step(as client: Client) throws -> Bytes? {
        try client.requireRight(toReadAll: query.topic)
        if let index = plan.index, !indexes.ready(of: query.plugin).contains(index) { startOver() }
        var slice = Slice(
            for: ledger, atMost: plan.isOrdered ? max(gathered.enough, examined) : .max,
            isLong: examined > 0 && !runtime.isBusy)
        if plan.index != nil {
            slice = Slice(for: ledger, atMost: min(slice.rows, ledger.store.isDistant ? 1024 : 128))
        }
        guard plan.index == nil ? try readEntities(&slice) : try readEntries(&slice) else { return nil }
        return Buffer.build { result in
            result.append("{")
            gathered.appendMembers(to: &result)
            if gathered is Ranking { result.appendHistory(of: ledger, head: head, readable: [query.topic]) }
            if let index = plan.index {
                result.member("index", string: index.name)
            } else {
                result.member("index", json: "null")
            }
            result.member("examined", integer: Int64(examined))
            result.append("}")
        }
    }

    private var isBackward: Bool { plan.isOrdered && query.isDescending }

    /// No rank that is yet to come is before the bound.
    private func isComplete(at bound: Bytes) -> Bool { plan.isOrdered && gathered.isComplete(at: bound) }

    /// Each of these returns whether the search is over.
    private func readEntities(_ slice: inout Slice) throws -> Bool {
        var last: Bytes?
        var fault: Fault?
        let (keyStart, passes) = (query.plugin.count + 2, query.passes)
        let removals = Slice.Removals()
        try ledger.rows.lend(plan.range, descending: isBackward, expected: slice.rows, onRemoval: removals.pass) {
            rowKey, row throws(StoreError) in
            let entity = try Entity(row: row.unowned)
            if entity.exists { examined += 1 }
            do throws(Fault) { try examine(entity, key: rowKey.unowned.slice(from: keyStart)) } catch { fault = error }
            if fault == nil, slice.goesOn(after: row, passes: passes) { return true }
            last = rowKey.detached()
            return false
        }
        if let fault { throw fault }
        guard let last = last ?? removals.end else { return true }
        plan.pass(last, descending: isBackward)
        return isComplete(at: last.slice(from: keyStart))
    }

    private func readEntries(_ slice: inout Slice) throws -> Bool {
        var entries: [(rowKey: Bytes, entry: IndexDefinition.Entry)] = []
        var isAtEnd = true
        let removals = Slice.Removals()
        try ledger.rows.lend(plan.range, descending: isBackward, expected: slice.rows, onRemoval: removals.pass) {
            lentKey, row throws(StoreError) in
            let rowKey = lentKey.detached()
            entries.append((rowKey, try IndexDefinition.entry(key: rowKey, value: row.detached()).entry))
            isAtEnd = slice.goesOn(after: row)
            return isAtEnd
        }
        let own = entries.indices.filter { entries[$0].entry.key.hasPrefix(query.prefix) }
        let wanted = own.filter { gathered.wants(key: entries[$0].entry.key) }
        let keys = wanted.map { Entity.key(plugin: query.plugin, key: entries[$0].entry.key) }
        let rows = try ledger.rows.values(at: keys, bytes: max(slice.bytes / query.passes, 1))
        for case (let place, let row?) in zip(wanted, rows) {
            try examine(Entity(row: row), key: entries[place].entry.key)
        }
        let end = rows.count < wanted.count ? wanted[rows.count] : entries.count
        examined += own.count { $0 < end }
        let isCutShort = end < entries.count || !isAtEnd
        guard let last = isCutShort && end > 0 ? entries[end - 1].rowKey : removals.end else { return true }
        plan.pass(last, descending: isBackward)
        return end > 0 && isComplete(at: plan.rankBound(of: entries[end - 1].entry))
    }

    @inline(__always)
    private func examine(_ entity: Entity, key: Bytes) throws(Fault) {
        guard entity.exists, query.filter.holds(in: RawJSON(trusted: entity.view), scratch: &scratch) else { return }
        try gathered.add(key: key, entity)
    }
}
