import BusbarEngine
import BusbarKit
import BusbarStore

/// Two or three buses in a row, each with a link to the one before, over lines that lose, delay and repeat.
///
/// Each change must be copied once and in order, and each command and timer take effect once. In a run that also
/// restores or prunes the home, changes may be lost, but the copies must still end up as the home is.
final class LinkTrial {
    private enum Loss: CaseIterable {
        case none, restores, pruning
    }

    private var machines: [Machine] = []
    private var clients: [Insister] = []
    private var random: SeededRandom
    private let loss: Loss
    private var isStormy = false
    private var problems: [String] = []
    private var serial = 0
    /// For each machine, each counter's value at each of its seqs, and at its latest.
    private var changes: [[Int64: Int]] = []
    private var values: [[String: Int]] = []
    private var idsAtHome: Set<Bytes> = []
    /// How many additions each counter must have had.
    private var expected: [String: Int] = [:]
    private var backup: (store: MemoryStore, head: Int64)?
    /// For each line, the uptime until which it carries nothing.
    private var stalls: [Int64] = []

    init(seed: UInt64) throws {
        random = SeededRandom(seed: ~seed)
        loss = random.oneIn(2) ? .none : Loss.allCases[1 + random.number(below: 2)]
        for index in 0..<2 + random.number(below: 2) {
            var settings = Settings()
            if index > 0 {
                var link = Settings.Link(name: "up", plugin: index == 1 ? "counter" : "far")
                link.localPlugin = "far"
                settings.links = [link]
            } else if loss == .pruning {
                settings.retention.size = 1024
            }
            machines.append(try Machine(settings, seed: random.next()))
            machines[index].onRecord = { [unowned self] in stored($0, at: index) }
            clients.append(Insister(machines[index]))
        }
        changes = machines.map { _ in [:] }
        values = machines.map { _ in [:] }
        stalls = machines.map { _ in 0 }
    }

    /// Returns how many changes it made.
    func run() throws -> Int64 {
        for _ in 0..<2 {
            try calm()
            isStormy = true
            for _ in 0..<400 { try step() }
            isStormy = false
        }
        try calm()
        var copies: [JSON] = []
        for (index, client) in clients.enumerated() {
            client.send(["command": "bus.list", "data": ["plugin": index == 0 ? "counter" : "far", "limit": 1000]]) {
                reply in
                let entities = reply["result"]?["entities"]?.array ?? []
                copies.append(
                    .object(
                        JSON.Object(
                            entities.map { (Self.homeKey($0["key"]?.string ?? ""), $0["state"]?["value"] ?? .null) })))
            }
        }
        try calm()
        if let other = copies.first(where: { $0 != copies[0] }) {
            throw Violation("the home and a copy are \(copies[0]) and \(other)")
        }
        for (key, count) in expected where loss == .none && values[0][key] ?? 0 != count {
            throw Violation("\(key) is \(values[0][key] ?? 0) at home after \(count) additions through links")
        }
        for machine in machines {
            if let damage = try Verification(of: machine.store).damage.first { throw Violation(damage) }
        }
        return machines.reduce(0) { $0 + $1.durableHead }
    }

    private static func homeKey(_ key: String) -> String { String(key.split(separator: "/").last ?? "") }

    /// Runs until all has been at rest for so long that every link must have heard of its home's latest. A line
    /// that is cut without notice passes for connected until it has been silent for 3.5 s.
    private func calm() throws {
        var restingSince: Int64?
        for count in 0..<20_000 {
            try step(upTo: 60_000)
            guard count.isMultiple(of: 8) else { continue }
            let now = machines[0].environment.uptime
            restingSince = clients.allSatisfy({ $0.count == 0 }) && isCaughtUp ? restingSince ?? now : nil
            if now - (restingSince ?? now) > 4_000_000 { return }
        }
        throw Violation("the links did not come to rest: \(machines.map { $0.node.stats["links"] ?? .null })")
    }

    private var isCaughtUp: Bool {
        machines.dropFirst().allSatisfy { machine in
            let stats = machine.node.stats
            if loss == .none, stats["parked"] != 0 { problems.append("a timer for a linked entity is parked") }
            return stats["timers"] == 0 && stats["links"]?["up"]?["connected"] == true
                && stats["links"]?["up"]?["lag"] == 0
        }
    }

    private func step(upTo longest: Int = 20_000) throws {
        let time = Duration.microseconds(random.number(below: longest))
        for (index, machine) in machines.enumerated() {
            machine.environment.advance(by: time)
            if isStormy, random.oneIn(400) { try machine.crash() }
            if isStormy, clients[index].count < 6, random.oneIn(8) { command(at: index) }
            clients[index].step()
            try machine.step(isStormy: isStormy && random.oneIn(3))
            if index > 0 { carry(to: index) }
        }
        if isStormy, loss == .restores, random.oneIn(100) {
            if let backup = backup.take() {
                try machines[0].crash(restoring: backup)
            } else {
                backup = (machines[0].store.copy(), machines[0].durableHead)
            }
        }
        if let problem = problems.first { throw Violation(problem) }
    }

    /// Moves what is on a machine's line to its home.
    private func carry(to index: Int) {
        guard let line = machines[index].environment.lines["up"] else { return }
        let (home, now) = (machines[index - 1], machines[index].environment.uptime)
        if isStormy, random.oneIn(150) { line.cut(isNoticed: random.oneIn(2)) }
        if isStormy, random.oneIn(200) { stalls[index] = now + Int64(random.number(below: 6_000_000)) }
        guard now >= stalls[index] else { return }
        home.node.wakeUp()
        while !(isStormy && random.oneIn(3)),
            line.carryRequest(to: home.node, times: isStormy && random.oneIn(10) ? 2 : 1)
        {}
        while !(isStormy && random.oneIn(3)), line.carryReply() {}
    }

    private func command(at index: Int) {
        serial += 1
        let key = "k\(random.number(below: 4))"
        let add = { (key: String) -> JSON in
            [
                "command": index == 0 ? "counter.add" : "far.add",
                "key": .string(String(repeating: "up/", count: index) + key), "data": ["amount": 1],
            ]
        }
        var request = add(key)
        switch random.number(below: 6) {
        case 0 where index > 0:
            (request["name"], request["after_ms"]) = ("timer-\(serial)", JSON(random.number(below: 500)))
            request = ["command": "bus.schedule", "data": request]
        case 1:
            // It is sent only once, so an error other than unknown_outcome must mean that it never runs.
            return machines[index].submit(add("once-\(serial)")) { [unowned self, serial] reply in
                if reply["error"]?["code"] != "unknown_outcome" {
                    expected["once-\(serial)"] = reply["ok"] == true ? 1 : 0
                }
            }
        default:
            break
        }
        request["id"] = "c\(index)-\(serial)"
        clients[index].send(request) { [unowned self] reply in
            guard reply["ok"] == true else {
                if loss == .none || reply["error"]?["code"] != "id_expired" {
                    problems.append("\(request) got \(reply)")
                }
                return
            }
            expected[key, default: 0] += 1
            guard loss == .none, let value = reply["state"]?["value"]?.int else { return }
            if changes[index][Int64(reply["seq"]?.int ?? 0)] != value {
                problems.append("\(reply) is not what bus \(index) has at that seq")
            }
        }
    }

    private func stored(_ record: Record, at index: Int) {
        guard record.isChange, loss != .restores else { return }
        let (key, value) = (
            Self.homeKey(record.key.string),
            record.view.isEmpty ? 0 : Int(RawJSON(trusted: record.view)["value"]?.integer ?? 0)
        )
        if index == 0, !idsAtHome.insert(record.id).inserted, loss == .none {
            problems.append("\(record.id) ran twice at home")
        }
        let before = values[index].updateValue(value, forKey: key) ?? 0
        changes[index][record.seq] = value
        if loss == .none ? value != before + 1 : value > values[0][key] ?? 0 {
            problems.append(
                "\(key) went from \(before) to \(value) on bus \(index), and is \(values[0][key] ?? 0) at home")
        }
    }
}
