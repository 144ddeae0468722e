import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// Takes commands to a link's home, in their order and many at a time, and records what became of them.
///
/// The home keeps each entity's commands apart, so they hold no entity here.
final class LinkSender {
    private let settings: Settings.Link
    private let runtime: EngineRuntime
    private let connection: HomeConnection
    private let reader: LinkReader
    private let parts: Forward.Parts
    private let bus: Bytes
    private var serial = 0
    /// Those that have ended stay in these two until they are met.
    private var waiting = Queue<Forward>()
    /// Follow-ups whose departure is not yet durable.
    private var departing = Queue<Forward>()
    private var sent: [Int: Forward] = [:]
    private var sentBytes = 0
    private var answered: [Forward] = []
    /// Follow-ups that the home could not take just now.
    private var deferred: [Forward] = []

    private static let window = (commands: 4096, bytes: 8 << 20)
    private static let catchUpTime = Duration.seconds(30)

    init(
        _ settings: Settings.Link, runtime: EngineRuntime, connection: HomeConnection, reader: LinkReader,
        parts: Forward.Parts
    ) {
        self.settings = settings
        self.runtime = runtime
        self.connection = connection
        self.reader = reader
        self.parts = parts
        bus = runtime.ledger.identity.bus
    }

    private var canSend: Bool {
        connection.isConnected && reader.isFollowing && sent.count + answered.count < Self.window.commands
            && sentBytes < Self.window.bytes
    }

    private var hasDeparted: Bool {
        departing.first?.departurePosition ?? .max <= runtime.ledger.journal.synced.position
    }

    var hasWork: Bool { (!waiting.isEmpty || hasDeparted) && canSend }

    func add(_ execution: Execution, after earlier: Forward?) throws(Fault) {
        serial += 1
        let forward = try Forward(execution, serial: serial, over: settings.name, from: bus, after: earlier)
        if !forward.isPatient, let since = connection.downSince,
            runtime.context.uptime - since > Forward.patience.microseconds
        {
            throw Fault(.unavailable, "The link \(settings.name) is down.")
        }
        parts.active.hold(forward)
        waiting.append(forward)
    }

    // MARK: Sending

    func work() {
        for _ in 0..<512 where canSend {
            guard let forward = hasDeparted ? departing.popFirst() : waiting.popFirst() else { break }
            guard forward.isWaiting else { continue }
            do { try send(forward) } catch { parts.active.fail(forward.execution, after: error) }
        }
        reader.writer.isRemembering = !sent.isEmpty || !answered.isEmpty
    }

    private func send(_ forward: Forward) throws {
        let execution = forward.execution
        if !forward.isInDoubt { try parts.clearance.require(for: execution) }
        if let attempt = execution.attempt, attempt.followUp.departure == 0 {
            forward.departurePosition = parts.followUps.noteDeparture(of: attempt)
            parts.active.didMove(forward)
            return departing.append(forward)
        }
        execution.findPlugin(in: runtime.context.catalog)
        if execution.request.id.isEmpty {
            let (ticket, id) = runtime.ids.next(at: runtime.ledger.begin().position)
            execution.name(id, ticket: ticket)
        }
        let request = forward.request(
            over: settings,
            expect: try execution.request.expect.map { try homeVersion(for: $0, of: execution) },
            expiry: parts.clearance.expiry(of: execution), in: runtime)
        forward.stage = .sent
        execution.forEachRequest { $0.isAway = true }
        parts.active.didMove(forward)
        sent[forward.serial] = forward
        sentBytes += request.count
        connection.ask(request) { [unowned self, size = request.count] reply in
            sentBytes -= size
            guard sent.removeValue(forKey: forward.serial) != nil, !forward.isOver else { return }
            try take(reply, to: forward)
        }
    }

    /// A command that expects another version than the copy's still goes home, since it may be a repeat. It goes with a
    /// version that no entity has.
    private func homeVersion(for expected: Int64, of execution: Execution) throws(StoreError) -> Int64 {
        guard try runtime.ledger.rows.entity(at: execution.entityKey).version == expected else { return .max }
        return expected == 0 ? 0 : try reader.writer.homeVersion(of: execution.entityKey) ?? .max
    }

    // MARK: Replies

    private func take(_ reply: HomeReply, to forward: Forward) throws(LinkProblem) {
        let execution = forward.execution
        let fault = reply.isOK ? nil : reply.fault
        // The home may have made the command secret since it last described it.
        if reply.isSecret { execution.markSecret() }
        switch fault?.code {
        case nil, .conflict:
            let seq = reply.seq ?? reply.version ?? reply.error["version"]?.integer ?? 0
            forward.stage = .answered(reply, awaiting: seq, since: runtime.context.uptime)
            answered.append(forward)
            if seq <= reader.place.seq { concludeCaughtUp() }
        case .refused:
            execution.begin(at: runtime.commandTime)
            let reason = reply.error["reason"]?.string?.string ?? ""
            parts.recorder.conclude(execution, after: Refusal(reason, fault?.message ?? ""))
        case .notLeader:
            if forward.isPatient {
                sent[forward.serial] = forward
            } else {
                fail(forward, Fault(.unavailable, "The link \(settings.name) is down."))
            }
            try reply.requireSuccess()
        case .busy where forward.isPatient, .unavailable where forward.isPatient,
            .unknownOutcome where forward.isPatient:
            putBack(forward)
            deferred.append(forward)
        default:
            fail(forward, reply.fault)
        }
    }

    /// Ends a command with an error of the home's, which is sure to mean that this sending stored nothing.
    private func fail(_ forward: Forward, _ fault: Fault) {
        // Rights are judged before an id is looked up, so that error says nothing of an earlier sending.
        let staysInDoubt = fault.code == .idExpired || fault.code == .forbidden && forward.isInDoubt
        if !staysInDoubt { forward.execution.attempt?.setDeparture(0) }
        forward.execution.forEachRequest { $0.isAway = false }
        parts.active.fail(forward.execution, fault, hadItsChance: fault.code == .internal)
    }

    /// Records the outcomes whose changes have been copied.
    func concludeCaughtUp() {
        guard !answered.isEmpty else { return }
        for forward in exchange(&answered, with: []) {
            guard case .answered(let reply, let seq, _) = forward.stage else { continue }
            guard seq <= reader.place.seq else {
                answered.append(forward)
                continue
            }
            do { try conclude(forward, with: reply, at: seq) } catch {
                lose(forward, "Its outcome could not be recorded here.")
            }
        }
    }

    private func conclude(_ forward: Forward, with reply: HomeReply, at homeSeq: Int64) throws {
        let execution = forward.execution
        guard reply.isOK else {
            let version = try runtime.ledger.rows.entity(at: execution.entityKey).version
            let conflict = Fault.conflict(expected: execution.request.expect ?? 0, version: version)
            return fail(
                forward, conflict ?? Fault(.conflict, "The entity has been deleted at its home.", ["version": 0]))
        }
        let seq = homeSeq == 0 ? 0 : try reader.writer.localSeq(of: homeSeq, entityKey: execution.entityKey)
        try parts.recorder.conclude(execution, with: reply, copiedAt: seq)
    }

    // MARK: Trouble

    private func putBack(_ forward: Forward) {
        (forward.stage, forward.isInDoubt) = (.waiting, true)
        parts.active.didMove(forward)
    }

    /// Deals with a command that was sent, and of which no more will be heard.
    private func lose(_ forward: Forward, _ cause: String) {
        guard !forward.isOver else { return }
        guard forward.isPatient else {
            return parts.active.fail(forward.execution, Fault(.unavailable, cause), atOnce: true)
        }
        putBack(forward)
        deferred.append(forward)
    }

    /// Hears that no reply will come, or that the copy will not catch up with one.
    func loseAll() {
        let lost = exchange(&sent, with: [:]).values + exchange(&answered, with: [])
        if !connection.isOpen { sentBytes = 0 }
        for forward in lost.sorted(by: { $0.serial < $1.serial }) {
            lose(forward, "The link \(settings.name) lost its home.")
        }
        resumeDeferred()
    }

    func tick() {
        let oldest = runtime.context.uptime - Self.catchUpTime.microseconds
        for forward in answered where !forward.isPatient {
            guard case .answered(_, _, let since) = forward.stage, since < oldest || !connection.isConnected else {
                continue
            }
            lose(forward, "The link \(settings.name) is behind its home.")
        }
        answered.removeAll(where: \.isOver)
        if !connection.isConnected {
            for forward in sent.values.sorted(by: { $0.serial < $1.serial }) where !forward.isPatient {
                lose(forward, "The home of the link \(settings.name) is silent.")
            }
        }
        if !canSend { waiting.removeAll(where: \.isOver) }
        resumeDeferred()
    }

    private func resumeDeferred() {
        guard !deferred.isEmpty else { return }
        let earlier = exchange(&deferred, with: []).sorted { $0.serial < $1.serial }
        for forward in earlier + exchange(&waiting, with: Queue()) { waiting.append(forward) }
    }

    /// Ends all its commands, since the link is being removed or replaced. Follow-ups are tried again.
    func end() {
        for forward in Array(exchange(&departing, with: Queue())) + exchange(&waiting, with: Queue())
        where !forward.isOver {
            parts.active.fail(forward.execution, Fault(.unavailable, "The link \(settings.name) has been changed."))
        }
    }
}
