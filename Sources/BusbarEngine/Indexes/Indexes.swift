import BusbarJSON
import BusbarStore

/// The store's indexes: it keeps their entries in step with the entities, and builds and drops them as the settings
/// say.
final class Indexes {
    private let runtime: EngineRuntime
    private let ledger: Ledger
    private var all: [IndexDefinition] { didSet { maintained = all.maintained } }
    private var maintained: [IndexDefinition.Layout]
    private var scratch = Buffer()
    private var recycler = Recycler()

    init(runtime: EngineRuntime) throws(StoreError) {
        self.runtime = runtime
        ledger = runtime.ledger
        all = try IndexDefinition.all(in: ledger.rows)
        maintained = all.maintained
    }

    var isEmpty: Bool { all.isEmpty }
    /// Whether entries are left that nothing maintains, and that may tell of an entity which is erased.
    var hasDropped: Bool { all.contains(where: \.isDropped) }

    func ready(of plugin: Bytes) -> [IndexDefinition] { all.filter { $0.plugin == plugin && $0.stage == .ready } }

    /// For `bus.stats`.
    var stats: JSON {
        let entries = runtime.context.settings.indexes.map { wanted -> (String, JSON) in
            (wanted.name.string, ["ready": .bool(all.contains { $0.stage == .ready && wanted.describes($0) })])
        }
        return .object(JSON.Object(entries))
    }

    /// Adds what a change does to the entries. A view is empty if the entity does not exist.
    func update(plugin: Bytes, key: Bytes, from old: Bytes, to new: Bytes, in transaction: inout Transaction) {
        for index in maintained where index.plugin.unowned == plugin {
            scratch.removeAll()
            let before = 0..<(old.isEmpty ? 0 : index.appendEntry(key: key, view: old, to: &scratch))
            let start = scratch.count
            let after = start..<(new.isEmpty ? start : index.appendEntry(key: key, view: new, to: &scratch))
            guard scratch.lend(to: { $0.slice(before) != $0.slice(after) }) else { continue }
            let text = scratch.lend { recycler.copy($0) }
            let value = text.slice(from: after.upperBound)
            switch (before.isEmpty, after.isEmpty) {
            case (false, false): transaction.move(from: text.slice(before), to: text.slice(after), value: value)
            case (false, true): transaction.remove(text.slice(before))
            case (true, _): transaction.insert(value, at: text.slice(after))
            }
        }
    }

    /// Begins and drops indexes, so that the store has those of the settings.
    func followSettings() {
        guard runtime.phase == .serving else { return }
        let wanted = runtime.context.settings.indexes
        var next = all
        for place in next.indices where !next[place].isDropped && !wanted.contains(where: { $0.describes(next[place]) })
        {
            next[place].stage = .dropped(position: ledger.begin().position)
        }
        for index in wanted where !next.contains(where: { !$0.isDropped && index.describes($0) }) {
            let number = (next.map(\.number).max() ?? 0) + 1
            next.append(IndexDefinition(name: index.name, plugin: index.plugin, fields: index.fields, number: number))
        }
        guard next != all else { return }
        all = next
        ledger.write { $0.put(IndexDefinition.row(of: all), at: IndexDefinition.rowKey) }
    }

    /// Does a slice of building or dropping. Returns whether more is due.
    func work() throws(StoreError) -> Bool {
        guard let place = all.firstIndex(where: \.isDropped) ?? all.firstIndex(where: { $0.stage != .ready }) else {
            return false
        }
        var entries: [Row] = []
        switch all[place].stage {
        case .dropped(let position):
            guard ledger.isCheckpointed(position), try !ledger.trim(all[place].range) else { return true }
            all.remove(at: place)
        case .building(let start):
            all[place].stage = try build(all[place], from: start, into: &entries)
            if all[place].stage == .ready { runtime.context.log(.info, "The index \(all[place].name) is ready.") }
        case .ready:
            break
        }
        ledger.write { transaction in
            for entry in entries { transaction.put(entry.value, at: entry.key) }
            transaction.put(IndexDefinition.row(of: all), at: IndexDefinition.rowKey)
        }
        return true
    }

    private func build(_ index: IndexDefinition, from start: Bytes, into entries: inout [Row]) throws(StoreError)
        -> IndexDefinition.Stage
    {
        let range =
            Entity.key(plugin: index.plugin, key: start)..<Entity.key(plugin: index.plugin, key: Bytes()).prefixEnd
        var slice = Slice(
            for: ledger, atMost: runtime.isBusy && !ledger.store.isDistant ? max(runtime.lastAnswered.count, 24) : .max)
        var stage = IndexDefinition.Stage.ready
        try ledger.rows.scan(range, expected: slice.rows) { rowKey, row throws(StoreError) in
            let (entity, key) = (try Entity(row: row), Entity.name(ofRow: rowKey).key)
            if entity.exists { entries.append(index.entry(key: key, view: entity.view)) }
            if slice.goesOn(after: row) { return true }
            stage = .building(from: key.successor)
            return false
        }
        return stage
    }
}

extension [IndexDefinition] {
    fileprivate var maintained: [IndexDefinition.Layout] { filter { !$0.isDropped }.map(\.layout) }
}

extension Settings.Index {
    fileprivate func describes(_ index: IndexDefinition) -> Bool {
        name == index.name && plugin == index.plugin && fields == index.fields
    }
}
