import BusbarKit
import BusbarProtocol

/// Holds every request against its reply, and both against what reaches the store.
///
/// Each request is answered exactly once, by its deadline. An error other than `unknown_outcome` means that it stored
/// nothing. A command begins only while its sender has the right to it, and has not given up.
struct ReplyChecker {
    private struct Open {
        let body: Bytes
        let sentAt: Timestamp
        /// The command's id, or for `bus.work` a name for each task that it reports on.
        let subjects: [Bytes]
        let expiry: Timestamp?
        /// How long it may wait for changes, tasks or its flow.
        let wait: Duration
        let isForWorkers: Bool
        /// Whether it waits for a worker for as long as it takes.
        let isPatient: Bool
    }

    private var open: [Int: Open] = [:]
    private var serial = 0
    /// For each record in the store, the requests of which one must yet admit that it may have caused it.
    private var suspects: [Bytes: Set<Int>] = [:]
    private var latestExpiries: [Bytes: Timestamp] = [:]
    private var idsOfTokens: [Bytes: Bytes] = [:]
    private var begun: Set<Bytes> = []
    /// When each client was without its right to send.
    private var bans: [Bytes: [Range<Timestamp>]] = [:]
    private var lastWorkerSeen = Timestamp.earliest
    private var excusedUntil = Timestamp.earliest
    private let workerTimeout: Duration
    private(set) var problems: [String] = []

    /// The simulation takes turns and finishes commits at random, so any reply may be this late.
    private static let slack = Duration.milliseconds(800)

    init(workerTimeout: Duration) {
        self.workerTimeout = workerTimeout
    }

    // MARK: Requests and replies

    /// Returns the number by which to tell of the reply.
    mutating func sent(_ body: Bytes, at now: Timestamp, isPatient: Bool) -> Int {
        let request = RawJSON(trusted: body)
        let reports = request["data"]?["done"]?.elements.compactMap { idsOfTokens[$0["task"]?.string ?? Bytes()] }
        let expiry =
            request["expires"]?.string.flatMap { Timestamp(rfc3339: $0) }
            ?? request["expires_ms"]?.integer.map { now + .milliseconds($0) }
        let id = request["id"]?.string
        if let id { latestExpiries[id] = max(latestExpiries[id] ?? .earliest, expiry ?? .latest) }
        let asked = Duration.milliseconds(request["data"]?["wait_ms"]?.integer ?? 0)
        serial += 1
        open[serial] = Open(
            body: body, sentAt: now, subjects: reports?.map(Self.report) ?? id.map { [$0] } ?? [], expiry: expiry,
            wait: request["wait"]?.string == "flow" ? Limit.flowWait : asked,
            isForWorkers: request["command"]?.string.map { $0.hasPrefix("bank.") || $0 == "bus.put" } == true,
            isPatient: isPatient)
        return serial
    }

    mutating func answered(_ serial: Int, with reply: RawJSON, at now: Timestamp) {
        guard let request = open.removeValue(forKey: serial) else {
            return problems.append("a request got a second reply: \(reply.text)")
        }
        let code = reply["error"]?["code"]?.string
        let admits = code == nil || code == "refused" || code == "unknown_outcome"
        for subject in request.subjects where suspects[subject]?.remove(serial) != nil {
            guard admits || suspects[subject]?.isEmpty == true else { continue }
            suspects[subject] = nil
            if !admits { problems.append("\(request.body) is in the store, and got \(reply.text)") }
        }
        guard let tasks = reply["result"]?["tasks"] else { return }
        lastWorkerSeen = now
        for task in tasks.elements {
            idsOfTokens[task["task"]?.string ?? Bytes()] = task["id"]?.string
            began(task)
        }
    }

    mutating func excuseDelays(until now: Timestamp) {
        excusedUntil = now
    }

    mutating func checkDeadlines(at now: Timestamp) {
        let late = open.filter { max(deadline(of: $0.value), excusedUntil) + Self.slack < now }.min { $0.key < $1.key }
        if let late { problems.append("\(late.value.body) has had no reply since \(late.value.sentAt), by \(now)") }
    }

    /// Call it when the node has been shut down.
    mutating func requireAllAnswered() {
        if let first = open.min(by: { $0.key < $1.key }) { problems.append("\(first.value.body) was never answered") }
    }

    private func deadline(of request: Open) -> Timestamp {
        guard request.isForWorkers else { return request.sentAt + request.wait }
        // It waits once for a worker and once for the report. Its time in line counts while no worker is about.
        let limit = request.isPatient ? .latest : max(request.sentAt, lastWorkerSeen) + workerTimeout * 2 + request.wait
        guard let expiry = request.expiry, !request.subjects.contains(where: begun.contains) else { return limit }
        return min(expiry, limit)
    }

    // MARK: What happens to commands

    /// Hears that a command's outcome has reached the store.
    mutating func stored(id: Bytes, byWorker: Bool) {
        for subject in (id.isDaemonID ? [] : [id]) + (byWorker ? [Self.report(on: id)] : []) {
            let waiting = open.filter { $0.value.subjects.contains(subject) }.keys
            if waiting.isEmpty { problems.append("\(subject) was stored after all its requests had been answered") }
            suspects[subject] = Set(waiting)
        }
    }

    /// Hears of a worker's task, or of a Swift plugin's change.
    mutating func began(_ command: RawJSON) {
        guard let id = command["id"]?.string, !id.isDaemonID,
            let time = command["time"]?.string.flatMap({ Timestamp(rfc3339: $0)?.withoutSteps })
        else { return }
        begun.insert(id)
        // A change's time is cut to milliseconds.
        let latest = time + .milliseconds(1)
        let client = command["client"]?.string ?? Bytes()
        if bans[client, default: []].contains(where: { $0.lowerBound < time && latest < $0.upperBound }) {
            problems.append("\(id) began at \(time), when \(client) had no right to it")
        }
        if let expiry = latestExpiries[id], time > expiry {
            problems.append("\(id) began at \(time), and its sender had given up at \(expiry)")
        }
    }

    mutating func banned(_ client: Bytes, at now: Timestamp) {
        bans[client, default: []].append(now..<Timestamp.latest)
    }

    mutating func allowed(_ client: Bytes, at now: Timestamp) {
        if let ban = bans[client]?.popLast() { bans[client]?.append(ban.lowerBound..<now) }
    }

    private static func report(on id: Bytes) -> Bytes { "the report on " + id }
}
