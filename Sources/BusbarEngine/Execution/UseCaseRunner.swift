import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// Takes a command through the middleware and its use case, be that a Swift plugin's or a worker's.
final class UseCaseRunner {
    private let runtime: EngineRuntime
    private let broker: WorkerBroker
    private let active: ActiveCommands
    private let clearance: Clearance
    private let middleware: Middleware?
    private let coders: Coders

    init(runtime: EngineRuntime, gate: ReplyGate, broker: WorkerBroker, active: ActiveCommands) {
        self.runtime = runtime
        self.broker = broker
        self.active = active
        clearance = Clearance(runtime: runtime, gate: gate)
        middleware = runtime.context.registry.middleware
        coders = runtime.context.coders
    }

    @inline(__always)
    func run(_ execution: Execution, on entity: Entity) async throws -> UseCaseOutcome {
        let context = CommandContext(
            key: execution.request.key, id: execution.request.id, client: execution.sender,
            meta: execution.request.meta,
            time: execution.time, version: Int(entity.version))
        guard middleware == nil else { return try await runInMiddleware(execution, on: entity, context: context) }
        return try await useCase(execution, on: entity, context: context)
    }

    @inline(never)
    private func runInMiddleware(_ execution: Execution, on entity: Entity, context: CommandContext) async throws
        -> UseCaseOutcome
    {
        let invocation = Invocation(
            command: execution.request.command.text, data: execution.isSecret ? nil : execution.request.data,
            context: context, isFollowUp: execution.attempt?.followUp.isSchedule == false)
        var outcome: Result<UseCaseOutcome, any Error>?
        try await middleware?(invocation) {
            if outcome == nil {
                do {
                    guard !execution.isOver else { throw CancellationError() }
                    if case .suspended = execution.stage { try clearance.require(for: execution) }
                    outcome = .success(try await useCase(execution, on: entity, context: context))
                } catch {
                    outcome = .failure(error)
                }
            }
            _ = try outcome?.get()
        }
        guard let outcome else { throw PluginFault("The middleware neither called next nor threw.") }
        return try outcome.get()
    }

    @inline(__always)
    private func useCase(_ execution: Execution, on entity: Entity, context: CommandContext) async throws
        -> UseCaseOutcome
    {
        guard case .swift(let host) = execution.plugin?.service else {
            return try await askWorkers(execution, on: entity)
        }
        let command = EncodedCommand(
            name: execution.request.command.name.unowned, data: execution.request.data, state: entity.state)
        return try await host.run(command, context, coders)
    }

    @inline(never)
    private func askWorkers(_ execution: Execution, on entity: Entity) async throws -> UseCaseOutcome {
        let task = try offer(execution, on: entity)
        active.didChangeHands(execution)
        // Only a middleware runs more of the application's code after the report, or can suspend then.
        defer { if middleware != nil { active.didChangeHands(execution) } }
        return try await runtime.context.executor.suspend { continuation in
            task.whenSettled { continuation.resume(with: $0) }
        }
    }

    @inline(__always)
    func goesStraightToWorkers(_ execution: Execution) -> Bool {
        execution.plugin?.isForWorkers == true && middleware == nil && execution.batch == nil
    }

    func offer(_ execution: Execution, on entity: Entity) throws(Fault) -> WorkerTask {
        guard execution.plugin?.isForWorkers == true else {
            throw Fault(.unavailable, "The plugin \(execution.request.command.plugin) is no longer served by workers.")
        }
        try Fault.rejectRepeats(in: execution.request.data)
        let description = TaskDescription(
            request: execution.request, state: entity.state, version: entity.version, sender: execution.sender,
            followUp: execution.attempt?.followUp, time: execution.batch == nil ? nil : execution.time)
        let arrival = execution.batch?.index ?? 0 > 0 ? runtime.deadlines.now : execution.firstRequest?.arrival ?? 0
        let task = broker.offer(description, of: execution, arrival: arrival, owner: self)
        execution.offer(as: task)
        return task
    }
}

extension UseCaseRunner: WorkerTask.Owner {
    func didChangeHands(_ command: AnyObject) { active.didChangeHands(unsafeDowncast(command, to: Execution.self)) }

    func outwaitsWorkers(_ command: AnyObject) -> Bool { unsafeDowncast(command, to: Execution.self).outwaitsWorkers }

    func clearHandOut(of command: AnyObject) -> WorkerTask.Permission {
        let execution = unsafeDowncast(command, to: Execution.self)
        if execution.workerTask?.wasHandedOut == true {
            guard clearance.allowsAnotherWorker(for: execution) else { return .withheld }
        } else {
            do { try clearance.require(for: execution) } catch {
                active.fail(execution, error)
                return .withheld
            }
            execution.settleData()
        }
        return .granted(expires: clearance.expiry(of: execution))
    }
}

extension Entity {
    @inline(__always)
    var state: EncodedState? {
        exists ? EncodedState(view: view, hidden: hidden, schemaVersion: Int(schemaVersion)) : nil
    }
}
