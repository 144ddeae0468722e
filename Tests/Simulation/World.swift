import BusbarEngine
import BusbarKit
import BusbarSoak
import BusbarStore

/// One machine with its clients' rights and its clock, and the checks on all that passes between it and them.
final class World {
    var random: SeededRandom
    var checker = Checker()
    private var replies = ReplyChecker(workerTimeout: workerTimeout)
    private var durations = DurationChecker()
    private(set) var rewind = RewindTrial()
    private let machine: Machine
    /// Whether the time of day is set forward and back in this run. Otherwise the machine reboots at some crashes.
    let hasClockSteps: Bool
    /// Whether faults are being injected.
    var isStormy = false
    var areWorkersAway = false
    /// Sums up all that the node has said, to show that a seed reproduces its run.
    private(set) var transcript = FeedDigest()
    var published: [Int64: Bytes] = [:]

    /// The client that has lost its right to send for the moment.
    private var bannedClient: String?

    static let clientNames = ["c0", "c1", "c2", pusherName, feedName]
    /// The client whose commands make way for newer ones, as those of a feed with `latest` do.
    private static let feedName = "feed"
    /// The client whose commands outwait workers, as all inputs without a reply do.
    private static let pusherName = "pusher"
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
        hasClockSteps = random.oneIn(2)
        machine = try Machine(settings, seed: random.next())
        self.random = random
        machine.onRecord = { [unowned self] record in
            guard record.kind == .success else { return }
            if record.plugin == "kv" { durations.stored(record) }
            replies.stored(id: record.id, byWorker: record.plugin == "bank")
        }
        environment.onChange = { [unowned self] change in
            let seq = RawJSON(trusted: change)["seq"]?.integer ?? 0
            requireDurable(seq, in: change)
            if RawJSON(trusted: change)["plugin"]?.string != "bank" { replies.began(RawJSON(trusted: change)) }
            if published.updateValue(change, forKey: seq) != nil {
                checker.note(.doubled, "seq \(seq) was published twice")
            }
        }
    }

    var environment: VirtualEnvironment { machine.environment }
    var node: Node { machine.node }
    var store: MemoryStore { machine.store }
    var settings: Settings { machine.settings }
    var life: Int { machine.life }
    var durableHead: Int64 { machine.durableHead }

    private static func access(banning banned: String?) -> Access {
        let clients = (clientNames + ["staff"]).map {
            Client(name: $0, send: $0 == banned ? [] : ["*"], read: [""], work: ["*"], repair: ["*"], isAdmin: true)
        }
        return Access(listing: clients.map { ($0, []) })
    }

    /// Hands a request to the node. The reply is lost if the node crashes first.
    func submit(_ body: Bytes, as client: String = "staff", onReply: @escaping (RawJSON) -> Void) {
        let keepsOnlyLatest = client == Self.feedName
        let isInput = keepsOnlyLatest || client == Self.pusherName
        let serial = replies.sent(body, at: environment.trueTime, isPatient: isInput)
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
        (caller.keepsOnlyLatest, caller.hearsReplies) = (keepsOnlyLatest, !isInput)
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
        try machine.step(isStormy: isStormy)
    }

    private func changeRights() {
        if let client = bannedClient.take() {
            replies.allowed(Bytes(client), at: environment.trueTime)
        } else if let client = Self.clientNames.randomElement(using: &random) {
            bannedClient = client
            replies.banned(Bytes(client), at: environment.trueTime)
        }
        machine.settings.access = Self.access(banning: bannedClient)
    }

    private func crash() throws {
        try machine.crash(rebooting: !hasClockSteps && random.oneIn(3))
        replies.requireAllAnswered()
    }
}
