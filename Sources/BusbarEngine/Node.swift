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
    private let bus: Bus
    private var engine: Engine?
    /// What commands are told while there is no engine.
    private var absence = Fault(.unavailable, "The store is not open yet.")
    private var lastKnown: (store: Bytes, head: Int64, idsSince: Timestamp)
    private var commitBegan: Int64 = 0

    /// `wake` is called, from any thread, when a use case that was waiting can go on.
    package init(
        registry: Registry, settings: Settings, environment: any Environment, wake: @escaping @Sendable () -> Void
    ) {
        bus = Bus(registry: registry, settings: settings, environment: environment, wake: wake)
        lastKnown = (Bytes(), 0, environment.time)
    }

    package var statistics: Statistics { bus.statistics }
    package var access: Access { bus.settings.access }

    /// Whether it has a store and answers commands, though perhaps only reads.
    package var isLeading: Bool { engine.map { $0.phase != .opening } ?? false }
    package var canCommit: Bool { engine?.phase == .serving }

    /// What a heartbeat says.
    package var head: (store: Bytes, seq: Int64)? {
        guard let engine, isLeading else { return nil }
        return (engine.ledger.identity.store, engine.ledger.journal.synced.seq)
    }

    /// The result of `bus.stats`, without waiting for a commit.
    package var stats: JSON { isLeading ? engine?.stats ?? bus.stats : bus.stats }

    /// Whether commands come faster than they are committed, so that senders which can wait should.
    package var isBacklogged: Bool { engine.map { $0.outbox.isFull && bus.isHalfFull } ?? false }

    /// Whether there are commands that another turn would start.
    package var hasWork: Bool { engine?.hasRunnableWork ?? false }

    /// Whether a use case is waiting for something outside the engine.
    package var hasSuspendedUseCases: Bool { engine?.hasSuspendedUseCases ?? false }

    /// Whether a command's schema has an argument of that name. A worker's command that has no schema may have any.
    package func command(_ command: CommandName, hasArgument name: String) -> Bool {
        let isSwift = bus.registry[command.plugin]?.workers == nil
        let known =
            isSwift
            ? bus.registry.description(of: command)
            : try? engine?.catalog(of: command.plugin).first { $0.name == command.name }
        return known?.schema["properties"].map { $0[name] != nil } ?? true
    }

    package func apply(_ settings: Settings) {
        bus.apply(settings)
        engine?.settingsDidChange()
    }

    // MARK: Leading

    /// Recovers from the store. Commands are answered once the first commit has been made.
    package func lead(with store: any StoreReader, lineage: Bytes = Bytes(), progress: () -> Void = {})
        throws(StoreError)
    {
        precondition(engine == nil, "A node leads with one store at a time.")
        engine = try Engine(bus: bus, store: store, lineage: lineage, progress: progress)
    }

    /// Gives up the store, if it has one, and tells commands why they cannot be served.
    package func standBy(because reason: Fault) {
        absence = reason
        retireEngine(with: engine?.isCommitting == true ? Self.unknownOutcome : reason).forEach(answerWithoutStore)
    }

    /// What the leader's store says of itself, for a standby's `bus.ping`.
    package func observe(store: Bytes, head: Int64) {
        (lastKnown.store, lastKnown.head) = (store, head)
    }

    /// Refuses all that has not run. What has run is still committed and answered; `isSettled` says when.
    package func stop() {
        absence = Fault(.unavailable, "The daemon is stopping.")
        engine?.stop(with: absence)
    }

    package var isSettled: Bool { engine?.isSettled ?? true }

    // MARK: Driving

    /// Takes a request as it came off the wire. `extraBytes` is what the caller holds for it, such as an envelope.
    package func receive(_ body: Bytes, from caller: any Caller, holding extraBytes: Int = 0) {
        do {
            receive(try Request(parsing: body, holding: extraBytes), from: caller)
        } catch {
            let tally = error.command.flatMap { bus.registry[$0.plugin]?.tally } ?? statistics.unattributed
            statistics.count(error.fault.code, in: error.command?.isBusCommand == true ? nil : tally)
            _ = caller.receive(error.fault.reply(id: error.id))
        }
    }

    package func receive(_ request: consuming Request, from caller: any Caller) {
        let plugin = bus.registry[request.command.plugin.unowned]
        let job = Job(request, for: plugin, caller: caller, arrival: bus.uptime)
        guard let engine else { return answerWithoutStore(job) }
        do throws(Fault) {
            guard engine.phase != .stopping else { throw absence }
            try bus.admit(job)
            engine.enqueue(job)
        } catch {
            bus.deliver(error, to: job)
        }
    }

    /// Notes the time after a sleep. Call it before `receive`.
    package func wakeUp() {
        bus.uptime = bus.environment.uptime
        bus.strand.attend()
    }

    /// Does the work that is ready, or a fair share of it.
    package func turn() {
        bus.uptime = bus.environment.uptime
        if let engine { engine.turn() } else { bus.strand.runReady {} }
    }

    /// How long the driver may sleep if nothing arrives; `nil` is for ever. Call it last before sleeping.
    package func rest() -> Duration? {
        guard bus.strand.rest() else { return .zero }
        return engine?.patience
    }

    /// How far a virtual clock can jump without passing a timer, retry or time-out. Routine upkeep does not count.
    package func timeToNextEvent() throws(StoreError) -> Duration? {
        guard let engine else { return nil }
        let alarm = engine.agenda.next(besides: engine.upkeep).map {
            Duration.microseconds($0 - bus.environment.uptime)
        }
        let timer = try engine.followUps.timers.earliest().map { $0 - bus.environment.time }
        return [alarm, timer].compactMap(\.self).min().map { max($0, .microseconds(1)) }
    }

    /// The next commit to make, unless one is under way or there is nothing to write.
    package func nextCommit() -> Commit? {
        guard let commit = engine?.nextCommit() else { return nil }
        commitBegan = bus.environment.uptime
        return commit
    }

    /// Hears how the commit ended. A full disk is dealt with here. After any other failure, which this throws again,
    /// the node has no store.
    package func finishCommit(_ failure: StoreError?) throws(StoreError) {
        guard let engine else { return }
        bus.uptime = bus.environment.uptime
        guard let failure else {
            statistics.commitTimes.add(microseconds: bus.uptime - commitBegan)
            return engine.didCommit()
        }
        if failure.kind == .full, engine.survivesFullDisk() { return }
        absence = failure.kind == .full ? Engine.diskFull : Fault(.unavailable, "The store is not available.")
        let (store, lineage, lostBytes) = (engine.ledger.store, engine.ledger.identity.lineage, engine.committingBytes)
        let wasStopping = engine.phase == .stopping
        let reads = retireEngine(with: failure.kind == .inDoubt ? Self.unknownOutcome : absence)
        // Reads get a second chance, on a state that owes nothing to the failed commit.
        defer {
            for job in reads {
                if let engine = self.engine { engine.enqueue(job) } else { answerWithoutStore(job) }
            }
        }
        guard failure.kind == .full, !wasStopping else { throw failure }
        try lead(with: store, lineage: lineage)
        self.engine?.waitForRoom(bytes: lostBytes)
    }

    // MARK: Without a store

    private static var unknownOutcome: Fault {
        Fault(.unknownOutcome, "The commit may or may not have happened. Send the command again with the same id.")
    }

    /// Fails every command in the engine, and returns the reads.
    private func retireEngine(with fault: Fault) -> [Job] {
        guard let engine = self.engine.take() else { return [] }
        lastKnown = (engine.ledger.identity.store, engine.ledger.journal.synced.seq, engine.ledger.idsSince)
        return engine.abandon(with: fault)
    }

    private func answerWithoutStore(_ job: Job) {
        do throws(Fault) {
            let client = try bus.client(of: job)
            guard job.request.command.isBusCommand else { throw absence }
            let command = try BusCommand(job.request, from: client)
            guard [.ping, .describe, .stats, .reload].contains(command) else { throw absence }
            _ = try Arguments(job.request.data, known: [])
            let result: JSON =
                switch command {
                case .ping:
                    .ping(store: lastKnown.store, head: lastKnown.head, role: "standby", idsSince: lastKnown.idsSince)
                case .describe: bus.describe { _ in [] }
                case .stats: bus.stats
                default: try bus.environment.reload()
                }
            bus.deliver(
                Buffer.build { $0.appendReply(id: job.request.id) { $0.append(value: result) } }, to: job, error: nil)
        } catch {
            bus.deliver(error, to: job)
        }
    }
}
