import BusbarKit
import BusbarSoak
import BusbarStore

/// Sends commands over a network that keeps their order, but delays, loses and duplicates them and their replies.
final class SimulatedClient {
    private let world: World
    private let name: String
    private var count = 0
    private var outstanding: [(id: Bytes, body: Bytes, sentAt: Int64)] = []
    private var acknowledged: [Bytes: Int64] = [:]
    private var answeredAsFirst: Set<Bytes> = []
    private var inTransit = Queue<Bytes>()

    init(_ world: World, name: String) {
        self.world = world
        self.name = name
    }

    var isIdle: Bool { outstanding.isEmpty && inTransit.isEmpty }

    func step() {
        let now = world.environment.uptime
        if world.isStormy, outstanding.count < 8, world.random.oneIn(4) {
            count += 1
            let id = Bytes("\(name)-\(count)")
            outstanding.append((id, Bytes(#"{"id":"\#(id)",\#(newCommand())}"#), now))
            transmit(outstanding.count - 1)
        }
        if !outstanding.isEmpty, case let index = world.random.number(below: outstanding.count),
            now - outstanding[index].sentAt > 400_000 || world.isStormy && world.random.oneIn(30)
        {
            transmit(index)
        }
        while world.random.oneIn(2), let body = inTransit.popFirst() {
            guard !isLost() else { continue }
            world.submit(withOptions(body), as: name) { [unowned self] in if !isLost() { hear($0) } }
        }
    }

    /// Each sending has an expiry of its own, and may wait for its flow.
    private func withOptions(_ body: Bytes) -> Bytes {
        let patience = 1 + world.random.number(below: 600)
        let options = [
            #","wait":"flow""#, #","expires_ms":\#(patience)"#,
            world.hasClockSteps ? "" : #","expires":"\#(world.environment.time + .milliseconds(patience))""#, "", "",
        ]
        return body.slice(0..<body.count - 1) + Bytes(options[world.random.number(below: options.count)] + "}")
    }

    private func isLost() -> Bool { world.isStormy && world.random.oneIn(20) }

    private func newCommand() -> String {
        let key = #""key":"\#(name)-\#(world.random.number(below: world.random.oneIn(2) ? 2 : 20))""#
        let delay = world.random.oneIn(2) ? 0 : 1 + world.random.number(below: 1000)
        switch world.random.number(below: 3) {
        case 0: return #""command":"counter.add",\#(key),"data":{"amount":1}"#
        case 1:
            return
                #""command":"kv.set",\#(key),"data":{"value":\#(count),"ttl_ms":\#(delay == 0 ? "null" : String(delay))}"#
        default:
            return
                #""command":"bank.transfer",\#(key),"data":{"to":"shared-\#(world.random.number(below: 3))","amount":\#(count),"after_ms":\#(delay)}"#
        }
    }

    private func transmit(_ index: Int) {
        outstanding[index].sentAt = world.environment.uptime
        world.checker.sent(outstanding[index].id)
        inTransit.append(outstanding[index].body)
    }

    private func hear(_ reply: RawJSON) {
        let code = reply["error"]?["code"]?.string
        guard reply["error"]?["retry"]?.bool != true, code != "expired", code != "forbidden" else { return }
        guard let id = reply["id"]?.string, let seq = reply["seq"]?.integer else {
            return world.checker.note(.conduct, "\(name) got \(reply.text)")
        }
        // A repeat is answered before the first sending if that waits for its flow.
        let isFirstSendings = reply["duplicate"] == nil && answeredAsFirst.insert(id).inserted
        if let first = acknowledged[id] {
            if !isFirstSendings || first != seq { world.checker.repeated(id, firstSeq: first, reply: reply) }
            return
        }
        acknowledged[id] = seq
        outstanding.removeAll { $0.id == id }
        world.checker.acknowledged(id, seq: seq)
    }
}

/// Makes one request at a time, and another if a crash has swallowed it.
final class Asker {
    private let world: World
    private let expectedErrors: [Bytes]
    private var askedInLife: Int?

    init(_ world: World, expecting errors: [Bytes] = ["not_found"]) {
        self.world = world
        expectedErrors = errors
    }

    func ask(_ verb: String, _ data: @autoclosure () -> JSON = [:], onResult: @escaping (RawJSON) -> Void = { _ in }) {
        guard askedInLife != world.life else { return }
        askedInLife = world.life
        world.submit((["command": "bus.\(verb)", "data": data()] as JSON).raw.text) { [unowned self] reply in
            askedInLife = nil
            if let result = reply["result"] { return onResult(result) }
            let isExpected =
                reply["error"]?["retry"]?.bool == true || expectedErrors.contains(reply["error"]?["code"]?.string ?? "")
            if !isExpected { world.checker.note(.conduct, "bus.\(verb) got \(reply.text)") }
        }
    }
}
