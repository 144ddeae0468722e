import BusbarEngine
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
        let connection: Int
        let serial: Int
        let hearsReplies = false
        private let queue: InputQueue

        init(_ request: Request, credential: Credential, connection: Int, serial: Int, queue: InputQueue) {
            self.request = request
            self.credential = credential
            self.connection = connection
            self.serial = serial
            self.queue = queue
        }

        func receive(_ reply: Bytes) -> Bool {
            queue.unanswered -= 1
            if reply.hasPrefix(#"{"ok":false"#), let error = RawJSON(trusted: reply)["error"] {
                queue.hear(JSON(error), of: self)
            }
            return true
        }
    }

    private unowned let node: Node
    private let source: String
    private let rejections: Rejections
    private var waiting = Queue<NoReplyCaller>()
    /// Those that came back when the store failed, and those among them whose commit may have happened.
    private var returned: [NoReplyCaller] = []
    private var inDoubt: [NoReplyCaller] = []
    private var unanswered = 0
    private var serial = 0

    init(node: Node, source: String, rejections: Rejections) {
        self.node = node
        self.source = source
        self.rejections = rejections
    }

    /// Whether it has commands that the node has not taken. No more should be read until it has none.
    var isHolding: Bool { !waiting.isEmpty || !returned.isEmpty || !inDoubt.isEmpty }
    var isIdle: Bool { !isHolding && unanswered == 0 }

    func submit(_ request: Request, from credential: Credential, connection: Int) {
        serial += 1
        waiting.append(
            NoReplyCaller(request, credential: credential, connection: connection, serial: serial, queue: self))
        resume()
    }

    /// Gives the node what it has room for, in the order that it came.
    func resume() {
        guard node.canCommit else { return }
        if !returned.isEmpty || !inDoubt.isEmpty {
            let again = exchange(&returned, with: []) + (node.hasCommitThatWasInDoubt ? [] : inDoubt)
            inDoubt = []
            for caller in again.sorted(by: { $0.serial < $1.serial }) + exchange(&waiting, with: Queue()) {
                waiting.append(caller)
            }
        }
        while let caller = waiting.first, node.hasRoom(for: caller.request) {
            waiting.popFirst()
            unanswered += 1
            node.receive(caller.request, from: caller)
        }
    }

    /// Gives up what it holds, and counts each as rejected.
    func dropAll(because reason: String) {
        let count = waiting.count + returned.count + inDoubt.count
        waiting = Queue()
        returned = []
        inDoubt = []
        for _ in 0..<count { rejections.note(from: source, reason) }
    }

    private func hear(_ error: JSON, of caller: NoReplyCaller) {
        let code = ErrorCode(rawValue: error["code"]?.string ?? "")
        let text = "\(code?.rawValue ?? ""): \(error["message"]?.string ?? "")"
        switch code {
        // A refusal is an outcome, and is stored like any other.
        case .refused: rejections.log.write(.debug, "From \(source), \(text)")
        case .unknownOutcome: inDoubt.append(caller)
        case .unavailable where !node.canCommit, .notLeader: returned.append(caller)
        default: rejections.note(from: source, text)
        }
    }
}
