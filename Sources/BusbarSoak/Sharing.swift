import BusbarJSON
import BusbarSystem

/// Keeps a few requests with ids under way, and sends each again until it has an outcome.
final class Insister {
    private let soak: SoakContext
    private let connection: Connection
    private var outstanding: [Bytes: (body: Bytes, isSent: Bool)] = [:]
    private var nextRetry = Deadline(after: .zero)
    private var nextRequest = Deadline(after: .zero)
    private var count = 0

    init(_ soak: SoakContext, connection: Connection) {
        self.soak = soak
        self.connection = connection
    }

    var isIdle: Bool { outstanding.isEmpty }

    /// `make` is given the id of a new request, which begins with `name`.
    func step(name: String, make: (Bytes) -> JSON, onSuccess: (Bytes, RawJSON) -> Void) throws -> Bool {
        if try connection.refresh(isWaiting: outstanding.values.contains(where: \.isSent)) {
            outstanding = outstanding.mapValues { ($0.body, false) }
        }
        var didWork = false
        while let reply = connection.receive() {
            didWork = true
            guard let id = reply["id"]?.string?.detached(), outstanding[id] != nil else { continue }
            outstanding[id]?.isSent = false
            guard !reply.isRetryable else { continue }
            outstanding[id] = nil
            if reply.isSuccess { onSuccess(id, reply) } else { soak.checker.note(.conduct, "\(id) got \(reply.text)") }
        }
        if nextRetry.hasPassed {
            nextRetry = Deadline(after: .milliseconds(50))
            for (id, request) in outstanding where !request.isSent { send(request.body, id: id) }
        }
        guard soak.isLoading, outstanding.count < 16, nextRequest.hasPassed else { return didWork }
        (count, nextRequest) = (count + 1, Deadline(after: .milliseconds(4)))
        var request = make(Bytes("\(name)-\(count)"))
        request["id"] = "\(name)-\(count)"
        send(request.raw.text, id: Bytes("\(name)-\(count)"))
        return true
    }

    private func send(_ body: Bytes, id: Bytes) {
        outstanding[id] = (body, true)
        connection.send(body)
    }
}

/// Moves amounts between accounts, each in one batch.
final class Transferrer: Peer {
    private let soak: SoakContext
    let requests: Insister

    init(_ soak: SoakContext) {
        self.soak = soak
        requests = Insister(soak, connection: Connection(soak))
    }

    func step() throws -> Bool {
        try requests.step(name: "batch") { id in
            soak.checker.sent(id)
            let amount = 1 + soak.random.number(below: 100)
            let commands = [-amount, amount].map { amount -> JSON in
                [
                    "command": "counter.add", "key": "account-\(soak.random.number(below: 20))",
                    "data": ["amount": JSON(amount)],
                ]
            }
            return ["command": "bus.batch", "data": ["commands": .array(commands)]]
        } onSuccess: { id, reply in
            let first = reply["result"]?["replies"]?.elements.first { _ in true }
            soak.checker.acknowledged(id, seq: first?["seq"]?.integer ?? 0)
        }
    }
}

/// A member of the group that handles the accounts' changes. Now and then it fails one.
final class GroupMember: Peer {
    /// Makes it die with the next deliveries that it gets. Another takes its place.
    var vanishes = false
    private let soak: SoakContext
    private let connection: Connection
    private var isWaiting = false
    private var pause = Deadline(after: .zero)

    init(_ soak: SoakContext) {
        self.soak = soak
        connection = Connection(soak)
    }

    func step() throws -> Bool {
        if try connection.refresh(isWaiting: isWaiting) { isWaiting = false }
        var deliveries: [JSON] = []
        if isWaiting {
            guard let reply = connection.receive() else { return false }
            isWaiting = false
            if !reply.isSuccess { pause = Deadline(after: .milliseconds(50)) }
            if !reply.isSuccess, !reply.isRetryable { soak.checker.note(.conduct, "a member got \(reply.text)") }
            deliveries = reply["result"]?["deliveries"].map(JSON.init)?.array ?? []
            for delivery in deliveries { soak.checker.delivered(delivery) }
            if !deliveries.isEmpty, exchange(&vanishes, with: false) {
                return try connection.refresh(isWaiting: false, force: true)
            }
        }
        guard pause.hasPassed else { return false }
        connection.send(
            bus: "consume",
            [
                "group": "books", "topic": "counter/account-", "wait_ms": 1000, "lease_ms": 500,
                "done": .array(deliveries.map(report)),
            ])
        isWaiting = true
        return true
    }

    private func report(on delivery: JSON) -> JSON {
        var report: JSON = ["delivery": delivery["delivery"] ?? .null]
        if soak.random.oneIn(200) {
            report["fail"] = "Injected."
        } else {
            soak.checker.group.handled(.max, of: delivery)
        }
        return report
    }
}
