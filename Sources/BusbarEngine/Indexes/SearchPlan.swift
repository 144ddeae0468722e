import BusbarJSON
import BusbarProtocol
import BusbarStore

/// What a query asks for. An entity's *rank* is its place in the answer, as bytes: the sort key of its value, if there
/// is an order, and then its key.
struct Query {
    let plugin: Bytes
    let prefix: Bytes
    let filter: Filter
    /// `nil` also where all that match have the same value there.
    private(set) var order: ValuePath?
    let isDescending: Bool

    init(_ arguments: Arguments) throws(Fault) {
        plugin = try arguments.requiredString("plugin")
        prefix = try arguments.string("prefix") ?? Bytes()
        filter = try Filter(arguments)
        order = try arguments.valuePath("order")
        isDescending = try arguments.flag("descending")
        if let path = order, filter[path]?.equal != nil { order = nil }
    }

    var topic: Bytes { plugin + "/" + prefix }

    /// How often an entity's text is gone through.
    var passes: Int { max(filter.conditions.count + (order == nil ? 0 : 1), 1) }

    /// The index that would serve it best.
    var advice: String {
        let equal = filter.conditions.filter { $0.equal != nil }.map(\.path)
        let next = filter.conditions.first { $0.equal == nil && !$0.bounds.isEmpty }?.path ?? order
        let fields = (equal + (next.map { [$0] } ?? [])).prefix(Limit.indexFields).map { JSON.string($0.text) }
        guard !fields.isEmpty else { return "No index serves it. Narrow it by a prefix, an eq or a range." }
        return "An [[index]] with plugin = \(plugin.string.quoted) and fields = \(JSON.array(fields)) would help."
    }
}

/// The rows that hold all of a query's answer, and perhaps more. Every entity that is found there is checked again,
/// which is why an index cannot change an answer.
struct SearchPlan {
    let index: IndexDefinition?
    private(set) var range: Range<Bytes>
    /// Whether the rows come in the order of their ranks, or at least of the beginnings of those.
    let isOrdered: Bool
    /// How many of the index's fields have the same value throughout.
    private var fixedFields = 0

    /// `after` is where the last page ended.
    init(_ query: Query, indexes: [IndexDefinition], after: (value: Bytes, key: Bytes)?) {
        let best = indexes.map { (index: $0, use: Self.use(of: $0, for: query)) }.filter { $0.use.score > 0 }
            .max { ($0.use.score, $1.index.fields.count) < ($1.use.score, $0.index.fields.count) }
        index = best?.index
        guard let (index, use) = best else {
            isOrdered = query.order == nil
            range = Entity.key(plugin: query.plugin, key: query.prefix).asPrefix
            if isOrdered, let after {
                skip(to: Entity.key(plugin: query.plugin, key: after.key), isWhole: true, for: query)
            }
            return
        }
        fixedFields = use.fixed
        let start = index.fields.prefix(use.fixed).reduce(index.prefix) {
            $0 + IndexDefinition.cut(SortKey.of(query.filter[$1]?.equal))
        }
        let next = index.fields.dropFirst(use.fixed).first
        isOrdered = next == query.order
        range = next == nil ? (start + query.prefix).asPrefix : start..<start.prefixEnd
        for bound in next.flatMap({ query.filter[$0]?.bounds }) ?? [] {
            let (kind, edge) = (SortKey.range(of: bound.kind), start + IndexDefinition.cut(bound.sortKey))
            let takesEdge = bound.isInclusive || bound.sortKey.count >= IndexDefinition.fieldBytes
            narrow(from: start + kind.lowerBound, below: start + kind.upperBound)
            if bound.isUpper {
                narrow(below: takesEdge ? edge.prefixEnd : edge)
            } else {
                narrow(from: takesEdge ? edge : edge.prefixEnd)
            }
        }
        guard isOrdered, let after else { return }
        let isWhole = index.fields.count <= use.fixed + 1 && after.value.count < IndexDefinition.fieldBytes
        skip(
            to: start + (isWhole ? after.value + after.key : IndexDefinition.cut(after.value)), isWhole: isWhole,
            for: query)
    }

    /// What the ranks of this entry and of all later ones are at least, or begin with at most.
    func rankBound(of entry: IndexDefinition.Entry) -> Bytes {
        guard fixedFields < entry.lengths.count else { return entry.key }
        let start = entry.lengths.prefix(fixedFields).reduce(0) { $0 + Int($1) }
        let value = entry.fields.slice(start..<start + Int(entry.lengths[fixedFields]))
        let isWhole = fixedFields == entry.lengths.count - 1 && value.count < IndexDefinition.fieldBytes
        return isWhole ? value + entry.key : value
    }

    mutating func pass(_ key: Bytes, descending: Bool) { range = range.rest(after: key, descending: descending) }

    /// Leaves out what comes before a row's key, or before all that begin so.
    private mutating func skip(to key: Bytes, isWhole: Bool, for query: Query) {
        if query.isDescending { narrow(below: isWhole ? key : key.prefixEnd) } else { narrow(from: key) }
    }

    private mutating func narrow(from low: Bytes? = nil, below high: Bytes? = nil) {
        let upper = min(range.upperBound, high ?? range.upperBound)
        range = min(max(range.lowerBound, low ?? range.lowerBound), upper)..<upper
    }

    private static func use(of index: IndexDefinition, for query: Query) -> (fixed: Int, score: Int) {
        let fixed = index.fields.prefix { query.filter[$0]?.equal != nil }.count
        guard let next = index.fields.dropFirst(fixed).first else { return (fixed, 4 * fixed) }
        return (
            fixed, 4 * fixed + (query.filter[next]?.bounds.isEmpty == false ? 2 : 0) + (next == query.order ? 1 : 0)
        )
    }
}
