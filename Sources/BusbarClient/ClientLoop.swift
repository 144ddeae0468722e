import BusbarJSON
import BusbarSystem
import BusbarZeroMQ

/// A client's thread: it sends each call, sends it again where that is safe, and moves between endpoints.
final class ClientLoop {
    enum Order: Sendable {
        case send(Call)
        case close
    }

    private let endpoints: [String]
    private let curve: (server: CurveKey, secret: CurveKey)?
    private let orders: Mailbox<Order>
    private let context: Context
    private var connection: Connection?
    private var nextEndpoint = 0
    /// Where a standby said that the leader is.
    private var hint: String?
    /// The first bus that told its name, and where.
    private var knownBus: (name: Bytes, endpoint: String)?
    private var reconnectAt = Deadline(after: .zero)
    private var troubles: [String: String] = [:]
    /// The names to look up as IPv6 next. Each attempt that reaches nobody tries the other family.
    private var ipv6Names: Set<String> = []
    private var pending = PendingCalls()
    private var nextReview = Deadline(after: .zero)

    private static let reviewInterval = Duration.milliseconds(20)

    init(endpoints: [String], curve: (server: CurveKey, secret: CurveKey)?, orders: Mailbox<Order>, context: Context) {
        self.endpoints = endpoints
        self.curve = curve
        self.orders = orders
        self.context = context
    }

    func run() {
        while takeOrders() {
            if nextReview.hasPassed { review() }
            if connection == nil, !pending.isEmpty, reconnectAt.hasPassed { connect() }
            let timeout = pending.isEmpty ? nil : nextReview.remaining
            guard let connection else {
                orders.doorbell.wait(timeout)
                continue
            }
            let (wasEstablished, keptOrder) = (connection.isEstablished, connection.keepsOrder)
            connection.wait(timeout, isExpecting: !pending.isEmpty, receive: receive)
            guard self.connection != nil else { continue }
            if let trouble = connection.trouble {
                hangUp(connection.endpoint, because: trouble)
            } else if connection.isEstablished, !wasEstablished, requireSameBus(behind: connection) {
                pending.sendAll(over: connection)
            } else if wasEstablished {
                if connection.keepsOrder, !keptOrder { pending.sendAll(over: connection) }
                pending.sendMore(over: connection)
            }
        }
        pending.failAll(.unusable, "The client is closed.")
    }

    /// Returns `false` once the client has been closed.
    private func takeOrders() -> Bool {
        orders.doorbell.reset()
        for order in orders.takeAll() {
            guard case .send(let call) = order else { return false }
            if pending.isEmpty { connection?.expectReplies() }
            pending.add(call, over: connection)
        }
        return true
    }

    private func connect() {
        let endpoint = hint.take() ?? endpoints[nextEndpoint % endpoints.count]
        do {
            connection = try Connection(
                to: endpoint, curve: curve, prefersIPv6: ipv6Names.contains(endpoint), asksName: endpoints.count > 1,
                context: context,
                doorbell: orders.doorbell)
        } catch {
            hangUp(endpoint, because: error.description)
        }
    }

    /// Another bus would not know the ids that have been sent, so nothing goes to one.
    private func requireSameBus(behind connection: Connection) -> Bool {
        guard let name = connection.busName else { return true }
        // A bus that has been started afresh at one endpoint is only another store, of which readers are told.
        let known =
            knownBus.flatMap { $0.endpoint == connection.endpoint ? nil : $0 } ?? (
                name: name, endpoint: connection.endpoint
            )
        knownBus = known
        guard known.name != name else { return true }
        let message =
            "\(connection.endpoint) is another bus than the one first reached at \(known.endpoint). "
            + "List only one bus's leader and standbys."
        pending.failAll(.otherBus, message)
        hangUp(connection.endpoint, because: "it is another bus")
        return false
    }

    private func hangUp(_ endpoint: String, because trouble: String) {
        troubles[endpoint] = trouble
        pending.loseConnection()
        if connection?.isEstablished == false, Socket.hasHostName(endpoint) {
            ipv6Names.formSymmetricDifference([endpoint])
        }
        connection = nil
        if endpoint == endpoints[nextEndpoint % endpoints.count] { nextEndpoint += 1 }
        reconnectAt = Deadline(after: .milliseconds(100))
    }

    private func receive(tag: Bytes, text: Bytes) {
        guard connection != nil, let serial = Int(tag.string),
            let reply = (try? RawJSON(validating: text)).map(JSON.init)
        else { return }
        guard reply["ok"] != true else { return pending.finish(serial, with: .success(Reply(json: reply))) }
        let error = BusError(reply: reply)
        guard let entry = pending.receive(error, for: serial) else { return }
        // A daemon that stays unavailable may be cut off from its database, while another leads.
        let isStoreless = error.code == .unavailable && endpoints.count > 1 && entry.refusals % 4 == 0
        guard error.code == .notLeader || isStoreless, let endpoint = connection?.endpoint else { return }
        hint = reply["error"]?["leader"]?.string.flatMap {
            $0 != endpoint && (endpoints.count == 1 || endpoints.contains($0)) ? $0 : nil
        }
        hangUp(endpoint, because: "it does not lead")
    }

    private func review() {
        nextReview = Deadline(after: Self.reviewInterval)
        pending.review(over: connection, silence: silence)
    }

    private func silence(on entry: PendingCall) -> BusError {
        let other = entry.lastError.map { " Another attempt got \($0)" } ?? ""
        if let connection, connection.isEstablished {
            let message = "The daemon at \(connection.endpoint) is up, but did not finish the command in time."
            return BusError(.noAnswer, message + other, id: entry.call.id)
        }
        let places = endpoints.map { endpoint in endpoint + (troubles[endpoint].map { " (\($0))" } ?? "") }
        let message = "No daemon answered at \(places.joined(separator: ", "))."
        return BusError(.noAnswer, message + other, reason: BusError.unreachable, id: entry.call.id)
    }
}
