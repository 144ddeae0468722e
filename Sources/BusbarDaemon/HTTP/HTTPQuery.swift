import BusbarEngine
import BusbarJSON
import BusbarProtocol
import BusbarSystem

/// A question from an HTTP thread to the daemon's own, which alone may touch the node.
final class HTTPQuery: Caller, Sendable {
    enum Question {
        case health
        /// The result of `bus.stats`, and what the shell knows besides.
        case measurements
        /// A `bus.*` request. One that shows entities' data needs `isTrusted` on a bus that lists its clients.
        case request(Bytes, showsData: Bool, isTrusted: Bool)
    }

    let credential = Credential.dashboard
    /// All HTTP's queries take one turn among the connections.
    let connection = -1
    private let question: Question
    private let answers: Mailbox<Bytes>

    private init(_ question: Question) throws(SystemError) {
        self.question = question
        answers = Mailbox(doorbell: try Doorbell())
    }

    /// Waits for the answer. `nil` means that the daemon's thread is stuck.
    static func ask(_ question: Question, through queries: Mailbox<HTTPQuery>, timeout: Duration) -> Bytes? {
        guard let query = try? HTTPQuery(question) else { return nil }
        queries.post(query)
        return query.answers.wait(timeout).first
    }

    func run(on daemon: Daemon) {
        switch question {
        case .health:
            answers.post(daemon.isHealthy ? "true" : "false")
        case .measurements:
            var stats = daemon.node.stats
            stats["healthy"] = .bool(daemon.isHealthy)
            stats["connections"] = JSON(daemon.sockets.connections)
            stats["unread_bytes"] = JSON(daemon.sockets.unreadBytes)
            stats["store_bytes"] = daemon.leadership.storage.bytesOnDisk.map { JSON($0) }
            stats["descriptor_limit"] = JSON(daemon.descriptorLimit)
            stats["start_seconds"] = JSON(daemon.startTime.milliseconds / 1000)
            stats["lists_clients"] = .bool(!daemon.node.access.isOpen)
            answers.post(stats.raw.text)
        case .request(let body, let showsData, let isTrusted):
            guard showsData, !isTrusted, !daemon.node.access.isOpen else {
                return daemon.node.receive(body, from: self)
            }
            let message = "This bus lists its clients, so HTTP shows data only with security.http_password_file."
            answers.post(Fault(.forbidden, message).reply(id: Bytes()))
        }
    }

    func receive(_ reply: Bytes) -> Bool {
        answers.post(reply.detached())
        return true
    }
}

extension Daemon {
    fileprivate var isHealthy: Bool { node.canCommit && !leadership.isStalled }
}
