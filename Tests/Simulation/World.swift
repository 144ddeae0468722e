import BusbarEngine
import BusbarKit
import BusbarSoak
import BusbarStore
import CounterPlugin
import KVPlugin

/// The real node on a virtual clock, with a store whose commits take their time and can fail in every way.
final class World {
    var random: SeededRandom
    var checker = Checker()
    let environment: VirtualEnvironment
    let store = MemoryStore()
    private(set) var node: Node
    /// Goes up at each crash, which ends all connections.
    private(set) var life = 0
    /// Whether faults are being injected.
    var isStormy = false
    /// The latest seq that the store has. Nothing above it may be shown.
    private(set) var durableHead: Int64 = 0
    /// Sums up all that the node has said, to show that a seed reproduces its run.
    private(set) var transcript = FeedDigest()
    var published: [Int64: Bytes] = [:]

    private let settings: Settings
    private var underWay: (commit: Commit, isApplied: Bool)?

    init(seed: UInt64) throws {
        var random = SeededRandom(seed: seed)
        var settings = Settings()
        var bank = Settings.Workers()
        (bank.lease, bank.timeout) = (.milliseconds(300), .seconds(1))
        settings.workers["bank"] = bank
        (settings.retry.first, settings.retry.attempts) = (.milliseconds(20), 3)
        settings.retention.age = .seconds(5)
        // So small that eviction, checkpoints and reads from the store happen all the time.
        settings.tuning.cacheBytes = 256 << random.number(below: 8)
        settings.tuning.tailBytes = 256...(512 << random.number(below: 6))
        settings.tuning.sweepBytes = 64 << random.number(below: 4)
        environment = VirtualEnvironment(seed: random.next())
        (self.random, self.settings) = (random, settings)
        node = try Self.boot(settings, environment)
        try node.lead(with: store)
        environment.onChange = { [unowned self] change in
            let seq = RawJSON(trusted: change)["seq"]?.integer ?? 0
            requireDurable(seq, in: change)
            if published.updateValue(change, forKey: seq) != nil {
                checker.note(.doubled, "seq \(seq) was published twice")
            }
        }
    }

    deinit {
        shutDown()
    }

    private static func boot(_ settings: Settings, _ environment: VirtualEnvironment) throws -> Node {
        Node(registry: try Registry(Wiring(plugins: [Counter(), KV()])), settings: settings, environment: environment) {
        }
    }

    /// Hands a request to the node. The reply is lost if the node crashes first.
    func submit(_ body: Bytes, onReply: @escaping (RawJSON) -> Void) {
        node.receive(
            body,
            from: DirectCaller { [weak self, life] reply in
                guard let self, life == self.life else { return }
                transcript.add(reply.text)
                for shown in [reply["seq"], reply["error"]?["version"], reply["result"]?["head"]] {
                    requireDurable(shown?.integer ?? 0, in: reply.text)
                }
                onReply(reply)
            })
    }

    func requireDurable(_ seq: Int64, in message: Bytes) {
        if seq > durableHead {
            checker.note(.lost, "the store has seq \(durableHead), and the node has shown \(message)")
        }
    }

    /// Takes one small step: a turn, or a move of the commit.
    func step() throws {
        if isStormy, random.oneIn(300) { return try crash() }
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
        }
    }

    private func finishCommit(_ failure: StoreError?) throws {
        underWay = nil
        do { try node.finishCommit(failure) } catch {
            guard error == failure else { throw error }
            try node.lead(with: store)
        }
    }

    private func crash() throws {
        shutDown()
        node = try Self.boot(settings, environment)
        try node.lead(with: store)
    }

    /// Lets the node's suspended tasks end, unheard.
    private func shutDown() {
        life += 1
        underWay = nil
        node.standBy(because: .init(.unavailable, "Crashed."))
        node.turn()
    }
}
