import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// The whole bus without its sockets, threads or database: requests and commit results go in, and replies, changes and
/// commits come out.
///
/// One thread drives it, over and over: `receive` what has arrived, take a `turn`, hand `nextCommit` to the store, and
/// report back with `finishCommit`. The daemon, the flow tests and the simulation differ only in how they do that.
package final class Node {
    private let context: NodeContext
    private var engine: Engine?
    /// What commands are told while there is no engine.
    private var absence = Fault(.unavailable, "The store is not open yet.")
    private var lastKnown: (bus: Bytes, store: Bytes, head: Int64, idsSince: Timestamp)
    /// What the engine was told of its store, for the one that follows it on a full disk.
    private var provenance = Provenance()
    /// How far the last commit that was in doubt would have taken the store, if it had any change.
    private var doubtfulEnd: (term: Bytes, seq: Int64)?
    private var commitBegan: Int64 = 0

    /// `wake` is called, from any thread, when a use case that was waiting can go on.
    package init(
        registry: Registry, settings: Settings, environment: any Environment, wake: @escaping @Sendable () -> Void
    ) {
        context = NodeContext(registry: registry, settings: settings, environment: environment, wake: wake)
        lastKnown = (Bytes(), Bytes(), 0, environment.time)
    }

    package var statistics: Statistics { context.statistics }
    package var access: Access { context.settings.access }
    package var isOpenToAll: Bool { context.settings.access.isOpen }

    /// Whether it has a store and answers commands, though perhaps only reads.
    package var isLeading: Bool { engine.map { $0.phase != .opening } ?? false }
    package var canCommit: Bool { engine?.phase == .serving }

    /// How far the store has durably come, while this node leads.
    package var mark: HighWaterMark? {
        guard let ledger = engine?.runtime.ledger, isLeading else { return nil }
        return HighWaterMark(store: ledger.identity.store, term: ledger.history.term, head: ledger.journal.synced.seq)
    }

    /// Whether the last commit that was in doubt has turned out to be in the store.
    package var hasCommitThatWasInDoubt: Bool {
        guard let (term, seq) = doubtfulEnd, let ledger = engine?.runtime.ledger else { return false }
        return ledger.history.contains(seq: seq, ofTerm: term, head: ledger.journal.synced.seq)
    }

    /// The result of `bus.stats` for the overseer, without waiting for a commit.
    package var stats: JSON {
        guard let engine, isLeading else { return NodeQueries(context: context).standbyStats(for: .overseer) }
        return engine.stats
    }

    /// Whether there are commands that another turn would start.
    package var hasWork: Bool { engine?.hasWork ?? false }

    /// Whether a use case is waiting for something outside the engine.
    package var hasSuspendedUseCases: Bool { engine?.pipeline.hasSuspendedUseCases ?? false }

    /// Whether a command's schema has an argument of that name. It is `nil` while nobody has described the command.
    package func command(_ command: CommandName, hasArgument name: String) -> Bool? {
        var known = context.registry.description(of: command)
        if context.catalog[command.plugin]?.isSwift == false {
            let announced = engine.flatMap { try? AnnouncedCommands(runtime: $0.runtime).commands(of: command.plugin) }
            known = announced?.first { $0.name == command.name }
        }
        return known.map { $0.schema["properties"].map { $0[name] != nil } ?? true }
    }

    /// Whether that command is secret or, with `nil`, whether any of the plugin's is.
    package func mayBeSecret(plugin: Bytes, command: CommandName?) -> Bool {
        guard let plugin = context.catalog[plugin] else { return true }
        return command.map(plugin.isSecret) ?? plugin.hasSecrets
    }

    package func apply(_ settings: Settings) {
        context.apply(settings)
        engine?.settingsDidChange()
    }

    // MARK: Leading

    /// Recovers from the store. Commands are answered once the first commit has been made.
    package func lead(with store: any StoreReader, provenance: Provenance = Provenance(), progress: () -> Void = {})
        throws(StoreError)
    {
        precondition(engine == nil, "A node leads with one store at a time.")
        self.provenance = provenance
        engine = try Engine(context: context, store: store, provenance: provenance, progress: progress)
    }

    /// Gives up the store, if it has one, and tells commands why they cannot be served.
    package func standBy(because reason: Fault) {
        absence = reason
        answer(retireEngine(isCommitInDoubt: engine?.isCommitting == true))
    }

    /// What the leader's store says of itself, for a standby's `bus.ping`.
    package func observe(bus: Bytes, store: Bytes, head: Int64) {
        lastKnown.bus = bus
        lastKnown.store = store
        lastKnown.head = head
    }

    /// Refuses all that has not run. What has run is still committed and answered; `isSettled` says when.
    package func stop() {
        absence = EngineRuntime.stopping
        engine?.stop()
    }

    package var isSettled: Bool { engine?.isSettled ?? true }

    // MARK: Driving

    /// Takes a request as it came off the wire. `extraBytes` is what the caller holds for it, such as an envelope.
    package func receive(_ body: Bytes, from caller: any Caller, holding extraBytes: Int = 0) {
        do {
            receive(try Request(parsing: body, holding: extraBytes), from: caller)
        } catch {
            account(for: error.command, plugin: error.command.flatMap { context.catalog[$0.plugin] }).tally.count(
                error.fault.code)
            _ = caller.receive(error.fault.reply(id: error.id))
        }
    }

    package func receive(_ request: consuming Request, from caller: any Caller) {
        let plugin = context.catalog[request.command.plugin.unowned]
        let account = plugin?.account ?? account(for: request.command, plugin: nil)
        let pending = PendingRequest(request, from: caller, arrival: context.uptime, account: account)
        guard let engine, engine.phase != .stopping, pending.fitsBudget else { return refuse(request, from: pending) }
        guard plugin == nil, request.command.isBusCommand else {
            return engine.pipeline.enqueue(request, from: pending, plugin: plugin)
        }
        engine.pipeline.enqueue(busCommand: request, from: pending)
    }

    /// Whether a command could be taken now, and leave room for others. A sender that cannot be told `busy` waits for
    /// this.
    package func hasRoom(for request: borrowing Request) -> Bool {
        guard canCommit else { return false }
        let account = account(for: request.command, plugin: context.catalog[request.command.plugin])
        return account.hasRoom(for: request.size + RequestAccount.keptFromInputs)
    }

    /// Notes the time after a sleep. Call it before `receive`.
    package func wakeUp() {
        context.readUptime()
        context.executor.attend()
    }

    /// Does the work that is ready, or a fair share of it.
    package func turn() {
        if let engine { engine.turn() } else { context.executor.runReady {} }
    }

    /// How long the driver may sleep if nothing arrives; `nil` is for ever. Call it last before sleeping.
    package func rest() -> Duration? {
        guard context.executor.rest() else { return .zero }
        return engine?.timeUntilWork
    }

    /// How far a virtual clock can jump without passing a timer, retry or time-out. Routine upkeep does not count.
    package func timeToNextEvent() throws(StoreError) -> Duration? { try engine?.timeUntilEvent() }

    /// The next commit to make, unless one is under way or there is nothing to write.
    package func nextCommit() -> Commit? {
        guard let commit = engine?.nextCommit() else { return nil }
        commitBegan = context.environment.uptime
        return commit
    }

    /// Hears how the commit ended. A full disk is dealt with here. After any other failure, which this throws again,
    /// the node has no store.
    package func finishCommit(_ failure: StoreError?) throws(StoreError) {
        guard let engine else { return }
        context.readUptime()
        guard let failure else {
            statistics.timeCommit(microseconds: context.uptime - commitBegan)
            return engine.didCommit()
        }
        if failure.kind == .full, engine.survivesFullDisk() { return }
        absence = failure.kind == .full ? EngineRuntime.diskFull : Fault(.unavailable, "The store is not available.")
        let goesOn = failure.kind == .full && engine.phase != .stopping
        provenance.mark = mark ?? provenance.mark
        let unanswered = retireEngine(isCommitInDoubt: failure.kind == .inDoubt)
        defer { answer(unanswered) }
        guard goesOn else { throw failure }
        try lead(with: engine.runtime.ledger.store, provenance: provenance)
        self.engine?.waitForRoom(bytes: engine.committingBytes)
    }

    // MARK: Without a store

    private func account(for command: CommandName?, plugin: RegisteredPlugin?) -> RequestAccount {
        guard command?.isBusCommand == true else { return plugin?.account ?? context.accounts.unattributed }
        return command?.text == "bus.batch" ? context.accounts.batches : context.accounts.busCommands
    }

    /// Answers a request that no engine takes.
    @inline(never)
    private func refuse(_ request: Request, from pending: PendingRequest) {
        guard let engine else { return answerWithoutStore(request, from: pending) }
        let subject =
            request.command.isBusCommand
            ? "bus commands are waiting" : "commands are waiting for the plugin \(request.command.plugin)"
        pending.fail(engine.phase == .stopping ? absence : Fault(.busy, "Too many \(subject)."), at: context.uptime)
    }

    /// Drops the engine, and returns the requests that it has not answered.
    private func retireEngine(isCommitInDoubt: Bool) -> [PendingRequest] {
        guard let engine = self.engine.take() else { return [] }
        let ledger = engine.runtime.ledger
        lastKnown = (ledger.identity.bus, ledger.identity.store, ledger.journal.synced.seq, ledger.idsSince)
        if isCommitInDoubt, ledger.journal.sealed.position > ledger.journal.synced.position {
            let end = ledger.journal.sealed.seq
            doubtfulEnd = end > ledger.journal.synced.seq ? (ledger.history.term, end) : nil
        }
        let requests = engine.abandon(isCommitInDoubt: isCommitInDoubt)
        precondition(requests.count == context.accounts.unanswered, "The engine has lost track of a request.")
        return requests
    }

    /// Answers what an engine has left. Reads get a second chance, on a state that owes nothing to the failed commit.
    private func answer(_ unanswered: [PendingRequest]) {
        for pending in unanswered {
            guard let read = pending.replayable else {
                pending.fail(absence, at: context.uptime)
                continue
            }
            if let engine {
                engine.pipeline.enqueue(busCommand: read, from: pending)
            } else {
                answerWithoutStore(read, from: pending)
            }
        }
    }

    private func answerWithoutStore(_ request: Request, from pending: PendingRequest) {
        do throws(Fault) {
            _ = try context.client(of: pending.caller)
            guard request.command.isBusCommand else { throw absence }
            let call = try BusCall(request, pending: pending, context: context)
            guard call.command.traits.onStandby else { throw absence }
            _ = try call.arguments()
            let result = try standbyResult(of: call).raw.text
            pending.answer(
                Buffer.build { $0.appendReply(id: pending.id, result: result) }, error: nil, at: context.uptime)
        } catch {
            pending.fail(error, at: context.uptime)
        }
    }

    private func standbyResult(of call: BusCall) throws(Fault) -> JSON {
        let queries = NodeQueries(context: context)
        switch call.command {
        case .ping:
            return queries.ping(
                bus: lastKnown.bus, store: lastKnown.store, head: lastKnown.head, role: "standby",
                idsSince: lastKnown.idsSince)
        case .describe: return queries.describe { _ in [] }
        case .stats: return queries.standbyStats(for: call.client)
        case .reload: return try context.environment.reload()
        default: throw absence
        }
    }
}
