import BusbarJSON
import BusbarSystem
import BusbarZeroMQ

/// A client's thread: it sends each call, sends it again where that is safe, and moves between endpoints.
final class Courier {
    enum Order: Sendable {
        case send(Call)
        case close
    }

    private struct Pending {
        let call: Call
        var attempts = 0
        var lastError: BusError?
        /// When to send it again, or `nil` while it is out.
        var retryAt: Deadline?
        /// A repeat that went out just before the call's deadline may be answered until this.
        var grace: Deadline?
        /// Whether an attempt was out on a connection that ended.
        var mayHaveRun = false

        var isOverdue: Bool { call.deadline.hasPassed && (retryAt != nil || grace?.hasPassed != false) }
    }

    private let endpoints: [String]
    private let curve: (server: CurveKey, secret: CurveKey)?
    private let orders: Mailbox<Order>
    private let context: Context
    private var line: Line?
    private var nextEndpoint = 0
    /// Where a standby said that the leader is.
    private var hint: String?
    private var reconnectAt = Deadline(after: .zero)
    private var troubles: [String: String] = [:]
    /// By serial number, which is the order of sending.
    private var pending: [Int: Pending] = [:]
    private var serial = 0
    private var nextReview = Deadline(after: .zero)

    private static let reviewInterval = Duration.milliseconds(20)

    init(endpoints: [String], curve: (server: CurveKey, secret: CurveKey)?, orders: Mailbox<Order>, context: Context) {
        (self.endpoints, self.curve, self.orders, self.context) = (endpoints, curve, orders, context)
    }

    func run() {
        while true {
            orders.doorbell.reset()
            for order in orders.takeAll() {
                guard case .send(let call) = order else {
                    for entry in pending.values {
                        entry.call.finish(.failure(BusError(.unusable, "The client is closed.", id: entry.call.id)))
                    }
                    return
                }
                if pending.isEmpty { line?.expectReplies() }
                serial += 1
                pending[serial] = Pending(call: call)
                send(serial)
            }
            if nextReview.hasPassed { review() }
            if line == nil, !pending.isEmpty, reconnectAt.hasPassed { connect() }
            let timeout = pending.isEmpty ? nil : nextReview.remaining
            guard let line else {
                orders.doorbell.wait(timeout)
                continue
            }
            line.wait(timeout, isExpecting: !pending.isEmpty, receive: receive)
            if self.line != nil, let trouble = line.trouble { hangUp(line.endpoint, because: trouble) }
        }
    }

    private func send(_ serial: Int) {
        guard var entry = pending[serial] else { return }
        entry.retryAt = nil
        if entry.lastError != nil, !entry.call.deadline.hasPassed { entry.grace = Deadline(after: .milliseconds(250)) }
        pending[serial] = entry
        line?.send(entry.call.body, tag: Bytes(String(serial)))
    }

    /// Sends all that is unanswered again, in its first order. Ids make that harmless.
    private func connect() {
        let endpoint = hint.take() ?? endpoints[nextEndpoint % endpoints.count]
        do {
            line = try Line(to: endpoint, curve: curve, context: context, doorbell: orders.doorbell)
            for serial in pending.keys.sorted() { send(serial) }
        } catch {
            hangUp(endpoint, because: error.description)
        }
    }

    private func hangUp(_ endpoint: String, because trouble: String) {
        troubles[endpoint] = trouble
        for (serial, entry) in pending where line?.isEstablished == true && entry.retryAt == nil {
            pending[serial]?.mayHaveRun = true
        }
        line = nil
        if endpoint == endpoints[nextEndpoint % endpoints.count] { nextEndpoint += 1 }
        reconnectAt = Deadline(after: .milliseconds(100))
    }

    private func receive(tag: Bytes, text: Bytes) {
        guard line != nil, let serial = Int(tag.string), var entry = pending[serial],
            let reply = (try? RawJSON(validating: text)).map(JSON.init)
        else { return }
        let error = BusError(reply: reply)
        guard reply["ok"] != true, error.isRetryable else {
            pending[serial] = nil
            return entry.call.finish(reply["ok"] == true ? .success(Reply(json: reply)) : .failure(error))
        }
        // The last error may say "not run" although an earlier attempt left that open.
        if entry.lastError?.code != .unknownOutcome { entry.lastError = error }
        entry.attempts += 1
        entry.retryAt = Deadline(after: .milliseconds(Int.random(in: 15...25) << min(entry.attempts - 1, 5)))
        pending[serial] = entry
        // A daemon that stays unavailable may be cut off from its database, while another leads.
        let isStoreless = error.code == .unavailable && endpoints.count > 1 && entry.attempts % 4 == 0
        guard error.code == .notLeader || isStoreless, let endpoint = line?.endpoint else { return }
        hint = reply["error"]?["leader"]?.string.flatMap {
            $0 != endpoint && (endpoints.count == 1 || endpoints.contains($0)) ? $0 : nil
        }
        hangUp(endpoint, because: "it does not lead")
    }

    /// Gives up on the calls whose time is over, and sends again those whose pause is.
    private func review() {
        nextReview = Deadline(after: Self.reviewInterval)
        let due = pending.filter { $1.retryAt?.hasPassed == true || $1.isOverdue || $1.call.isFinished }
        for (serial, entry) in due.sorted(by: { $0.key < $1.key }) {
            guard entry.isOverdue || entry.call.isFinished else {
                send(serial)
                continue
            }
            pending[serial] = nil
            entry.call.finish(.failure(lastWord(on: entry)))
        }
    }

    /// An error that says "not run" holds only if every attempt got one.
    private func lastWord(on entry: Pending) -> BusError {
        if let error = entry.lastError, error.code == .unknownOutcome || entry.retryAt != nil && !entry.mayHaveRun {
            return error
        }
        let other = entry.lastError.map { " Another attempt got \($0)" } ?? ""
        if let line, line.isEstablished {
            let message =
                "The daemon at \(line.endpoint) is up, but did not finish the command in time. It may be waiting for a "
                + "worker."
            return BusError(.noAnswer, message + other, id: entry.call.id)
        }
        let places = endpoints.map { endpoint in endpoint + (troubles[endpoint].map { " (\($0))" } ?? "") }
        let message = "No daemon answered at \(places.joined(separator: ", "))."
        return BusError(.noAnswer, message + other, reason: BusError.unreachable, id: entry.call.id)
    }
}
