import BusbarKit
import BusbarSoak

/// A worker for `bank` that is sometimes late, and sometimes fails, passes, extends or reports twice. One of a later
/// release comes and goes during storms.
final class SimulatedWorker {
    private let world: World
    private let asker: Asker
    private let release: Int
    private var isDeployed: Bool
    private var held: [(task: JSON, until: Int64)] = []

    init(_ world: World, release: Int) {
        self.world = world
        self.release = release
        asker = Asker(world)
        isDeployed = release == 0
    }

    func step() {
        if release > 0, world.isStormy ? world.random.oneIn(150) : isDeployed { isDeployed.toggle() }
        guard isDeployed, !world.areWorkersAway else { return }
        let query = { [self] () -> JSON in
            ["plugin": "bank", "release": JSON(release), "limit": 3, "wait_ms": 50, "done": .array(takeReports())]
        }
        asker.ask("work", query()) { [unowned self] result in
            let tasks = JSON(result)["tasks"]?.array ?? []
            if result["superseded"] != nil, release > 0 || !tasks.isEmpty {
                world.checker.note(.conduct, "release \(release) got \(result.text)")
            }
            for task in tasks {
                world.requireDurable(Int64(task["version"]?.int ?? 0), in: result.text)
                let lateness = world.isStormy && world.random.oneIn(5) ? world.random.number(below: 1_500_000) : 0
                held.append((task, world.environment.uptime + Int64(lateness)))
            }
        }
    }

    private func takeReports() -> [JSON] {
        let now = world.environment.uptime
        let due = held.filter { $0.until <= now }
        held.removeAll { $0.until <= now && !world.random.oneIn(10) }
        let extensions = held.filter { $0.until > now && world.random.oneIn(3) }.map {
            ["task": $0.task["task"] ?? .null, "extend": true] as JSON
        }
        return extensions
            + due.map { entry in
                let token = entry.task["task"] ?? .null
                guard world.isStormy, world.random.oneIn(3) else { return Bank.report(on: entry.task) }
                return world.random.oneIn(4) ? ["task": token, "pass": true] : ["task": token, "fail": "Injected."]
            }
    }
}

/// Reads a balance whole, and puts it back unchanged. The totals then hold only if a put undoes nothing, and nothing is
/// built on the state before it.
final class SimulatedRepairer {
    private let world: World
    private let asker: Asker
    private var put: JSON?

    init(_ world: World) {
        self.world = world
        asker = Asker(world, expecting: ["conflict"])
    }

    func step() {
        guard world.isStormy, world.random.oneIn(10) else { return }
        if let data = put.take() { return asker.ask("put", data) }
        let key = JSON.string("shared-\(world.random.number(below: 3))")
        asker.ask("get", ["plugin": "bank", "key": key, "raw": true]) { [unowned self] result in
            guard let state = result["state"], let version = result["version"] else { return }
            put = ["plugin": "bank", "key": key, "state": JSON(state), "expect": JSON(version)]
        }
    }
}
