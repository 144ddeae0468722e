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
        let request: Request
        let credential: Credential
        let origin: Input.Origin?
        let serial: Int
        private let queue: InputQueue

        init(_ request: Request, credential: Credential, origin: Input.Origin?, serial: Int, queue: InputQueue) {
            self.request = request
            self.credential = credential
            self.origin = origin
            self.serial = serial
            self.queue = queue
        }

        var connection: Int { queue.connection }
        var hearsReplies: Bool { false }
        var keepsOnlyLatest: Bool { origin?.feed.keepsOnlyLatest ?? false }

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
    /// Those that the node has not seen.
    private var fresh: ArraySlice<Input> = []
    /// Those that are to be sent again, in the order that they came.
    private var repeats = Queue<NoReplyCaller>()
    /// Those that came back when the store failed, and those among them whose commit may have happened.
    private var returned: [NoReplyCaller] = []
    private var inDoubt: [NoReplyCaller] = []
    private var unanswered = 0
    private var serial = 0

    /// How many are passed on before the daemon sees to its other sockets.
    private static let mostAtOnce = 512

    init(node: Node, name: String, connection: Int, rejections: Rejections) {
        self.node = node
        self.name = name
        self.connection = connection
        self.rejections = rejections
    }

    /// Whether it has commands that the node has not taken. No more should be added until it has none.
    var isHolding: Bool { !fresh.isEmpty || !repeats.isEmpty || !returned.isEmpty || !inDoubt.isEmpty }
    var isIdle: Bool { !isHolding && unanswered == 0 }

    /// Whether another `resume` would get further.
    var hasMore: Bool {
        guard let request = repeats.first?.request ?? (try? fresh.first?.command.get().request) else {
            return node.canCommit && isHolding
        }
        return node.hasRoom(for: request)
    }

    func add(_ inputs: [Input]) { fresh = fresh.isEmpty ? inputs[...] : fresh + inputs }

    /// Gives the node some of what it has room for, in the order that it came.
    func resume() {
        guard node.canCommit else { return }
        if !returned.isEmpty || !inDoubt.isEmpty {
            let again = exchange(&returned, with: []) + (node.hasCommitThatWasInDoubt ? [] : inDoubt)
            inDoubt = []
            for caller in (again + exchange(&repeats, with: Queue())).sorted(by: { $0.serial < $1.serial }) {
                repeats.append(caller)
            }
        }
        // Whether each command has an argument named like the feed's key_field.
        var takesKey: [Bytes: Bool] = [:]
        for _ in 0..<Self.mostAtOnce {
            guard let caller = repeats.first else {
                guard let input = fresh.first, pass(input, takesKey: &takesKey) else { break }
                fresh.removeFirst()
                continue
            }
            guard node.hasRoom(for: caller.request) else { break }
            repeats.popFirst()
            submit(caller)
        }
        if fresh.isEmpty { fresh = [] }
    }

    /// Returns `false` if the node has no room for it.
    private func pass(_ input: Input, takesKey: inout [Bytes: Bool]) -> Bool {
        switch input.command {
        case .failure(let fault):
            reject(fault.description, origin: input.origin)
        case .success(let command):
            var request = command.request
            guard node.hasRoom(for: request) else { return false }
            if let other = command.dataWithoutKey, let field = input.origin?.feed.keyField {
                let isTaken = takesKey[request.command.text] ?? node.command(request.command, hasArgument: field)
                takesKey[request.command.text] = isTaken
                if !isTaken { request.data = other }
            }
            serial += 1
            submit(
                NoReplyCaller(request, credential: input.credential, origin: input.origin, serial: serial, queue: self))
        }
        return true
    }

    private func submit(_ caller: NoReplyCaller) {
        unanswered += 1
        node.receive(caller.request, from: caller)
    }

    /// Gives up what it holds, and counts each as rejected.
    func dropAll(because reason: String) {
        let count = fresh.count + repeats.count + returned.count + inDoubt.count
        fresh = []
        repeats = Queue()
        returned = []
        inDoubt = []
        for _ in 0..<count { reject(reason, origin: nil) }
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
        default: reject(text, origin: caller.origin)
        }
    }

    private func reject(_ reason: String, origin: Input.Origin?) {
        rejected += 1
        let shown = origin.flatMap { node.mayBeSecret(plugin: $0.feed.plugin, command: $0.feed.command) ? nil : $0 }
        rejections.note(
            from: name, reason,
            showing: shown.map {
                Statistics.Sample(plugin: $0.feed.plugin, topic: $0.excerpt.topic, text: $0.excerpt.sample)
            })
    }
}
