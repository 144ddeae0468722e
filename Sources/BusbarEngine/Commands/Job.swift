import BusbarJSON
import BusbarProtocol
import BusbarStore

/// A command in the engine, from its arrival to its reply: a client's request, or one attempt at a follow-up.
final class Job {
    var request: Request
    /// `nil` for a follow-up.
    let caller: (any Caller)?
    /// The uptime at which it came.
    let arrival: Int64
    /// `nil` for a bus command, or if there is no such plugin.
    let plugin: Served?
    var client = Client.nobody
    /// The ``Bus/settingsVersion`` under which `client` was found, or 0.
    var clientVersion = 0
    /// The key of its entity's row, while it runs or waits for that entity.
    var entity = Bytes()
    var entityFingerprint: UInt32?
    /// That of its id, as an id of `client`.
    var idFingerprint: UInt32?
    /// Set if the daemon made its id.
    var ticket: Ticket?
    var attempt: Attempt?
    /// The bytes that it counts for against the limits on waiting.
    var charge = 0
    /// Whether its outcome is settled, so that whatever its use case still does is void.
    var isOver = false
    var didWrite = false
    /// Whether its reply is the outcome of an earlier command that is already durable.
    var repeatsSyncedOutcome = false

    // The rest is for a command that has to wait.

    /// Whether it is in the schedule, behind its entity or in possession of it.
    var isScheduled = false
    var isWithWorkers = false
    /// Requests with the same id that came while it ran.
    var repeats: [Job] = []
    var task: Task<Void, Never>?
    var deadline: Agenda.Alarm?
    var whenOver: (() -> Void)?
    var ifUndelivered: (() -> Void)?

    init(_ request: consuming Request, for plugin: Served?, caller: (any Caller)?, arrival: Int64) {
        self.request = request
        self.plugin = plugin
        self.caller = caller
        self.arrival = arrival
    }

    /// Whether running it a second time would do no harm.
    var isRead: Bool { request.command.isBusCommand && !didWrite && request.command.text != "bus.work" }

    var isSecret: Bool { plugin?.hasSecrets == true && plugin?.isSecret(request.command.name) == true }

    /// Whether a plugin sent it. A schedule's firing is a command of the client that set it.
    var isFollowUp: Bool { attempt?.followUp.isSchedule == false }

    /// The name of the listed client whose command it is, or nothing.
    var sender: Bytes {
        guard let attempt, attempt.followUp.isSchedule else { return client.name }
        return attempt.followUp.client
    }

    /// For the log.
    var label: String { "\(request.command) on \(request.key.string.quoted) (id \(request.id.string.quoted))" }
}

/// Makes the tickets and ids of commands that come without one.
final class Minter {
    /// Random for each engine.
    let term: Bytes
    private let journal: Journal
    private var last = Ticket(due: 0, position: 0, serial: 0)

    init(term: UInt64, journal: Journal) {
        self.term = Buffer.build { $0.append(base36: term) }
        self.journal = journal
    }

    func mint(due: Int64 = 0) -> (ticket: Ticket, id: Bytes) {
        let position = journal.end.position + 1
        last = Ticket(due: due, position: position, serial: position == last.position ? last.serial &+ 1 : 0)
        return (last, last.id(term: term))
    }
}
