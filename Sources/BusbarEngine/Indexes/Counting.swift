import BusbarJSON
import BusbarProtocol
import BusbarStore

/// The result of `bus.count`.
struct Counting: Findings {
    let cursor: (value: Bytes, key: Bytes)? = nil
    let enough = Int.max
    private(set) var heldBytes = 0
    private let path: ValuePath?
    private var count: Int64 = 0
    /// By their values' identities.
    private var groups: [Bytes: (value: Bytes, count: Int64)] = [:]

    init(by path: ValuePath?) {
        self.path = path
    }

    func wants(key: Bytes) -> Bool { true }
    func isComplete(at bound: Bytes) -> Bool { false }
    func mayShow(key: Bytes) -> Bool { !groups.isEmpty }

    mutating func add(key: Bytes, _ entity: Entity) throws(Fault) {
        count += 1
        guard let path else { return }
        let value = path.value(in: RawJSON(trusted: entity.view)) ?? .null
        let identity = Buffer.build { $0.append(identityOf: value) }
        if let place = groups.index(forKey: identity) {
            groups.values[place].count += 1
            return
        }
        groups[identity] = (value.text.detached(), 1)
        heldBytes += value.text.count + 24
        guard groups.count <= Limit.countGroups, heldBytes <= Limit.pageBytes else {
            throw Fault(
                .tooLarge,
                "data.by makes more than the limit of \(Limit.countGroups) groups, or of \(Limit.pageBytes) bytes.")
        }
    }

    func appendMembers(to result: inout Buffer) {
        result.member("count", integer: count)
        guard path != nil else { return }
        result.member("groups", json: "[")
        for (_, group) in groups.sorted(by: { ($1.value.count, $0.key) < ($0.value.count, $1.key) }) {
            result.element()
            result.append("{")
            result.member("value", json: group.value)
            result.member("count", integer: group.count)
            result.append("}")
        }
        result.append("]")
    }
}
