import BusbarEngine
import BusbarJSON
import BusbarSystem
import CBusbarHTTP
import Glibc

/// The HTTP thread: libmicrohttpd on epoll, the exchanges that are under way, and the limits on what they hold.
///
/// It listens until the process ends, which is why the reference that libmicrohttpd has to it is never given back.
final class HTTPServer {
    struct Settings: Sendable {
        var endpoint: Endpoint
        var password: String?
        var takesCommands = false
        var origins: [String] = []
    }

    let channel: HTTPChannel
    private let site: Site
    private var daemon: OpaquePointer?
    private var exchanges: [Int: HTTPExchange] = [:]
    private var serial = 0
    /// Gathered while libmicrohttpd runs, so that the daemon's thread is woken seldom.
    private var outgoing: [HTTPQuery] = []
    private var arrivingBytes = 0
    /// Rung once nothing is left to send.
    private var stopped: Doorbell?

    private static let idleSeconds: UInt32 = 20
    private static let arrivingLimit = 128 << 20
    private static let reviewInterval = Duration.milliseconds(250)
    /// `POLLRDHUP`, which Glibc does not give Swift.
    private static let peerHasClosed: Int16 = 0x2000

    static func canListen(on endpoint: Endpoint) -> Bool { withAddress(of: endpoint) { _ in true } ?? false }

    static func url(of endpoint: Endpoint) -> String { "http://\(endpoint.text.dropFirst(6))/" }

    static func start(_ settings: Settings, channel: HTTPChannel, descriptorLimit: Int) throws(SystemError) {
        // Only the new thread touches it from here on.
        nonisolated(unsafe) let server = try HTTPServer(
            settings, channel: channel, connectionLimit: min(settings.takesCommands ? 2048 : 128, descriptorLimit / 2))
        startThread(named: "busbar-http") { server.run() }
    }

    private init(_ settings: Settings, channel: HTTPChannel, connectionLimit: Int) throws(SystemError) {
        self.channel = channel
        site = Site(settings, channel: channel, connectionLimit: connectionLimit)
        var listener: Int32 = -1
        let failure = Self.withAddress(of: settings.endpoint) { address -> Int32 in
            var yes: Int32 = 1
            listener = openStreamSocket(family: address.ai_family)
            setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, 4)
            return bind(listener, address.ai_addr, address.ai_addrlen) == 0 && listen(listener, 1024) == 0 ? 0 : errno
        }
        let url = Self.url(of: settings.endpoint)
        guard failure == 0 else { throw SystemError("listen on \(url)", code: failure ?? EINVAL) }
        daemon = busbar_http_start(
            listener, UInt32(connectionLimit), Self.idleSeconds, Unmanaged.passRetained(self).toOpaque(),
            { server, connection, target, method, _, part, partSize, state in
                guard let known = state?.pointee else {
                    let exchange = Unmanaged<HTTPServer>.fromOpaque(server!).takeUnretainedValue().begin(
                        on: connection!, method: String(cString: method!), target: String(cString: target!))
                    state?.pointee = Unmanaged.passUnretained(exchange).toOpaque()
                    return exchange.answerEarly()
                }
                let exchange = Unmanaged<HTTPExchange>.fromOpaque(known).takeUnretainedValue()
                guard let partSize, partSize.pointee > 0 else { return exchange.proceed() }
                exchange.take(UnsafeRawBufferPointer(start: part, count: partSize.pointee))
                partSize.pointee = 0
                return .YES
            },
            { _, _, state, _ in
                state?.pointee.map { Unmanaged<HTTPExchange>.fromOpaque($0).takeUnretainedValue() }?.complete()
            })
        guard daemon != nil else { throw SystemError("serve \(url)") }
    }

    private static func withAddress<Result>(of endpoint: Endpoint, _ body: (addrinfo) -> Result) -> Result? {
        guard case .tcp(let host, let port) = endpoint.address else { return nil }
        var hints = addrinfo()
        hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV
        var found: UnsafeMutablePointer<addrinfo>?
        guard port != "*",
            getaddrinfo(host == "*" ? "0.0.0.0" : host.filter { $0 != "[" && $0 != "]" }, port, &hints, &found) == 0,
            let found
        else { return nil }
        defer { freeaddrinfo(found) }
        return body(found.pointee)
    }

    // MARK: For the exchanges

    func send(_ query: HTTPQuery) {
        outgoing.append(query)
        // The first can be on their way to the disk while later ones are read.
        if outgoing.count >= 16 { flush() }
    }

    private func flush() {
        channel.queries.post(contentsOf: outgoing)
        outgoing.removeAll(keepingCapacity: true)
    }

    /// Returns `false` if so many more bytes of bodies would be too many.
    func reserve(arriving bytes: Int) -> Bool {
        guard arrivingBytes + bytes <= Self.arrivingLimit else { return false }
        arrivingBytes += bytes
        return true
    }

    func remove(_ exchange: HTTPExchange) { exchanges[exchange.serial] = nil }

    private func begin(on connection: OpaquePointer, method: String, target: String) -> HTTPExchange {
        serial += 1
        let request = HTTPRequest(on: connection, method: method, target: target)
        let exchange = HTTPExchange(request, on: connection, serial: serial, server: self)
        exchanges[serial] = exchange
        site.serve(exchange)
        return exchange
    }

    // MARK: The thread

    private func run() {
        var watched = [busbar_http_epoll(daemon), channel.events.doorbell.descriptor].map {
            pollfd(fd: $0, events: Int16(POLLIN), revents: 0)
        }
        var nextReview = Deadline(after: .zero)
        while true {
            var wait: UInt64 = 0
            if MHD_get_timeout(daemon, &wait) == .NO { wait = 60_000 }
            if !exchanges.isEmpty { wait = min(wait, UInt64(nextReview.remaining.milliseconds) + 1) }
            poll(&watched, 2, Int32(clamping: wait))
            if watched[1].revents != 0 { takeEvents() }
            if nextReview.hasPassed {
                nextReview = Deadline(after: Self.reviewInterval)
                review()
            }
            MHD_run(daemon)
            flush()
            if stopped != nil, exchanges.isEmpty { stopped.take()?.ring() }
        }
    }

    private func takeEvents() {
        channel.events.doorbell.reset()
        for event in channel.events.takeAll() {
            switch event {
            case .answer(let answer, let serial): exchanges[serial]?.receive(answer)
            case .accessChanged: endStreamsWithoutRights()
            case .stop(let done):
                stopped = done
                for exchange in exchanges.values where exchange.reader != nil { exchange.cutOff() }
            }
        }
        cutOffStalled(in: channel.replies, for: .zero)
    }

    private func endStreamsWithoutRights() {
        let access = channel.access
        for exchange in exchanges.values {
            guard let (credential, before) = exchange.reader else { continue }
            if access.client(for: credential)?.readsAll(that: before) != true { exchange.cutOff() }
        }
    }

    private func review() {
        for exchange in exchanges.values { exchange.checkDeadlines() }
        cutOffStalled(in: channel.streams, for: .seconds(1))
        // libmicrohttpd does not watch a suspended connection.
        let all = Array(exchanges.values)
        var sockets = all.map { pollfd(fd: $0.socket, events: Self.peerHasClosed, revents: 0) }
        guard poll(&sockets, nfds_t(sockets.count), 0) > 0 else { return }
        for (exchange, socket) in zip(all, sockets) where socket.revents != 0 && exchange.reader != nil {
            exchange.cutOff()
        }
    }

    /// While too much is unread, breaks the connections that have left theirs longest, if that is at least so long.
    private func cutOffStalled(in account: UnreadBytes, for least: Duration) {
        guard account.isExceeded else { return }
        let latest = SystemClock.uptime - least.microseconds
        let stalled = exchanges.values.compactMap { exchange in
            exchange.unread.flatMap { $0.answer.account === account && $0.since <= latest ? ($0.since, exchange) : nil }
        }
        for (_, exchange) in stalled.sorted(by: { $0.0 < $1.0 }) where account.isExceeded { exchange.cutOff() }
    }
}
