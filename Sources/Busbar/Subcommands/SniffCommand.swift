import BusbarDaemon
import BusbarFeeds
import BusbarJSON
import BusbarProtocol
import BusbarSystem
import BusbarZeroMQ

extension Flag {
    fileprivate static let bind = Flag("--bind", help: "Wait for the publisher to connect.")
    fileprivate static let topic = Flag("--topic", "PREFIX", help: "Take only such topics.", isRepeatable: true)
    fileprivate static let socket = Flag(
        "--socket", "KIND", help: "sub, or pull to read a PUSH socket, whose messages this takes away. Default: sub.")
    fileprivate static let messages = Flag("--count", "COUNT", help: "How many messages to look at. Default: 5.")
    fileprivate static let patience = Flag("--timeout", "DURATION", help: "How long to wait for them. Default: 10s.")
}

extension Subcommand {
    static let sniff = Subcommand(
        "sniff", "ENDPOINT", summary: "Listens to a publisher, and prints a [[subscribe]] table that reads it.",
        flags: [.bind, .topic, .socket, .messages, .patience],
        action: .blocking { input in
            let listener = try FeedListener(input)
            let messages = try listener.listen()
            let guess = FeedGuess(messages: messages)
            Output(input).line(
                (guess.description + ["[[subscribe]]"] + listener.settings + guess.settings).map(\.printable).joined(
                    separator: "\n"))
        })
}

/// Takes a few messages from a publisher.
private struct FeedListener {
    private let endpoint: Endpoint
    private let binds: Bool
    private let kind: Subscription.Kind
    private let topics: [String]
    private let count: Int
    private let timeout: Duration

    /// It stops early once it has this much.
    private static let byteLimit = 32 << 20

    init(_ input: Input) throws(Exit) {
        binds = input.has(.bind)
        guard let endpoint = Endpoint(input.operands[0], toBind: binds) else {
            throw input.misuse("ENDPOINT must be \(Endpoint.expectation).")
        }
        self.endpoint = endpoint
        kind = try input.value(.socket, "sub or pull", read: Subscription.Kind.init) ?? .sub
        topics = input.all(.topic)
        count = try input.number(.messages, in: 1...1000) ?? 5
        timeout = try input.duration(.patience) ?? .seconds(10)
        guard kind == .sub || topics.isEmpty else { throw input.misuse("--topic cannot be given with --socket pull.") }
        guard topics.allSatisfy({ $0.utf8.count <= Subscription.topicBytes }) else {
            throw input.misuse("--topic must have at most \(Subscription.topicBytes) bytes.")
        }
    }

    /// The lines of the table that say where the messages come from.
    var settings: [String] {
        let exposure =
            binds && !endpoint.isLocal
            ? ["# To bind beyond this machine, the daemon needs security.secret_key_file or security.insecure."] : []
        return exposure + ["\(binds ? "bind" : "connect") = \(JSON.string(endpoint.text))"]
            + (kind == .pull ? [#"socket = "pull""#] : [])
            + (topics.isEmpty ? [] : ["topics = \(JSON.array(topics.map(JSON.string)))"])
    }

    /// Returns at least one message.
    func listen() throws -> [[Bytes]] {
        let socket = try Socket(kind == .pull ? .pull : .subscriber, in: Context())
        let monitor = try Monitor(watching: socket, for: [.connected, .accepted, .handshakeSucceeded])
        try socket.set(.maxMessageSize, Limit.frameBytes)
        // At a high-water mark, a publisher with heartbeats that leaves would abort the process.
        try socket.set(.receiveHighWaterMark, 0)
        for topic in kind == .pull ? [] : topics.isEmpty ? [""] : topics {
            try socket.set(.subscribe, bytes: Bytes(topic))
        }
        let lock = binds ? try endpoint.claim() : nil
        if binds { try socket.bind(endpoint.text) } else { try socket.connect(endpoint.text) }
        var poller = Poller()
        poller.add(socket)
        let limit = Deadline(after: timeout)
        var messages: [[Bytes]] = []
        var bytes = 0
        while messages.count < count, bytes < Self.byteLimit, !limit.hasPassed {
            guard let frames = socket.receive() else {
                poller.wait(limit.remaining)
                continue
            }
            messages.append(frames)
            bytes += frames.reduce(0) { $0 + $1.count }
        }
        withExtendedLifetime(lock) {}
        guard messages.isEmpty else { return messages }
        throw Exit(
            .noDaemon,
            "Nothing came from \(endpoint.text) in \(Quantity.text(timeout)). \(cause(Set(AnyIterator(monitor.next))))")
    }

    private func cause(_ events: Set<Monitor.Event>) -> String {
        if events.contains(.handshakeSucceeded) {
            return
                "The publisher is there, and is quiet\(topics.isEmpty ? "" : " on these topics"). Try a longer --timeout."
        }
        guard events.isEmpty else {
            return
                "Something is there, but is no \(kind == .pull ? "PUSH" : "PUB") socket, or needs CURVE. Try --socket \(kind == .pull ? "sub" : "pull")."
        }
        return binds ? "Nobody has connected." : "Nothing listens there. If the publisher connects, try --bind."
    }
}
