import BusbarJSON
import BusbarZeroMQ

/// The `changes` socket.
final class Publisher {
    let socket: Socket
    /// The prefixes that someone has subscribed to.
    private var prefixes: Set<Bytes> = []
    private let largeChanges = Meter()

    /// How many changes a subscriber may fall behind before it misses some.
    private static let backlog = 8192
    /// That bounds the memory of small changes. Those past this size count toward a limit in bytes.
    private static let largeChangeBytes = 4 << 10
    private static let largeChangesLimit = 96 << 20

    init(_ socket: Socket) throws(ZeroMQError) {
        try socket.set(.sendHighWaterMark, Self.backlog)
        // Otherwise only the first subscription to a prefix would be seen, and only that one greeted.
        try socket.set(.xpubVerbose, 1)
        try socket.set(.maxMessageSize, 4096)
        try socket.set(.linger, 200)
        self.socket = socket
    }

    var hasSubscribers: Bool { !prefixes.isEmpty }

    /// Returns whether someone has just subscribed to heartbeats. It must be called: the inbound queue has no limit.
    func readSubscriptions() -> Bool {
        var wantsHeartbeat = false
        while socket.receiveFrame() {
            guard case let message = socket.frame, let verb = message.first, verb <= 1 else { continue }
            let prefix = message.slice(from: 1)
            if verb == 1 { prefixes.insert(prefix) } else { prefixes.remove(prefix) }
            if verb == 1, Bytes(literal: "bus/").hasPrefix(prefix) { wantsHeartbeat = true }
        }
        return wantsHeartbeat
    }

    /// A change that is left out shows as a gap, which subscribers repair like any other.
    func publish(topic: Bytes, change: Bytes) {
        let isLarge = change.count > Self.largeChangeBytes
        guard !isLarge || largeChanges.bytes < Self.largeChangesLimit else { return }
        socket.send(topic, more: true)
        if isLarge { socket.send(change, on: largeChanges) } else { socket.send(change) }
    }

    func beat(store: Bytes, head: Int64) {
        guard hasSubscribers else { return }
        socket.send(frames: ["bus/", (["store": .string(store.string), "head": JSON(head)] as JSON).raw.text])
    }
}
