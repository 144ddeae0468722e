import BusbarEngine
import BusbarKit
import BusbarSoak
import BusbarStore

/// Batches, a group and a cron schedule on one machine, beside the ``KeepingTrial``, through storms and calms.
///
/// No part of a batch may be seen, no change may go unhandled or out of its entity's order, and no firing be doubled.
final class SharingTrial {
    private struct Member {
        var askedInLife: Int?
        var held: [(delivery: JSON, until: Int64)] = []
    }

    private let machine: Machine
    private let client: Insister
    private let keeping: KeepingTrial
    private var random: SeededRandom
    private var isStormy = false
    private var problems: [String] = []
    private var serial = 0
    /// What the transfers that were answered have left in each account.
    private var balances: [String: Int] = [:]
    private var group = GroupChecker()
    private var members = [Member(), Member(), Member()]
    private var workerAskedInLife: Int?
    private var reports: [JSON] = []
    private var firings = 0
    private var lastFiringMinute: Int64 = 0
    /// The latest that the clock has shown, and whether it has been set back.
    private var latestTime: Timestamp
    private var wasSetBack = false

    init(seed: UInt64) throws {
        random = SeededRandom(seed: seed)
        var settings = Settings()
        var bank = Settings.Workers()
        bank.lease = .milliseconds(300)
        settings.workers = ["bank": bank, "absent": bank]
        (settings.retry.first, settings.retry.attempts) = (.milliseconds(20), 3)
        settings.retention.age = .seconds(3600)
        settings.retention.pluginAges["kv"] = KeepingTrial.age
        machine = try Machine(settings, seed: random.next())
        client = Insister(machine)
        keeping = KeepingTrial(on: machine, seed: random.next())
        latestTime = machine.environment.time
        machine.onRecord = { [unowned self] in stored($0) }
    }

    /// Returns how many changes it made.
    func run() throws -> Int64 {
        let began = machine.environment.time
        let cron: JSON = [
            "name": "tick", "command": "counter.add", "key": "tick", "data": ["amount": 1], "cron": "* * * * *",
            "zone": "Europe/Berlin",
        ]
        client.send(["command": "bus.schedule", "id": "cron", "data": cron])
        try calm()
        for _ in 0..<2 {
            isStormy = true
            for _ in 0..<250 { try step() }
            isStormy = false
            try calm()
            keeping.audit()
            try calm()
        }
        let before = firings
        machine.environment.advance(by: latestTime - machine.environment.time + .seconds(61))
        keeping.auditRetention()
        try calm { [self] in firings > before }
        let minutes = (latestTime.milliseconds - began.milliseconds) / 60_000 + 1
        guard firings <= minutes else { throw Violation("a schedule fired \(firings) times in \(minutes) minutes") }
        checkAccounts(expecting: balances)
        try calm()
        if let damage = try Verification(of: machine.store).damage.first { throw Violation(damage) }
        return machine.durableHead
    }

    private func calm(until isDone: () -> Bool = { true }) throws {
        for _ in 0..<20_000 {
            try step()
            guard client.count == 0, keeping.isIdle, machine.isAtRest, isDone() else { continue }
            let stats = machine.node.stats
            if stats["parked"] != 0 { retryParked() }
            guard stats["groups"]?["books"]?["lag"] == 0, stats["erasing"] == 0 else { continue }
            if let problem = group.unhandled { throw Violation(problem) }
            return
        }
        throw Violation("batches and groups did not come to rest: \(machine.node.stats)")
    }

    private func step() throws {
        let environment = machine.environment
        environment.advance(by: .microseconds(random.number(below: 10_000)))
        if isStormy {
            if random.oneIn(60) { environment.advance(by: .seconds(random.number(below: 40))) }
            if random.oneIn(400) {
                environment.stepClock(by: .seconds(-random.number(below: 90)))
                wasSetBack = true
            }
            if random.oneIn(200) { try machine.crash() }
            if client.count < 6, random.oneIn(3) { transfer() }
            if client.count < 8, random.oneIn(10) { checkAccounts(expecting: nil) }
        }
        latestTime = max(latestTime, environment.time)
        client.step()
        keeping.step(isStormy: isStormy)
        work()
        for index in members.indices { consume(as: index) }
        try machine.step(isStormy: isStormy)
        if let problem = problems.first ?? group.problems.first ?? keeping.problems.first { throw Violation(problem) }
    }

    private func stored(_ record: Record) {
        guard record.isChange, record.plugin == "counter" else { return }
        group.journaled(key: record.key, seq: record.seq)
        guard record.key == "tick" else { return }
        firings += 1
        let minute = record.milliseconds / 60_000
        if minute <= exchange(&lastFiringMinute, with: minute), !wasSetBack {
            problems.append("the firing of \(record.time) is doubled")
        }
    }

    // MARK: Batches

    /// Some wait for a worker between their halves, and some are refused at their end.
    private func transfer() {
        serial += 1
        let (from, to, amount) = ("account-\(random.number(below: 5))", "account-\(random.number(below: 5))", serial)
        let add = { (key: String, amount: Int) -> JSON in
            ["command": "counter.add", "key": .string(key), "data": ["amount": JSON(amount)]]
        }
        var commands = [add(from, -amount), add(to, amount)]
        if random.oneIn(3) { commands.insert(["command": "bank.credit", "key": "fees", "data": ["amount": 1]], at: 1) }
        let isDoomed = random.oneIn(6)
        if isDoomed { commands += [add("full", .max), add("full", .max)] }
        client.send(["command": "bus.batch", "id": "batch-\(serial)", "data": ["commands": .array(commands)]]) {
            [unowned self] reply in
            guard isDoomed ? reply["error"]?["code"] == "refused" : reply["ok"] == true else {
                return problems.append("a batch got \(reply)")
            }
            guard !isDoomed else { return }
            balances[from, default: 0] -= amount
            balances[to, default: 0] += amount
        }
    }

    private func checkAccounts(expecting expected: [String: Int]?) {
        client.send(["command": "bus.list", "data": ["plugin": "counter", "prefix": "account-"]]) {
            [unowned self] reply in
            let pairs = (reply["result"]?["entities"]?.array ?? []).map {
                ($0["key"]?.string ?? "", $0["state"]?["value"]?.int ?? 0)
            }
            let found = Dictionary(uniqueKeysWithValues: pairs)
            if reply["ok"] != true || found.values.reduce(0, +) != 0 || found != expected ?? found {
                problems.append("the accounts are \(reply), and should be \(expected?.description ?? "even")")
            }
        }
    }

    private func work() {
        guard workerAskedInLife != machine.life else { return }
        workerAskedInLife = machine.life
        let query: JSON = ["plugin": "bank", "limit": 3, "wait_ms": 50, "done": .array(exchange(&reports, with: []))]
        machine.submit(["command": "bus.work", "data": query]) { [unowned self] reply in
            workerAskedInLife = nil
            reports = (reply["result"]?["tasks"]?.array ?? []).filter { _ in !isStormy || !random.oneIn(8) }.map(
                Bank.report)
        }
    }

    // MARK: The group

    private func consume(as index: Int) {
        guard members[index].askedInLife != machine.life else { return }
        members[index].askedInLife = machine.life
        let now = machine.environment.uptime
        let due = members[index].held.filter { $0.until <= now }.map { report(on: $0.delivery) }
        members[index].held.removeAll { $0.until <= now }
        let query: JSON = [
            "group": "books", "topic": "counter/", "limit": JSON(1 + random.number(below: 8)), "wait_ms": 50,
            "lease_ms": 400,
            "done": .array(due),
        ]
        machine.submit(["command": "bus.consume", "data": query]) { [unowned self] reply in
            members[index].askedInLife = nil
            guard let result = reply["result"] else {
                if reply["error"]?["retry"] != true { problems.append("a member got \(reply)") }
                return
            }
            for delivery in result["deliveries"]?.array ?? [] {
                group.delivered(delivery)
                let lateness = isStormy && random.oneIn(6) ? random.number(below: 800_000) : 0
                members[index].held.append((delivery, machine.environment.uptime + Int64(lateness)))
            }
        }
    }

    private func report(on delivery: JSON) -> JSON {
        var report: JSON = ["delivery": delivery["delivery"] ?? .null]
        var handled = delivery["changes"]?.array?.count ?? 0
        if isStormy, random.oneIn(4) {
            handled = random.number(below: handled)
            report["handled"] = JSON(handled)
            if let word = ["fail", "park", nil][random.number(below: 3)] { report[word] = "Injected." }
        }
        group.handled(handled, of: delivery)
        return report
    }

    private func retryParked() {
        client.send(["command": "bus.parked"]) { [unowned self] reply in
            for parked in reply["result"]?["parked"]?.array ?? [] {
                client.send(["command": "bus.retry", "data": ["id": parked["id"] ?? .null]])
            }
        }
    }
}
