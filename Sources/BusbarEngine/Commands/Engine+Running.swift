import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// The second part of a command's way: through the middleware and its use case, which may suspend.
extension Engine {
    /// How many commands one turn starts before sockets and store get their share of the thread.
    private static let turnBudget = 2048

    var hasRunnableWork: Bool {
        !outbox.isFull && (!inbox.isEmpty || !schedule.resumable.isEmpty || phase == .serving && followUps.hasReady)
    }

    var hasSuspendedUseCases: Bool { schedule.holders.contains { $0.task != nil && !$0.isWithWorkers } }

    /// One task runs command after command. If a use case suspends, that task stays with it and a new one goes on.
    func runCommands() {
        schedule.budget = Self.turnBudget
        repeat {
            if schedule.budget > 0, hasRunnableWork {
                schedule.runner = bus.strand.start { await self.runUntilSuspended() }
            }
            bus.strand.runReady(afterEach: noteSuspension)
        } while schedule.budget > 0 && hasRunnableWork
        // A worker's report, taken just now, has resumed its command.
        bus.strand.runReady(afterEach: noteSuspension)
    }

    private func runUntilSuspended() async {
        while let (job, entity) = nextToRun() {
            schedule.inline = (job, entity.view.count + entity.hidden.count)
            do { conclude(job, on: entity, with: try await run(job, on: entity)) } catch { conclude(job, after: error) }
            guard schedule.inline?.job === job else { return }
            schedule.inline = nil
        }
    }

    /// Control has come back with a use case still unfinished, so from now on its entity and id must be kept for it.
    private func noteSuspension() {
        guard let (job, stateBytes) = schedule.inline.take() else { return }
        job.task = schedule.runner.take()
        schedule.hold(for: job)
        if let attempt = job.attempt {
            followUps.charge(stateBytes, to: attempt)
        } else {
            bus.charge(stateBytes, to: job)
        }
        if !job.isWithWorkers { startDeadline(of: job) }
    }

    private func startDeadline(of job: Job) {
        job.deadline = agenda.after(Limit.useCaseTime) { [unowned self] in
            bus.environment.log(.warning, "\(job.label) ran for longer than \(Limit.useCaseTime), and is given up.")
            fail(job, Fault(.unavailable, "The use case ran out of time."), wasAttempt: true)
        }
    }

    // MARK: The use case

    @inline(__always)
    private func run(_ job: Job, on entity: Entity) async throws -> Verdict {
        let context = CommandContext(
            key: job.request.key, id: job.request.id, client: job.sender, meta: job.request.meta, time: time,
            version: Int(entity.version))
        guard bus.registry.middleware == nil else {
            return try await runInMiddleware(job, on: entity, context: context)
        }
        return try await useCase(job, on: entity, context: context)
    }

    @inline(never)
    private func runInMiddleware(_ job: Job, on entity: Entity, context: CommandContext) async throws -> Verdict {
        let invocation = Invocation(
            command: job.request.command.text, data: job.isSecret ? nil : job.request.data, context: context,
            isFollowUp: job.isFollowUp)
        var outcome: Result<Verdict, any Error>?
        try await bus.registry.middleware?(invocation) {
            if outcome == nil {
                do { outcome = .success(try await useCase(job, on: entity, context: context)) } catch {
                    outcome = .failure(error)
                }
            }
            _ = try outcome?.get()
        }
        guard let outcome else { throw PluginFault("The middleware neither called next nor threw.") }
        return try outcome.get()
    }

    @inline(__always)
    private func useCase(_ job: Job, on entity: Entity, context: CommandContext) async throws -> Verdict {
        guard !job.isOver else { throw CancellationError() }
        guard case .swift(let host) = job.plugin?.service else {
            return try await askWorkers(job, state: entity.state, version: entity.version)
        }
        let command = EncodedCommand(name: job.request.command.name, data: job.request.data, state: entity.state)
        return try await host.run(command, context, bus.coders)
    }

    @inline(never)
    private func askWorkers(_ job: Job, state: EncodedState?, version: Int64) async throws -> Verdict {
        guard let plugin = job.plugin, plugin.workers != nil else { throw bus.registry.unknown(job.request.command) }
        try Fault.rejectRepeats(in: job.request.data)
        // The desk has its own time limits, and no worker can crash this process.
        agenda.cancel(job.deadline)
        job.isWithWorkers = true
        if let attempt = job.attempt { followUps.crashGuard.leave(attempt) }
        defer {
            job.isWithWorkers = false
            if !job.isOver { startDeadline(of: job) }
            if !job.isOver, let attempt = job.attempt { followUps.crashGuard.enter(attempt) }
        }
        return try await desk.perform(job, of: plugin, state: state, version: version)
    }
}

extension Entity {
    @inline(__always)
    fileprivate var state: EncodedState? {
        exists ? EncodedState(view: view, hidden: hidden, schemaVersion: Int(schemaVersion)) : nil
    }
}
