import BusbarJSON
import BusbarProtocol
import BusbarStore

/// A command for a linked entity, on its way home and back.
final class Forward {
    /// The parts of the pipeline through which it waits and ends.
    struct Parts {
        let active: ActiveCommands
        let recorder: OutcomeRecorder
        let clearance: Clearance
        let followUps: FollowUps
    }

    enum Stage {
        case waiting
        case sent
        /// Its reply waits until the copy has reached that seq of the home's.
        case answered(HomeReply, awaiting: Int64, since: Int64)
        case over
    }

    let execution: Execution
    /// The name of its link.
    let link: Bytes
    /// Orders it among its link's commands.
    let serial: Int
    /// Whether it waits for its home for as long as it takes, as it must if nobody would hear that it had failed.
    let isPatient: Bool
    var stage = Stage.waiting
    /// Whether an earlier sending may have taken effect.
    var isInDoubt: Bool
    /// The position of the record that must be durable before it leaves.
    var departurePosition: Int64 = 0
    private let crossings: Int
    private let bus: Bytes
    /// The id at home of the command that it must not overtake, or nothing.
    private let after: Bytes

    /// Ask once the command has its id here.
    private lazy var homeID: Bytes = {
        let id = execution.request.id
        var name = Buffer()
        name.append(field: bus)
        name.append(field: id.isDaemonID ? Bytes() : execution.client.name)
        name.append(field: id)
        return Buffer.build { homeID in
            homeID.append("link.")
            homeID.append(decimal: Int64(crossings + 1))
            homeID.append(".")
            name.lend { homeID.append(digestOf: $0) }
        }
    }()

    /// How long a client's command waits for its home.
    static let patience = Duration.seconds(4)

    /// `bus` is this bus's name.
    init(_ execution: Execution, serial: Int, over link: Bytes, from bus: Bytes, after earlier: Forward?) throws(Fault)
    {
        guard earlier?.link ?? link == link else { throw OrderGuard.fault }
        self.link = link
        self.bus = bus
        after = earlier?.homeID ?? Bytes()
        self.execution = execution
        self.serial = serial
        isPatient = execution.firstRequest?.caller.hearsReplies != true
        isInDoubt = execution.attempt?.followUp.departure ?? 0 > 0 || execution.request.ageMilliseconds != nil
        // The protocol has no other place for the count than the id.
        let id = execution.request.id
        crossings = id.isLinkID ? Int(id[5] - UInt8(ascii: "0")) : 0
        guard crossings < Limit.linkCrossings else {
            throw Fault(
                .tooLarge, "The command has crossed \(crossings) links, which is the limit. Do the links form a ring?")
        }
    }

    var isWaiting: Bool { if case .waiting = stage { true } else { false } }
    var isOver: Bool { if case .over = stage { true } else { false } }

    /// The request as the home is to get it. `expect` is a version there, and `expiry` a time by this bus's clock.
    func request(
        over link: Settings.Link, expect: Int64?, expiry: Timestamp?, in runtime: EngineRuntime
    ) -> Bytes {
        execution.settleData()
        let request = execution.request
        return Buffer.build { body in
            body.append("{")
            body.member("command", json: "\"")
            body.append(link.plugin)
            body.append(".")
            body.append(request.command.name)
            body.append("\"")
            body.member("key", string: request.key.slice(from: link.under.count))
            body.member("id", string: homeID)
            if !after.isEmpty { body.member("after", string: after) }
            body.member("data", json: request.data.text)
            if !request.meta.isEmpty { body.member("meta", json: request.meta) }
            if let expect { body.member("expect", integer: expect) }
            if let age = age(in: runtime) { body.member("age_ms", integer: age) }
            if let left = expiry.map({ ($0 - runtime.clock.time).milliseconds }) {
                // Sent after its time, it only finds out whether it has run.
                if left > 0 {
                    body.member("expires_ms", integer: left)
                } else {
                    body.member("expires", time: Timestamp(milliseconds: 0))
                }
            }
            if request.waitsForFlow { body.member("wait", string: "flow") }
            body.append("}")
        }
    }

    private func age(in runtime: EngineRuntime) -> Int64? {
        if let followUp = execution.attempt?.followUp {
            return max(runtime.clock.steady.milliseconds - followUp.departure, 0)
        }
        let waited = (runtime.context.uptime - (execution.firstRequest?.arrival ?? 0)) / 1000
        return (execution.request.ageMilliseconds ?? (isInDoubt ? 0 : nil)).map { min($0, .max - waited) + waited }
    }
}
