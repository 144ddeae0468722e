import BusbarJSON
import BusbarSystem
import BusbarZeroMQ

/// What all the peers of a soak share. They take turns on one thread.
final class SoakContext {
    let cluster: Cluster
    let context: Context
    var random: SeededRandom
    var checker = Checker()
    var latencies = Latencies()
    /// How many new commands may be sent now.
    var allowance = 0
    /// Whether the load is still on.
    var isLoading = true

    init(cluster: Cluster, seed: UInt64) throws {
        self.cluster = cluster
        context = try Context()
        random = SeededRandom(seed: seed)
    }
}

/// One kind of client in a soak.
protocol Peer: AnyObject {
    /// Does what it can without waiting, and returns whether that was anything.
    func step() throws -> Bool
}

/// A connection to whichever daemon is current, unless it is given another.
final class Connection {
    private let soak: SoakContext
    private let destination: () -> (endpoint: String, generation: Int)
    private var socket: Socket?
    private var generation = -1
    private var replyDeadline = Deadline(after: .zero)

    /// Longer than any freeze or long poll in a soak.
    private static let silenceLimit = Duration.seconds(20)

    /// `destination` gives the endpoint, and a number that goes up whenever a new connection is due.
    init(_ soak: SoakContext, to destination: (() -> (endpoint: String, generation: Int))? = nil) {
        self.soak = soak
        self.destination = destination ?? { (soak.cluster.commandsEndpoint, soak.cluster.generation) }
    }

    /// Connects anew if there is cause, and returns whether it did. What was unanswered must then be sent again.
    func refresh(isWaiting: Bool, force: Bool = false) throws -> Bool {
        if !isWaiting { replyDeadline = Deadline(after: Self.silenceLimit) }
        let (endpoint, latest) = destination()
        let isOutdated = force || generation != latest
        guard isOutdated || replyDeadline.hasPassed else { return false }
        if !isOutdated { soak.checker.note(.conduct, "a connection got no reply for \(Self.silenceLimit)") }
        let fresh = try Socket(.dealer, in: soak.context)
        // Its receiving end keeps libzmq's limit, so that a peer which never reads holds the daemon's replies up.
        try fresh.set(.sendHighWaterMark, 0)
        try fresh.connect(endpoint)
        socket = fresh
        generation = latest
        replyDeadline = Deadline(after: Self.silenceLimit)
        return true
    }

    func send(_ body: Bytes) {
        socket?.send(body)
    }

    func send(bus verb: String, _ data: JSON) {
        send((["command": "bus.\(verb)", "data": data] as JSON).raw.text)
    }

    func receive() -> RawJSON? {
        guard let body = socket?.receive()?.last else { return nil }
        replyDeadline = Deadline(after: Self.silenceLimit)
        guard let reply = try? RawJSON(validating: body) else {
            soak.checker.note(.conduct, "a reply is not JSON: \(body.string.quoted)")
            return nil
        }
        if !reply.isSuccess, reply["error"]?["code"]?.string == "not_leader" { soak.cluster.tryAnother() }
        return reply
    }
}

extension RawJSON {
    var isSuccess: Bool { self["ok"]?.bool == true }
    var isRetryable: Bool { self["error"]?["retry"]?.bool == true }
}
