import BusbarJSON
import BusbarSystem
import BusbarZeroMQ

/// A publisher that knows nothing of Busbar. It repeats each gauge's reading until that is in the journal, among
/// messages and elements that cannot be read.
final class ForeignPublisher: Peer {
    private let soak: SoakContext
    private let socket: Socket
    /// The id of each gauge's reading that is not yet in the journal.
    private var readings = [Bytes?](repeating: nil, count: 10)
    private var serial = 0
    private var next = Deadline(after: .zero)

    init(_ soak: SoakContext) throws {
        self.soak = soak
        socket = try Socket(.publisher, in: soak.context)
        try socket.bind("ipc://\(soak.cluster.folder)/feed")
    }

    var isIdle: Bool { readings.allSatisfy { $0 == nil } }

    func step() -> Bool {
        guard next.hasPassed else { return false }
        next = Deadline(after: .milliseconds(20))
        serial += 1
        // It has to be read, or subscriptions would gather in it.
        while socket.receive() != nil {}
        var elements: [JSON] = soak.random.oneIn(10) ? [["gauge": .null]] : []
        for gauge in readings.indices {
            if let id = readings[gauge], soak.checker.acknowledgeIfJournaled(id) { readings[gauge] = nil }
            if readings[gauge] == nil, soak.isLoading { readings[gauge] = Bytes("feed-\(gauge)-\(serial)") }
            guard let id = readings[gauge] else { continue }
            soak.checker.sent(id)
            elements.append(["gauge": JSON(gauge), "id": .string(id.string), "amount": 1, "battery": 97])
        }
        let body = (["readings": .array(elements.shuffled(using: &soak.random))] as JSON).raw.text
        socket.send(frames: ["feed", soak.random.oneIn(10) ? body.slice(from: 1) : body, Bytes("\(serial)")])
        return false
    }
}
