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
    private var replies = ReplyChecker(workerTimeout: workerTimeout)
    private var durations = DurationChecker()
    private(set) var rewind = RewindTrial()
    let environment: VirtualEnvironment
    /// Whether the time of day is set forward and back in this run. Otherwise the machine reboots at some crashes.
    let hasClockSteps: Bool
    let store: MemoryStore
    private(set) var node: Node
    /// Goes up at each crash, which ends all connections.
    private(set) var life = 0
    /// Whether faults are being injected.
    var isStormy = false
    var areWorkersAway = false
    /// The latest seq that the store has. Nothing above it may be shown.
    private(set) var durableHead: Int64 = 0
    /// Sums up all that the node has said, to show that a seed reproduces its run.
    private(set) var transcript = FeedDigest()
    var published: [Int64: Bytes] = [:]

    private(set) var settings: Settings
    /// The client that has lost its right to send for the moment.
    private var bannedClient: String?
    private var underWay: (commit: Commit, isApplied: Bool)?

    static let clientNames = ["c0", "c1", "c2", feedName]
    /// The client whose commands make way for newer ones, as those of a feed with `latest` do.
    private static let feedName = "feed"
    private static let workerTimeout = Duration.seconds(1)

    init(seed: UInt64) throws {
        var random = SeededRandom(seed: seed)
        var settings = Settings()
        var bank = Settings.Workers()
        bank.lease = .milliseconds(300)
        bank.timeout = Self.workerTimeout
        settings.access = Self.access(banning: nil)
        settings.workers["bank"] = bank
        settings.retry.first = .milliseconds(20)
        settings.retry.attempts = 3
        settings.retention.age = .seconds(5)
        // So small that eviction, checkpoints and reads from the store happen all the time.
        settings.tuning.cacheBytes = 256 << random.number(below: 8)
        settings.tuning.tailBytes = 256...(512 << random.number(below: 6))
        settings.tuning.sweepBytes = 64 << random.number(below: 4)
        environment = VirtualEnvironment(seed: random.next())
        hasClockSteps = random.oneIn(2)
        store = MemoryStore(isDistant: random.oneIn(3))
        self.random = random
        self.settings = settings
        node = try Self.boot(settings, environment)
        try node.lead(with: store)
        environment.onChange = { [unowned self] change in
            let seq = RawJSON(trusted: change)["seq"]?.integer ?? 0
            requireDurable(seq, in: change)
            if RawJSON(trusted: change)["plugin"]?.string != "bank" { replies.began(RawJSON(trusted: change)) }
            if published.updateValue(change, forKey: seq) != nil {
                checker.note(.doubled, "seq \(seq) was published twice")
            }
        }
    }

    deinit {
        shutDown()
    }

    static func boot(_ settings: Settings, _ environment: VirtualEnvironment) throws -> Node {
        Node(registry: try Registry(Wiring(plugins: [Counter(), KV()])), settings: settings, environment: environment) {
        }
    }

    private static func access(banning banned: String?) -> Access {
        let clients = (clientNames + ["staff"]).map {
            Client(name: $0, send: $0 == banned ? [] : ["*"], read: [""], work: ["*"], repair: ["*"], isAdmin: true)
        }
        return Access(listing: clients.map { ($0, []) })
    }

    /// Hands a request to the node. The reply is lost if the node crashes first.
    func submit(_ body: Bytes, as client: String = "staff", onReply: @escaping (RawJSON) -> Void) {
        let keepsOnlyLatest = client == Self.feedName
        let serial = replies.sent(body, at: environment.trueTime, isPatient: keepsOnlyLatest)
        durations.sent(RawJSON(trusted: body))
        node.wakeUp()
        let caller = DirectCaller(as: .client(Bytes(client))) { [weak self, life, environment] reply in
            self?.replies.answered(serial, with: reply, at: environment.trueTime)
            guard let self, life == self.life else { return }
            transcript.add(reply.text)
            for shown in [reply["seq"], reply["error"]?["version"], reply["result"]?["head"]] {
                requireDurable(shown?.integer ?? 0, in: reply.text)
            }
            onReply(reply)
        }
        caller.keepsOnlyLatest = keepsOnlyLatest
        node.receive(body, from: caller)
    }

    /// Hears that a reader has been given this place to go on from.
    func notePlace(_ place: RewindTrial.Place) { rewind.note(place) }

    func requireDurable(_ seq: Int64, in message: Bytes) {
        if seq > durableHead {
            checker.note(.lost, "the store has seq \(durableHead), and the node has shown \(message)")
        }
    }

    /// Lets time pass with the whole machine frozen, which excuses any reply that is late for it.
    func pause(for duration: Duration) {
        environment.advance(by: duration)
        replies.excuseDelays(until: environment.trueTime)
    }

    /// Takes one small step: a turn, or a move of the commit.
    func step() throws {
        replies.checkDeadlines(at: environment.trueTime)
        if let problem = replies.problems.first ?? durations.problems.first { return checker.note(.conduct, problem) }
        if isStormy, random.oneIn(300) { return try crash() }
        if isStormy ? random.oneIn(40) : bannedClient != nil { changeRights() }
        if isStormy, hasClockSteps, random.oneIn(100) { environment.setClock(daysOff: random.number(below: 801) - 400) }
        if isStormy, random.oneIn(500) { rewind.copy(store, head: durableHead) }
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
            try noteOutcomes(in: commit)
            durableHead = commit.blocks.last?.seq ?? durableHead
            underWay = (commit, true)
        }
    }

    private func changeRights() {
        if let client = bannedClient.take() {
            replies.allowed(Bytes(client), at: environment.trueTime)
        } else if let client = Self.clientNames.randomElement(using: &random) {
            bannedClient = client
            replies.banned(Bytes(client), at: environment.trueTime)
        }
        settings.access = Self.access(banning: bannedClient)
        node.apply(settings)
    }

    private func noteOutcomes(in commit: Commit) throws {
        for block in commit.blocks {
            try Block(block).forEachRecord { _, record in
                if record.kind == .success, record.plugin == "kv" { durations.stored(record) }
                if record.kind == .success { replies.stored(id: record.id, byWorker: record.plugin == "bank") }
                return true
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

    private func crash() throws {
        var provenance = Provenance()
        provenance.mark = node.mark
        shutDown()
        if !hasClockSteps, random.oneIn(3) { environment.reboot() }
        node = try Self.boot(settings, environment)
        try node.lead(with: store, provenance: provenance)
    }

    /// Lets the node's suspended tasks end, unheard.
    private func shutDown() {
        life += 1
        underWay = nil
        node.standBy(because: .init(.unavailable, "Crashed."))
        node.turn()
        replies.requireAllAnswered()
    }
}
