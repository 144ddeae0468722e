import BusbarEngine
import BusbarJSON
import BusbarProtocol

/// A question from the HTTP thread to the daemon's own, which alone may touch the node.
final class HTTPQuery: Caller, Sendable {
    enum Question: Sendable {
        case health
        /// The result of `bus.stats`, and what the shell knows besides.
        case measurements
        /// A `bus.*` request. One that shows entities' data needs `isTrusted` on a bus that lists its clients.
        case dashboard(Bytes, showsData: Bool, isTrusted: Bool)
        case request(Request)
        /// A body that is no request, for the node to count and answer.
        case malformed(Bytes)
        /// A request whose reply feeds a stream.
        case poll(Request)
    }

    let credential: Credential
    let connection: Int
    private let question: Question
    private let exchange: Int
    private let channel: HTTPChannel
    private let account: UnreadBytes

    init(_ question: Question, as credential: Credential, exchange: Int, socket: Int32, channel: HTTPChannel) {
        self.question = question
        self.credential = credential
        self.exchange = exchange
        self.channel = channel
        // The dashboard takes one turn among the connections, and all the streams another.
        (connection, account) =
            switch question {
            case .health, .measurements, .dashboard: (-1, channel.replies)
            case .poll: (-2, channel.streams)
            case .request, .malformed: (-3 - Int(socket), channel.replies)
            }
    }

    var isCongested: Bool { account === channel.streams && account.isExceeded }

    func run(on daemon: Daemon) {
        switch question {
        case .health:
            answer(daemon.isHealthy ? "true" : "false")
        case .measurements:
            var stats = daemon.node.stats
            stats["healthy"] = .bool(daemon.isHealthy)
            stats["connections"] = JSON(daemon.sockets.connections)
            stats["unread_bytes"] = JSON(daemon.sockets.unreadBytes)
            stats["store_bytes"] = daemon.leadership.storage.bytesOnDisk.map { JSON($0) }
            stats["descriptor_limit"] = JSON(daemon.descriptorLimit)
            stats["start_seconds"] = JSON(daemon.startTime.milliseconds / 1000)
            stats["lists_clients"] = .bool(!daemon.node.access.isOpen)
            answer(stats.raw.text)
        case .dashboard(let body, let showsData, let isTrusted):
            guard showsData, !isTrusted, !daemon.node.access.isOpen else {
                return daemon.node.receive(body, from: self)
            }
            let message = "This bus lists its clients, so HTTP shows data only with security.http_password_file."
            answer(Fault(.forbidden, message).reply(id: Bytes()))
        case .request(let request), .poll(let request):
            daemon.node.receive(request, from: self)
        case .malformed(let body):
            daemon.node.receive(body, from: self)
        }
    }

    func receive(_ reply: Bytes) -> Bool {
        answer(reply.detached())
        return true
    }

    private func answer(_ text: Bytes) {
        channel.events.post(.answer(HTTPAnswer(text, in: account), exchange: exchange))
    }
}

extension Daemon {
    fileprivate var isHealthy: Bool { node.canCommit && !leadership.isStalled }
}
