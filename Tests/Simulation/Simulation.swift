import BusbarKit
import BusbarSoak
import BusbarStore

/// One seeded run: a few storms, each followed by a calm in which everything must come to its end.
final class Simulation {
    let world: World
    private let clients: [SimulatedClient]
    private let workers: [SimulatedWorker]
    private let repairer: SimulatedRepairer
    private let auditor: Asker
    private let keeper: Asker
    /// The term of the auditor's place, which no crash or failed commit may put out of the history.
    private var term = JSON.null

    init(seed: UInt64) throws {
        let world = try World(seed: seed)
        self.world = world
        clients = World.clientNames.map { SimulatedClient(world, name: $0) }
        workers = [0, 0, 1].map { SimulatedWorker(world, release: $0) }
        repairer = SimulatedRepairer(world)
        auditor = Asker(world)
        keeper = Asker(world)
    }

    func run() throws {
        for _ in 0..<3 where world.checker.isClean {
            // Nothing can be sent again from before this point, so it is safe for the next storm to prune it.
            var isMarked = false
            let mark = { [self] in
                keeper.ask("changes", ["consumer": "keeper", "after": JSON(world.checker.head)]) { _ in isMarked = true
                }
            }
            try steps(until: { isMarked }, mark)
            world.pause(for: .seconds(world.random.number(below: 10)))
            world.isStormy = true
            for _ in 0..<400 { try step() }
            world.isStormy = false
            if world.random.oneIn(4) {
                world.areWorkersAway = true
                for _ in 0..<700 { try step() }
                world.areWorkersAway = false
            }
            try steps(until: { isQuiet }, retryParked)
        }
        world.checker.finish(followers: [])
        for problem in try world.rewind.run(in: world) { world.checker.note(.feed, problem) }
        for problem in try Verification(of: world.store).damage { world.checker.note(.feed, problem) }
    }

    private var isQuiet: Bool {
        guard clients.allSatisfy(\.isIdle), world.node.canCommit, world.node.isSettled,
            world.checker.head == world.durableHead
        else { return false }
        let stats = world.node.stats
        return ["pending", "timers", "parked"].allSatisfy { stats[$0] == 0 }
    }

    private func steps(until isDone: () -> Bool, _ extra: () -> Void) throws {
        for _ in 0..<20_000 {
            guard !isDone(), world.checker.isClean else { return }
            extra()
            try step()
        }
        let gauges = ["pending", "timers", "parked", "head"].map { "\($0) \(world.node.stats[$0] ?? .null)" }
        world.checker.note(
            .conduct,
            "the bus did not come to rest: \(gauges), read to \(world.checker.head), clients idle "
                + "\(clients.map(\.isIdle))"
        )
    }

    private func step() throws {
        world.environment.advance(by: .microseconds(world.random.number(below: 10_000)))
        for client in clients { client.step() }
        for worker in workers { worker.step() }
        repairer.step()
        auditor.ask("changes", ["after": JSON(world.checker.head), "term": term, "wait_ms": 1000]) {
            [unowned self] result in
            term = result["term"].map { JSON($0) } ?? .null
            defer { world.notePlace(.init(seq: world.checker.head, term: result["term"]?.string ?? Bytes())) }
            for change in result["changes"]?.elements.map(\.self) ?? [] {
                world.checker.journaled(change)
                guard let live = world.published[world.checker.head], live != change.text else { continue }
                world.checker.note(.feed, "\(live) was published, and the journal has \(change.text)")
            }
        }
        try world.step()
    }

    private func retryParked() {
        keeper.ask("parked") { [unowned keeper] result in
            if let id = JSON(result)["parked"]?.array?.first?["id"] { keeper.ask("retry", ["id": id]) }
        }
    }
}
