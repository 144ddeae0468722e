import BusbarEngine
import BusbarFeeds
import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Passes commands that get no reply to the node, and keeps those that the node cannot take yet or gives back.
///
/// Their senders cannot be told to try again, so this does it for them: while the node has no room or no store, and
/// when a commit fails.
final class InputQueue {
    private final class NoReplyCaller: Caller {
        private(set) var held: HeldInput
        let origin: Input.Origin?
        let serial: Int
        private let queue: InputQueue

        /// It takes the queue's next place.
        init(_ held: HeldInput, origin: Input.Origin?, in queue: InputQueue) {
            self.held = held
            self.origin = origin
            self.queue = queue
            queue.serial += 1
            serial = queue.serial
        }

        var credential: Credential { held.credential }
        var connection: Int { queue.connection }
        var hearsReplies: Bool { false }
        var keepsOnlyLatest: Bool { held.keepsOnlyLatest }

        func reviseData() -> RawJSON? {
            guard held.keyField != nil else { return nil }
            queue.decideOnKeyField(of: &held)
            held.keyField = nil
            return held.request.data
        }

        func receive(_ reply: Bytes) -> Bool {
            queue.unanswered -= 1
            if reply.hasPrefix(#"{"ok":false"#) { queue.hear(reply, for: self) }
            return true
        }
    }

    var name: String
    /// The messages and elements that were rejected.
    private(set) var rejected = 0
    private(set) var superseded = 0

    private unowned let node: Node
    private let connection: Int
    private let rejections: Rejections
    /// Those that have not been looked at.
    private var fresh: ArraySlice<Input> = []
    /// Those that go to the node next, in the order that they came.
    private var line = Queue<NoReplyCaller>()
    /// Those that came back when the store failed, and those among them whose commit may have happened.
    private var returned: [NoReplyCaller] = []
    private var inDoubt: [NoReplyCaller] = []
    private var unanswered = 0
    private var serial = 0
    /// For each command that has been looked up since the last `resume`, whether a key field is among its arguments.
    private var keyFields: [Bytes: (name: String, isArgument: Bool?)] = [:]

    /// How many are passed on before the daemon sees to its other sockets.
    private static let mostAtOnce = 512

    init(node: Node, name: String, connection: Int, rejections: Rejections) {
        self.node = node
        self.name = name
        self.connection = connection
        self.rejections = rejections
    }

    /// Whether it has commands that the node has not taken. No more should be added until it has none.
    var isHolding: Bool { !fresh.isEmpty || !line.isEmpty || !returned.isEmpty || !inDoubt.isEmpty }
    var isIdle: Bool { !isHolding && unanswered == 0 }

    /// Whether another `resume` would get further.
    var hasMore: Bool {
        guard let request = line.first?.held.request ?? (try? fresh.first?.command.get().request) else {
            return node.canCommit && isHolding
        }
        return node.hasRoom(for: request)
    }

    /// The memory of the commands that the node has not taken.
    var heldBytes: Int {
        fresh.reduce(0) { $0 + $1.cost } + line.reduce(0) { $0 + Input.overhead + $1.held.request.size }
    }

    func add(_ inputs: [Input]) { if fresh.isEmpty { fresh = inputs[...] } else { fresh += inputs } }

    /// Takes what an earlier process held at its stop. Call it before anything has been passed on.
    func add(earlier held: HeldInput) { line.append(NoReplyCaller(held, origin: nil, in: self)) }

    /// Gives the node some of what it has room for, in the order that it came.
    func resume() {
        if !keyFields.isEmpty { keyFields = [:] }
        guard node.canCommit else { return }
        if !inDoubt.isEmpty, !node.hasCommitThatWasInDoubt { returned += inDoubt }
        inDoubt = []
        lineUpReturned()
        for _ in 0..<Self.mostAtOnce {
            if line.isEmpty {
                guard let input = fresh.popFirst() else { break }
                lineUp(input)
            }
            guard let caller = line.first else { continue }
            guard node.hasRoom(for: caller.held.request) else { break }
            line.popFirst()
            unanswered += 1
            node.receive(caller.held.agedRequest, from: caller)
        }
        if fresh.isEmpty { fresh = [] }
    }

    /// Gives up, in their order, the commands that it holds and that have surely not taken effect.
    func takeHeld() -> [HeldInput] {
        lineUpReturned()
        for input in exchange(&fresh, with: []) { lineUp(input) }
        return exchange(&line, with: Queue()).map(\.held)
    }

    /// Gives up what it holds, and counts each as rejected.
    func dropAll(because reason: String) {
        let count = fresh.count + line.count + returned.count + inDoubt.count
        fresh = []
        line = Queue()
        returned = []
        inDoubt = []
        for _ in 0..<count { reject(reason) }
    }

    private func lineUpReturned() {
        guard !returned.isEmpty else { return }
        let callers = exchange(&returned, with: []) + exchange(&line, with: Queue())
        for caller in callers.sorted(by: { $0.serial < $1.serial }) { line.append(caller) }
    }

    private func lineUp(_ input: Input) {
        switch input.command {
        case .failure(let fault):
            reject(fault.description, origin: input.origin)
        case .success(let command):
            var held = HeldInput(
                request: command.request, credential: input.credential,
                keepsOnlyLatest: input.origin?.feed.keepsOnlyLatest ?? false, arrival: input.arrival)
            if let other = command.dataWithoutKey, let name = input.origin?.feed.keyField {
                held.keyField = (name, other)
                decideOnKeyField(of: &held)
                if held.keyField != nil { held.request.size += other.text.count }
            }
            line.append(NoReplyCaller(held, origin: input.origin, in: self))
        }
    }

    private func decideOnKeyField(of held: inout HeldInput) {
        guard let (name, dataWithout) = held.keyField else { return }
        let command = held.request.command
        if keyFields[command.text]?.name != name {
            keyFields[command.text] = (name, node.command(command, hasArgument: name))
        }
        guard let isArgument = keyFields[command.text]?.isArgument else { return }
        held.keyField = nil
        if !isArgument { held.request.data = dataWithout }
    }

    private func hear(_ reply: Bytes, for caller: NoReplyCaller) {
        guard reply != Fault.supersededReply else {
            superseded += 1
            return
        }
        let error = RawJSON(trusted: reply)["error"]
        let code = ErrorCode(rawValue: error?["code"]?.string?.string ?? "")
        let text = "\(code?.rawValue ?? ""): \(error?["message"]?.string ?? Bytes())"
        switch code {
        // A refusal is an outcome, and is stored like any other.
        case .refused: rejections.log.write(.debug, "From \(name), \(text)")
        case .unknownOutcome: inDoubt.append(caller)
        case .unavailable where !node.canCommit, .notLeader: returned.append(caller)
        default: reject(text, request: caller.held.request, origin: caller.origin)
        }
    }

    func reject(_ reason: String, request: Request? = nil, origin: Input.Origin? = nil) {
        rejected += 1
        var subject = (request?.command.plugin ?? origin?.feed.plugin).map {
            Statistics.Subject(plugin: $0, key: request?.key)
        }
        if let origin, !node.mayBeSecret(plugin: origin.feed.plugin, command: origin.feed.command) {
            subject?.excerpt = (origin.excerpt.topic, origin.excerpt.sample)
        }
        rejections.note(from: name, reason, about: subject)
    }
}
