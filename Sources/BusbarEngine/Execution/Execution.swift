import BusbarJSON
import BusbarProtocol
import BusbarStore

/// One run of a plugin's command, or of a batch of them, from its arrival to its outcome.
final class Execution {
    enum Origin {
        /// The oldest request that still waits for it. Later ones with its id are the `repeats`.
        case client(PendingRequest)
        case followUp(Attempt)
    }

    enum Stage {
        case arrived
        /// It waits for its entity.
        case inLine
        /// Its turn has come, and its use case has not suspended.
        case running
        case suspended(Task<Void, Never>?)
        /// Its outcome is settled, so whatever its use case still does is void.
        case over
    }

    /// What only a command that has to wait needs. One that finishes inline never has any.
    final class Waiting {
        let claim: EntityLocks<Execution>.Claim
        var deadline: DeadlineQueue.Alarm?
        /// Set while a repeat can find it by its id.
        var idPlace: RunningCommands.Place?
        /// Its entity, if that was repaired while the command was on offer to workers.
        var repairedEntity: Entity?
        /// Set if its entity lives on another bus.
        var forward: Forward?
        /// Set if a newer command may take its place. It is kept here, since the command passes to a repeat from
        /// another connection when its own request ends.
        var latestKey: ActiveCommands.LatestKey?

        init(claim: EntityLocks<Execution>.Claim) {
            self.claim = claim
        }
    }

    /// For a batch, the one of its commands that it is at.
    private(set) var request: Request
    private(set) var batch: (Batch, index: Int)?
    private(set) var origin: Origin
    private(set) var stage = Stage.arrived
    /// `nil` if there is no such plugin.
    private(set) var plugin: RegisteredPlugin?
    /// Its sender as it was when the command was admitted. Its id is that client's.
    private(set) var client = Client.nobody
    /// The version of the settings that `plugin` and `client` are from, or 0.
    private(set) var settingsVersion = 0
    /// Once it is secret it stays so, whatever a reload says.
    private(set) var isSecret = false
    /// The key of its entity's row, from its admission on.
    private(set) var entityKey = Bytes()
    let entityFingerprint: UInt32?
    /// The fingerprint of its id, if a client chose that.
    private(set) var idFingerprint: UInt32?
    /// Set if the daemon made its id.
    private(set) var ticket: Ticket?
    /// The time that its use case was given.
    private(set) var time = Timestamp(microseconds: 0)
    private(set) var repeats: [PendingRequest] = []
    private(set) var waiting: Waiting?
    private(set) var workerTask: WorkerTask?

    @inline(__always)
    init(
        _ request: consuming Request, from pending: PendingRequest, plugin: RegisteredPlugin?,
        entityFingerprint: UInt32?
    ) {
        self.request = request
        self.plugin = plugin
        self.entityFingerprint = entityFingerprint
        origin = .client(pending)
    }

    init(_ attempt: Attempt, context: NodeContext) {
        let followUp = attempt.followUp
        request = Request(followUp)
        origin = .followUp(attempt)
        plugin = context.catalog[followUp.plugin]
        ticket = followUp.ticket
        entityFingerprint = attempt.queued.entityFingerprint
    }

    convenience init(_ batch: Batch, from pending: PendingRequest, context: NodeContext) {
        let index = batch.firstForWorkers(in: context.catalog) ?? 0
        self.init(
            batch.steps[index], from: pending, plugin: context.catalog[batch.steps[index].command.plugin],
            entityFingerprint: nil)
        self.batch = (batch, index)
        entityKey = batch.entityKeys[index]
    }

    /// The request as it was sent.
    var original: Request { batch?.0.request ?? request }
    var originalID: Bytes { batch?.0.request.id ?? request.id }
    var entityKeys: [Bytes] { batch?.0.entityKeys ?? [entityKey] }

    var attempt: Attempt? { if case .followUp(let attempt) = origin { attempt } else { nil } }
    var isOver: Bool { if case .over = stage { true } else { false } }

    /// The requests that wait for its outcome, oldest first.
    var requests: [PendingRequest] { if case .client(let first) = origin { [first] + repeats } else { [] } }

    /// Like going through `requests`, without making an array.
    @inline(__always)
    func forEachRequest(_ body: (PendingRequest) -> Void) {
        guard case .client(let first) = origin else { return }
        body(first)
        repeats.forEach(body)
    }

    var firstRequest: PendingRequest? { if case .client(let first) = origin { first } else { nil } }

    /// Whether it goes on waiting for a worker past the time-out. An input without a reply does, since nobody would
    /// send it again, until it takes room for lack of which its socket is paused.
    var outwaitsWorkers: Bool { isInput && !requests.contains(where: \.isCrowded) }

    /// Whether nobody waits for its reply.
    var isInput: Bool { attempt == nil && !requests.contains(where: \.caller.hearsReplies) }

    /// The name of the listed client whose command it is, or nothing. A schedule's firing is the command of the client
    /// that set it.
    var sender: Bytes {
        guard let attempt, attempt.followUp.isSchedule else { return client.name }
        return attempt.followUp.client
    }

    /// For the log.
    var label: String { "\(request.command) on \(request.key.string.quoted) (id \(request.id.string.quoted))" }

    // MARK: Who and what it is

    /// Takes the sender as these settings name it.
    @inline(__always)
    func identify(as client: Client, settingsVersion: Int, idFingerprint: UInt32?) {
        self.client = client
        self.settingsVersion = settingsVersion
        self.idFingerprint = idFingerprint
        if plugin?.isSecret(request.command) == true { isSecret = true }
    }

    /// Takes its plugin from a newer catalog.
    func findPlugin(in catalog: PluginCatalog) {
        plugin = catalog[request.command.plugin]
        if plugin?.isSecret(request.command) == true { isSecret = true }
    }

    /// Hears from a link's home that the command is secret.
    func markSecret() { isSecret = true }

    func admit(entityKey: Bytes) { self.entityKey = entityKey }

    /// Gives a command without an id one.
    func name(_ id: Bytes, ticket: Ticket) {
        self.ticket = ticket
        request.id = id
        batch?.0.name(id)
        if case .client(let first) = origin { first.name(id) }
    }

    /// Takes its sender's last word on its data, before it leaves.
    func settleData() {
        guard let data = firstRequest?.caller.reviseData() else { return }
        request.data = data
        workerTask?.description.replaceData(with: data)
    }

    func join(_ repeated: PendingRequest) { repeats.append(repeated) }

    /// Goes on for only these of its requests.
    func keep(_ requests: [PendingRequest]) {
        origin = .client(requests[0])
        repeats = Array(requests.dropFirst())
    }

    // MARK: Its stages

    func wait(holding claim: EntityLocks<Execution>.Claim) {
        precondition(waiting == nil, "A command claims its entity once.")
        waiting = Waiting(claim: claim)
        if case .arrived = stage { stage = .inLine }
    }

    @inline(__always)
    func begin(at time: Timestamp) {
        self.time = time
        switch stage {
        case .arrived, .inLine: stage = .running
        case .running, .suspended, .over: preconditionFailure("A command begins once.")
        }
    }

    func suspend(in task: Task<Void, Never>?) {
        guard case .running = stage else { preconditionFailure("Only a running command suspends.") }
        stage = .suspended(task)
    }

    /// Moves a batch on to one of its commands.
    func focus(on index: Int, in catalog: PluginCatalog) {
        guard let (batch, _) = batch else { preconditionFailure("Only a batch has several commands.") }
        workerTask.take()?.finish(.failed)
        self.batch?.index = index
        request = batch.steps[index]
        entityKey = batch.entityKeys[index]
        plugin = catalog[request.command.plugin]
    }

    func offer(as task: WorkerTask) { workerTask = task }

    /// Makes sure that nothing more comes of its use case.
    @inline(__always)
    func end() {
        let last = exchange(&stage, with: .over)
        entityKey = Bytes()
        switch last {
        case .suspended(let task): task?.cancel()
        case .over: preconditionFailure("A command ends once.")
        case .arrived, .inLine, .running: break
        }
    }
}
