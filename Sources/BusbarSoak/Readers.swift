import BusbarJSON
import BusbarSystem
import BusbarZeroMQ

/// Reads the whole journal with `bus.changes`, and shows it to the checker.
final class Auditor: Peer {
    private let soak: SoakContext
    private let connection: Connection
    private var isWaiting = false
    /// After a new connection the last change is read again, in case the journal was rewound and has grown back.
    private var isRereading = false
    private var pause = Deadline(after: .zero)
    private(set) var daemonHead: Int64 = 0

    init(_ soak: SoakContext) {
        self.soak = soak
        connection = Connection(soak)
    }

    func step() throws -> Bool {
        if try connection.refresh(isWaiting: isWaiting) { (isWaiting, isRereading) = (false, soak.checker.head > 0) }
        if !isWaiting, pause.hasPassed {
            connection.send(
                bus: "changes",
                ["after": JSON(soak.checker.head - (isRereading ? 1 : 0)), "limit": 2000, "wait_ms": 200])
            isWaiting = true
        }
        guard let reply = connection.receive() else { return false }
        isWaiting = false
        pause = Deadline(after: .milliseconds(reply.isSuccess ? 5 : 50))
        guard let result = reply["result"] else {
            if !reply.isRetryable {
                soak.checker.note(.lost, "reading on from seq \(soak.checker.head) got \(reply.text)")
            }
            return false
        }
        var changes = (result["changes"]?.elements.map(\.self) ?? [])[...]
        if exchange(&isRereading, with: false) { soak.checker.reread(changes.popFirst()) }
        for change in changes { soak.checker.journaled(change) }
        daemonHead = result["head"]?.integer ?? 0
        return true
    }
}

/// Follows the `changes` socket as a subscriber should, repairing each gap with `bus.changes`.
final class Follower: Peer {
    private let soak: SoakContext
    private let connection: Connection
    private let isSlow: Bool
    private var subscription: Socket?
    private var isWaiting = false
    private var pause = Deadline(after: .zero)
    /// The highest seq that it knows to exist.
    private var known: Int64 = 0
    private(set) var digest = FeedDigest()

    init(_ soak: SoakContext, isSlow: Bool) {
        self.soak = soak
        self.isSlow = isSlow
        connection = Connection(soak)
    }

    func step() throws -> Bool {
        if try connection.refresh(isWaiting: isWaiting) {
            let socket = try Socket(.subscriber, in: soak.context)
            try socket.set(.subscribe, bytes: "")
            try socket.connect(soak.cluster.changesEndpoint)
            subscription = socket
            isWaiting = false
        }
        guard pause.hasPassed else { return false }
        let before = digest.count
        if let reply = connection.receive() {
            isWaiting = false
            reply["result"]?["changes"]?.elements.forEach(take)
            if !reply.isSuccess { pause = Deadline(after: .milliseconds(50)) }
        }
        for _ in 0..<2000 {
            guard let frames = subscription?.receive(), frames.count == 2 else { break }
            let message = RawJSON(trusted: frames[1])
            if frames[0] == "bus/" { known = max(known, message["head"]?.integer ?? 0) } else { take(message) }
        }
        if known > digest.count, !isWaiting {
            connection.send(bus: "changes", ["after": JSON(digest.count), "limit": 10_000])
            isWaiting = true
        } else if isSlow, !isWaiting, soak.allowance > 0, soak.random.oneIn(500) {
            pause = Deadline(after: .seconds(2))
        }
        return digest.count > before
    }

    private func take(_ change: RawJSON) {
        let seq = change["seq"]?.integer ?? 0
        known = max(known, seq)
        if seq == digest.count + 1 { digest.add(change.text) }
    }
}

/// Asks for `bus.stats` now and then, to learn when no follow-up or timer is left.
final class Observer: Peer {
    private let connection: Connection
    private var next = Deadline(after: .zero)
    /// `nil` until there is an answer.
    var stats: JSON?

    init(_ soak: SoakContext) {
        connection = Connection(soak)
    }

    func step() throws -> Bool {
        _ = try connection.refresh(isWaiting: false)
        while let reply = connection.receive() {
            stats = reply["result"].map(JSON.init).flatMap { $0["role"] == "leader" ? $0 : nil }
        }
        guard next.hasPassed else { return false }
        next = Deadline(after: .milliseconds(200))
        connection.send(bus: "stats", [:])
        return false
    }
}
