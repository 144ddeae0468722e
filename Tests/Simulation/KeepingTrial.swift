import BusbarEngine
import BusbarKit
import BusbarStore

/// Writes, erases and discards while an index comes and goes. In each calm, queries and inspections must agree with
/// what was answered, and no byte of what was erased may be left in the store.
final class KeepingTrial {
    private struct Value {
        let number: Int
        let hasTimer: Bool
    }

    private(set) var problems: [String] = []
    private let machine: Machine
    private let client: Insister
    private var random: SeededRandom
    private var serial = 0
    private var values: [String: Value] = [:]
    /// Keys with a command under way.
    private var busy: Set<String> = []
    /// The text that each key has held since it was last erased, and all that has been.
    private var secrets: [String: [String]] = [:]
    private var erased: [String] = []
    private var awaitsRemoval = false

    /// How long the journal keeps `kv`.
    static let age = Duration.seconds(30)

    init(on machine: Machine, seed: UInt64) {
        self.machine = machine
        client = Insister(machine)
        random = SeededRandom(seed: seed)
    }

    var isIdle: Bool {
        client.count == 0 && (!awaitsRemoval || machine.isAtRest && machine.node.stats["plugin_bytes"]?["kv"] == nil)
    }

    func step(isStormy: Bool) {
        client.step()
        guard isStormy else { return }
        if random.oneIn(80), let path = ValuePath("value.n") {
            machine.settings.indexes = random.oneIn(3) ? [] : [Settings.Index(name: "n", plugin: "kv", fields: [path])]
        }
        if random.oneIn(60) { scheduleAndDiscard() }
        guard random.oneIn(4), case let key = "k\(random.number(below: 8))", busy.insert(key).inserted else { return }
        if random.oneIn(6) { erase(key) } else { set(key) }
    }

    /// Sending one of these again does no harm, so they need no id, which `kv`'s own retention would soon forget.
    private func change(_ key: String, by request: JSON, then note: @escaping () -> Void) {
        client.send(request) { [unowned self] reply in
            busy.remove(key)
            if reply["ok"] == true { note() } else { problems.append("\(request) got \(reply)") }
        }
    }

    private func set(_ key: String) {
        serial += 1
        let (value, secret) = (Value(number: random.number(below: 5), hasTimer: random.oneIn(3)), "secret-\(serial)-")
        secrets[key, default: []].append(secret)
        let data: JSON = [
            "value": ["n": JSON(value.number), "text": .string(secret)], "ttl_ms": value.hasTimer ? 86_400_000 : .null,
        ]
        change(key, by: ["command": "kv.set", "key": .string(key), "data": data]) { [unowned self] in
            values[key] = value
        }
    }

    private func erase(_ key: String) {
        change(key, by: ["command": "bus.erase", "data": ["plugin": "kv", "key": .string(key)]]) { [unowned self] in
            values[key] = nil
            erased += secrets.removeValue(forKey: key) ?? []
        }
    }

    /// What waits for a worker that never comes must show at its entity, and be gone once it is discarded.
    private func scheduleAndDiscard() {
        serial += 1
        let key = JSON.string("valve-\(serial)")
        let schedule: JSON = [
            "name": key, "command": "absent.close", "key": key, "after_ms": JSON(random.number(below: 50)),
        ]
        let inspect: JSON = ["command": "bus.inspect", "data": ["plugin": "absent", "key": key]]
        let unfinished = { (reply: JSON) in
            ["timers", "pending", "parked"].flatMap { reply["result"]?[$0]?.array ?? [] }
        }
        client.send(["command": "bus.schedule", "data": schedule]) { [unowned self] _ in
            client.send(inspect) { [unowned self] reply in
                guard unfinished(reply).count == 1, let id = unfinished(reply)[0]["id"] else {
                    return problems.append("\(key) shows \(reply)")
                }
                client.send(["command": "bus.discard", "data": ["id": id]]) { [unowned self] _ in
                    client.send(inspect) { [unowned self] in
                        if !unfinished($0).isEmpty { problems.append("\(key) still shows \($0)") }
                    }
                }
            }
        }
    }

    // MARK: In a calm

    func audit() {
        let least = random.number(below: 5)
        let expected = values.filter { $0.value.number >= least }.sorted {
            ($0.value.number, $0.key) < ($1.value.number, $1.key)
        }
        var query: JSON = ["plugin": "kv", "where": ["value.n": ["gte": JSON(least)]]]
        expect(JSON(expected.count), of: "count", query) { $0["count"] }
        query["order"] = "value.n"
        expect(.array(expected.map { .string($0.key) }), of: "find", query) {
            .array($0["entities"]?.array?.compactMap { $0["key"] } ?? [])
        }
        for (key, value) in values.sorted(by: { $0.key < $1.key }) {
            let entity: JSON = ["plugin": "kv", "key": .string(key)]
            expect(value.hasTimer ? 1 : 0, of: "inspect", entity) { JSON($0["timers"]?.array?.count ?? -1) }
        }
        let blocks = machine.store.blocks(from: 0, limit: .max, bytes: .max, withRecords: true).map(\.records)
        let rows = machine.store.rows(
            from: Bytes([0]), below: Bytes([0xFF]), descending: false, limit: .max, bytes: .max)
        let stored = (blocks + rows.flatMap { [$0.key, $0.value] }).flatMap { $0.split(separator: UInt8(ascii: "\"")) }
        let words = Set(stored.filter { $0.starts(with: "secret-".utf8) }.map { String(decoding: $0, as: UTF8.self) })
        if let left = erased.first(where: words.contains) { problems.append("\(left) was erased, and is in the store") }
        if let last = secrets.sorted(by: { $0.key < $1.key }).first?.value.last, !words.contains(last) {
            problems.append("\(last) is not in the store")
        }
    }

    /// Call it once more than `age` has passed. It is not idle until the journal has nothing of `kv`.
    func auditRetention() {
        awaitsRemoval = true
        audit()
    }

    private func expect(_ expected: JSON, of verb: String, _ data: JSON, read: @escaping (JSON) -> JSON?) {
        client.send(["command": "bus.\(verb)", "data": data]) { [unowned self] reply in
            if reply["result"].flatMap(read) != expected {
                problems.append("bus.\(verb) \(data) got \(reply), and not \(expected)")
            }
        }
    }
}
