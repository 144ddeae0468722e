import BusbarJSON
import BusbarStore

/// A line to a node in this process. What is on it moves only when told to, and keeps its order.
package final class VirtualLine: LinkLine {
    private var session = 0
    private var isOpen = false
    /// A request's `tag` is `nil` once its connection is gone, which does not keep it from arriving.
    private var requests = Queue<(text: Bytes, tag: Int?)>()
    private var replies = Queue<LinkEvent>()
    private var arrived: [LinkEvent] = []

    init(after former: VirtualLine?) {
        for request in former?.requests ?? Queue() { requests.append((request.text, nil)) }
    }

    package func connect(to endpoint: String, prefersIPv6: Bool, session: Int) {
        hangUp()
        (self.session, isOpen) = (session, true)
    }

    package func hangUp() {
        isOpen = false
        replies = Queue()
        for request in exchange(&requests, with: Queue()) { requests.append((request.text, nil)) }
    }

    package func send(_ batch: [(text: Bytes, tag: Int)]) {
        for (text, tag) in batch where isOpen { requests.append((text, tag)) }
    }

    package func takeEvents() -> [LinkEvent] { exchange(&arrived, with: []) }

    /// Breaks the connection, and loses what is on it. Unless that `isNoticed`, the link only hears no more.
    package func cut(isNoticed: Bool = true) {
        if isOpen, isNoticed { arrived.append(.closed(session: session, reason: "the line is cut")) }
        hangUp()
        requests = Queue()
    }

    /// Hands the next request to the home, so many times, and has it answer the first. Returns whether there was one.
    package func carryRequest(to home: Node, times: Int = 1) -> Bool {
        guard let (text, tag) = requests.popFirst() else { return false }
        let caller = DirectCaller(connection: -1) { [weak self, session] reply in
            guard let self, let tag, isOpen, session == self.session else { return }
            replies.append(LinkEvent(reply: reply.text, tag: tag, session: session))
        }
        home.receive(text, from: caller)
        for _ in 1..<times { home.receive(text, from: DirectCaller(connection: -1) { _ in }) }
        return true
    }

    /// Returns whether there was one.
    package func carryReply() -> Bool {
        guard let reply = replies.popFirst() else { return false }
        arrived.append(reply)
        return true
    }
}
