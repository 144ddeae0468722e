import BusbarEngine
import BusbarKit
import BusbarStore
import CounterPlugin
import KVPlugin

/// The real node on a virtual clock, with a store whose commits take their time and can fail in every way.
final class Machine {
    let environment: VirtualEnvironment
    var settings: Settings { didSet { node.apply(settings) } }
    /// Told of each record as it reaches the store.
    var onRecord: (Record) -> Void = { _ in }
    private(set) var store: MemoryStore
    private(set) var node: Node
    /// Goes up at each crash, which ends all connections.
    private(set) var life = 0
    /// The latest seq that the store has. Nothing above it may be shown.
    private(set) var durableHead: Int64 = 0
    private var random: SeededRandom
    private var underWay: (commit: Commit, isApplied: Bool)?

    init(_ given: Settings, seed: UInt64) throws {
        var (random, settings) = (SeededRandom(seed: seed), given)
        // So small that eviction, checkpoints and reads from the store happen all the time.
        settings.tuning.cacheBytes = 256 << random.number(below: 8)
        settings.tuning.tailBytes = 256...(512 << random.number(below: 6))
        settings.tuning.sweepBytes = 64 << random.number(below: 4)
        environment = VirtualEnvironment(seed: random.next())
        store = MemoryStore(isDistant: random.oneIn(3))
        self.random = random
        self.settings = settings
        node = try Self.boot(settings, environment)
        try node.lead(with: store)
    }

    deinit {
        shutDown()
    }

    static func boot(_ settings: Settings, _ environment: VirtualEnvironment) throws -> Node {
        Node(registry: try Registry(Wiring(plugins: [Counter(), KV()])), settings: settings, environment: environment) {
        }
    }

    var isAtRest: Bool { node.canCommit && node.isSettled }

    /// Hands a request to the node. The reply is lost if the node crashes first.
    func submit(_ request: JSON, onReply: @escaping (JSON) -> Void) {
        node.wakeUp()
        node.receive(
            request.raw.text, from: DirectCaller { [weak self, life] in if life == self?.life { onReply(JSON($0)) } })
    }

    /// Takes one small step: a turn, or a move of the commit.
    func step(isStormy: Bool) throws {
        if random.oneIn(2) {
            node.wakeUp()
            node.turn()
            if underWay == nil { underWay = node.nextCommit().map { ($0, false) } }
        }
        guard let (commit, isApplied) = underWay, random.oneIn(isStormy ? 3 : 1) else { return }
        if isStormy, random.oneIn(40) {
            let kinds: [StoreError.Kind] = isApplied ? [.inDoubt] : [.full, .unavailable, .inDoubt]
            try finishCommit(StoreError(kinds[random.number(below: kinds.count)], "Injected."))
        } else if isApplied {
            try finishCommit(nil)
        } else {
            store.commit(commit)
            durableHead = commit.blocks.last?.seq ?? durableHead
            underWay = (commit, true)
            for block in commit.blocks {
                try Block(block).forEachRecord { _, record in
                    onRecord(record.detached())
                    return true
                }
            }
        }
    }

    private func finishCommit(_ failure: StoreError?) throws {
        underWay = nil
        do { try node.finishCommit(failure) } catch {
            guard error == failure else { throw error }
            try node.lead(with: store)
        }
    }

    /// With `backup`, the machine comes back with that store in place of its own.
    func crash(rebooting: Bool = false, restoring backup: (store: MemoryStore, head: Int64)? = nil) throws {
        var provenance = Provenance()
        provenance.mark = node.mark
        shutDown()
        guard isKnownUniquelyReferenced(&store) else { throw Violation("An engine that was dropped is not freed.") }
        if rebooting { environment.reboot() }
        if let backup { (store, durableHead) = (backup.store.copy(), backup.head) }
        node = try Self.boot(settings, environment)
        try node.lead(with: store, provenance: provenance)
    }

    /// Lets the node's suspended tasks end, unheard.
    func shutDown() {
        life += 1
        underWay = nil
        node.standBy(because: .init(.unavailable, "Crashed."))
        node.turn()
    }
}

/// Sends requests to a machine, each again and again until it has an answer that is not worth a retry.
final class Insister {
    private struct Call {
        let request: JSON
        let began: Int64
        let onAnswer: (JSON) -> Void
        var askedInLife: Int?
    }

    private let machine: Machine
    private var calls: [Int: Call] = [:]
    private var serial = 0

    init(_ machine: Machine) {
        self.machine = machine
    }

    var count: Int { calls.count }

    func send(_ request: JSON, onAnswer: @escaping (JSON) -> Void = { _ in }) {
        serial += 1
        calls[serial] = Call(request: request, began: machine.environment.uptime, onAnswer: onAnswer)
    }

    func step() {
        for (serial, call) in calls.sorted(by: { $0.key < $1.key }) where call.askedInLife != machine.life {
            var request = call.request
            if request["id"] != nil { request["age_ms"] = JSON((machine.environment.uptime - call.began) / 1000) }
            calls[serial]?.askedInLife = machine.life
            machine.submit(request) { [weak self] reply in
                self?.calls[serial]?.askedInLife = nil
                if reply["error"]?["retry"] != true { self?.calls.removeValue(forKey: serial)?.onAnswer(reply) }
            }
        }
    }
}

/// A run that has broken a guarantee.
struct Violation: Error, CustomStringConvertible {
    let description: String

    init(_ description: String) {
        self.description = description
    }
}
