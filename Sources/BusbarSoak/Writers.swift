import BusbarJSON
import BusbarSystem
import BusbarZeroMQ

/// A client that sends a mix of commands to entities of its own, until each has an outcome.
final class Writer: Peer {
    private struct Outstanding {
        let number: Int
        let body: Bytes
        let began: Int64
        /// Set if this is a repeat of a command that was acknowledged.
        var firstSeq: Int64?
    }

    private let soak: SoakContext
    private let connection: Connection
    private let name: String
    private var outstanding: [Bytes: Outstanding] = [:]
    private var refused: [Bytes] = []
    private var nextRetry = Deadline(after: .zero)
    private var count = 0

    private static let window = 64

    init(_ soak: SoakContext, name: String) {
        self.soak = soak
        self.name = name
        connection = Connection(soak)
    }

    var isIdle: Bool { outstanding.isEmpty }

    func step() throws -> Bool {
        var didWork = false
        if try connection.refresh(
            isWaiting: outstanding.count > refused.count, force: soak.allowance > 0 && soak.random.oneIn(3000))
        {
            refused = []
            for (id, _) in outstanding.sorted(by: { $0.value.number < $1.value.number }) { transmit(id) }
        }
        while let reply = connection.receive() {
            didWork = true
            hear(reply)
        }
        if !refused.isEmpty, nextRetry.hasPassed {
            nextRetry = Deadline(after: .milliseconds(50))
            exchange(&refused, with: []).forEach(transmit)
        }
        for _ in 0..<max(min(Self.window - outstanding.count, soak.allowance), 0) {
            count = count + 1
            didWork = true
            soak.allowance -= 1
            let id = Bytes("\(name)-\(count)")
            outstanding[id] = Outstanding(
                number: count, body: Bytes(#"{"id":"\#(id)",\#(newCommand())}"#), began: SystemClock.uptime)
            transmit(id)
        }
        return didWork
    }

    private func newCommand() -> String {
        func key(among count: Int) -> String { #""key":"\#(name)-\#(soak.random.number(below: count))""# }
        switch soak.random.number(below: 100) {
        case 0..<40: return #""command":"counter.add",\#(key(among: 2)),"data":{"amount":1}"#
        case 40..<90: return #""command":"counter.add",\#(key(among: 10_000)),"data":{"amount":1}"#
        case 90..<96:
            let padding = String(
                repeating: "x", count: soak.random.oneIn(200) ? 100_000 : soak.random.number(below: 1000))
            let ttl = soak.random.oneIn(2) ? #","ttl_ms":\#(1 + soak.random.number(below: 3000))"# : ""
            return #""command":"kv.set",\#(key(among: 200)),"data":{"value":"\#(count)\#(padding)"\#(ttl)}"#
        default:
            let (amount, delay) = (
                1 + soak.random.number(below: 100), soak.random.oneIn(4) ? 1 + soak.random.number(below: 2000) : 0
            )
            let data = #"{"to":"shared-\#(soak.random.number(below: 500))","amount":\#(amount),"after_ms":\#(delay)}"#
            return #""command":"bank.transfer",\#(key(among: 100)),"data":\#(data)"#
        }
    }

    private func transmit(_ id: Bytes) {
        guard let command = outstanding[id] else { return }
        if command.firstSeq == nil { soak.checker.sent(id) }
        connection.send(command.body)
    }

    private func hear(_ reply: RawJSON) {
        guard let id = reply["id"]?.string?.detached(), var command = outstanding[id] else {
            return soak.checker.note(.conduct, "nobody asked for \(reply.text)")
        }
        if !reply.isSuccess, reply.isRetryable { return refused.append(id) }
        outstanding[id] = nil
        if let firstSeq = command.firstSeq { return soak.checker.repeated(id, firstSeq: firstSeq, reply: reply) }
        guard let seq = reply["seq"]?.integer else { return soak.checker.note(.conduct, "\(id) got \(reply.text)") }
        soak.checker.acknowledged(id, seq: seq)
        soak.latencies.add(microseconds: SystemClock.uptime - command.began)
        guard soak.random.oneIn(50) else { return }
        command.firstSeq = seq
        outstanding[id] = command
        transmit(id)
    }
}
