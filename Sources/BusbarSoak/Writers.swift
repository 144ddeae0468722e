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

    private let rig: Rig
    private let wire: Wire
    private let name: String
    private var outstanding: [Bytes: Outstanding] = [:]
    private var refused: [Bytes] = []
    private var nextRetry = Deadline(after: .zero)
    private var count = 0

    private static let window = 64

    init(_ rig: Rig, name: String) {
        (self.rig, self.name, wire) = (rig, name, Wire(rig))
    }

    var isIdle: Bool { outstanding.isEmpty }

    func step() throws -> Bool {
        var didWork = false
        if try wire.refresh(
            isWaiting: outstanding.count > refused.count, force: rig.allowance > 0 && rig.random.oneIn(3000))
        {
            refused = []
            for (id, _) in outstanding.sorted(by: { $0.value.number < $1.value.number }) { transmit(id) }
        }
        while let reply = wire.receive() {
            didWork = true
            hear(reply)
        }
        if !refused.isEmpty, nextRetry.hasPassed {
            nextRetry = Deadline(after: .milliseconds(50))
            exchange(&refused, with: []).forEach(transmit)
        }
        for _ in 0..<max(min(Self.window - outstanding.count, rig.allowance), 0) {
            (count, didWork) = (count + 1, true)
            rig.allowance -= 1
            let id = Bytes("\(name)-\(count)")
            outstanding[id] = Outstanding(
                number: count, body: Bytes(#"{"id":"\#(id)",\#(newCommand())}"#), began: SystemClock.uptime)
            transmit(id)
        }
        return didWork
    }

    private func newCommand() -> String {
        func key(among count: Int) -> String { #""key":"\#(name)-\#(rig.random.number(below: count))""# }
        switch rig.random.number(below: 100) {
        case 0..<40: return #""command":"counter.add",\#(key(among: 2)),"data":{"amount":1}"#
        case 40..<90: return #""command":"counter.add",\#(key(among: 10_000)),"data":{"amount":1}"#
        case 90..<96:
            let padding = String(
                repeating: "x", count: rig.random.oneIn(200) ? 100_000 : rig.random.number(below: 1000))
            let ttl = rig.random.oneIn(2) ? #","ttl_ms":\#(1 + rig.random.number(below: 3000))"# : ""
            return #""command":"kv.set",\#(key(among: 200)),"data":{"value":"\#(count)\#(padding)"\#(ttl)}"#
        default:
            let (amount, delay) = (
                1 + rig.random.number(below: 100), rig.random.oneIn(4) ? 1 + rig.random.number(below: 2000) : 0
            )
            let data = #"{"to":"shared-\#(rig.random.number(below: 500))","amount":\#(amount),"after_ms":\#(delay)}"#
            return #""command":"bank.transfer",\#(key(among: 100)),"data":\#(data)"#
        }
    }

    private func transmit(_ id: Bytes) {
        guard let command = outstanding[id] else { return }
        if command.firstSeq == nil { rig.checker.sent(id) }
        wire.send(command.body)
    }

    private func hear(_ reply: RawJSON) {
        guard let id = reply["id"]?.string?.detached(), var command = outstanding[id] else {
            return rig.checker.note(.conduct, "nobody asked for \(reply.text)")
        }
        if !reply.isSuccess, reply.isRetryable { return refused.append(id) }
        outstanding[id] = nil
        if let firstSeq = command.firstSeq { return rig.checker.repeated(id, firstSeq: firstSeq, reply: reply) }
        guard let seq = reply["seq"]?.integer else { return rig.checker.note(.conduct, "\(id) got \(reply.text)") }
        rig.checker.acknowledged(id, seq: seq)
        rig.latencies.add(microseconds: SystemClock.uptime - command.began)
        guard rig.random.oneIn(50) else { return }
        command.firstSeq = seq
        outstanding[id] = command
        transmit(id)
    }
}

/// A worker for the plugin `bank`.
final class Banker: Peer {
    private let rig: Rig
    private let wire: Wire
    private var isWaiting = false
    private var pause = Deadline(after: .zero)
    /// Makes it vanish with the next tasks that it gets.
    var isDoomed = false

    init(_ rig: Rig) {
        (self.rig, wire) = (rig, Wire(rig))
    }

    func step() throws -> Bool {
        if try wire.refresh(isWaiting: isWaiting) { isWaiting = false }
        var done: [JSON] = []
        if isWaiting {
            guard let reply = wire.receive() else { return false }
            isWaiting = false
            if !reply.isSuccess { pause = Deadline(after: .milliseconds(50)) }
            done = (reply["result"].map(JSON.init)?["tasks"]?.array ?? []).map(Bank.report)
            if !done.isEmpty, exchange(&isDoomed, with: false) {
                return try wire.refresh(isWaiting: false, force: true)
            }
        }
        guard pause.hasPassed else { return false }
        wire.send(bus: "work", ["plugin": "bank", "limit": 200, "wait_ms": 1000, "done": .array(done)])
        isWaiting = true
        return true
    }
}

/// Sends requests that are malformed, and keeps a connection on which it asks for much and reads nothing.
final class Nuisance: Peer {
    private let rig: Rig
    private let wire: Wire
    private let deaf: Wire
    private var next = Deadline(after: .zero)

    private static let malformed: [Bytes] = [
        "", "{", "[]", #"{"command":"counter.add","key":"k","data":{"amount":1.5}}"#,
        #"{"command":"no.such","key":"k"}"#,
        #"{"command":"kv.set","key":"\ud800"}"#, #"{"command":"counter.add","key":"k","data":{"amount":1e999}}"#,
        Bytes(String(repeating: "[", count: 1000)), Bytes([0xFF, 0xFE, 0]), #"{"command":"bank.credit","key":"k"}"#,
    ]

    init(_ rig: Rig) {
        (self.rig, wire, deaf) = (rig, Wire(rig), Wire(rig))
    }

    func step() throws -> Bool {
        guard next.hasPassed else { return false }
        next = Deadline(after: .milliseconds(20))
        _ = try wire.refresh(isWaiting: false, force: rig.random.oneIn(10))
        while let reply = wire.receive() {
            if reply.isSuccess { rig.checker.note(.conduct, "a malformed request got \(reply.text)") }
        }
        wire.send(Self.malformed[rig.random.number(below: Self.malformed.count)])
        _ = try deaf.refresh(isWaiting: false, force: rig.random.oneIn(3000))
        deaf.send(bus: "list", ["plugin": "kv", "limit": 20])
        return false
    }
}
