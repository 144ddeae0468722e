import BusbarJSON
import BusbarSystem
import BusbarZeroMQ

/// Sends requests that are malformed, and keeps a connection on which it asks for much and reads nothing.
final class MisbehavingClient: Peer {
    private let soak: SoakContext
    private let connection: Connection
    private let unread: Connection
    private var next = Deadline(after: .zero)

    private static let malformed: [Bytes] = [
        "", "{", "[]", #"{"command":"counter.add","key":"k","data":{"amount":1.5}}"#,
        #"{"command":"no.such","key":"k"}"#,
        #"{"command":"kv.set","key":"\ud800"}"#, #"{"command":"counter.add","key":"k","data":{"amount":1e999}}"#,
        Bytes(String(repeating: "[", count: 1000)), Bytes([0xFF, 0xFE, 0]), #"{"command":"bank.credit","key":"k"}"#,
    ]

    init(_ soak: SoakContext) {
        self.soak = soak
        connection = Connection(soak)
        unread = Connection(soak)
    }

    func step() throws -> Bool {
        guard next.hasPassed else { return false }
        next = Deadline(after: .milliseconds(20))
        _ = try connection.refresh(isWaiting: false, force: soak.random.oneIn(10))
        while let reply = connection.receive() {
            if reply.isSuccess { soak.checker.note(.conduct, "a malformed request got \(reply.text)") }
        }
        connection.send(Self.malformed[soak.random.number(below: Self.malformed.count)])
        _ = try unread.refresh(isWaiting: false, force: soak.random.oneIn(3000))
        unread.send(bus: "list", ["plugin": "kv", "limit": 20])
        return false
    }
}

/// Does to the daemon's sockets what libzmq by itself cannot bear. Each visit lasts until the next.
final class MisbehavingPeers {
    private let soak: SoakContext
    private var sockets: [Socket] = []

    init(_ soak: SoakContext) {
        self.soak = soak
    }

    func visit() throws {
        sockets = []
        let cluster = soak.cluster
        // A burst with ZeroMQ's heartbeats on, from a peer that leaves at once.
        let hasty = try Socket(.dealer, in: soak.context)
        try hasty.set(.heartbeatInterval, 1)
        try hasty.set(.sendHighWaterMark, 0)
        try hasty.set(.linger, 50)
        try hasty.connect(cluster.commandsEndpoint)
        for _ in 0..<5000 { hasty.send(#"{"command":"bus.ping"}"#) }

        // One message that is past the limit, in frames that are not.
        let greedy = try Socket(.dealer, in: soak.context)
        try greedy.connect(cluster.commandsEndpoint)
        greedy.send(frames: Array(repeating: Bytes([UInt8](repeating: 0, count: 1 << 20)), count: 40))

        let stuck = try Socket(.subscriber, in: soak.context)
        try stuck.set(.receiveHighWaterMark, 1)
        try stuck.set(.subscribe, bytes: "")
        try stuck.connect(cluster.changesEndpoint)
        sockets = [greedy, stuck]

        // Two peers under one routing id, each of which takes it from the other.
        for _ in 0..<2 {
            let twin = try Socket(.dealer, in: soak.context)
            try twin.set(.routingID, bytes: "twin")
            try twin.connect(cluster.commandsEndpoint)
            twin.send(#"{"command":"bus.changes","data":{"topic":"none/","wait_ms":1000}}"#)
            sockets.append(twin)
        }
    }
}
