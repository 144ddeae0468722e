import BusbarJSON
import BusbarProtocol

/// Decides whether a command may begin now: its plugin is there, its sender has the right, and has not given up.
///
/// That is asked whenever a command has waited: for its entity, in the middleware, or for a worker. Each request with
/// the command's id is judged alone, and the command goes on for as long as one of them is left.
struct Clearance {
    let runtime: EngineRuntime
    let gate: ReplyGate

    /// Answers the requests that can no longer have the command run. Throws if none is left.
    @inline(__always)
    func require(for execution: Execution) throws(Fault) {
        if case .client(let first) = execution.origin, execution.settingsVersion == runtime.context.settingsVersion,
            first.expiry?.hasPassed(in: runtime) != true
        {
            return
        }
        try review(execution)
    }

    /// Like `require`, but looks at every request.
    @inline(never)
    func review(_ execution: Execution) throws(Fault) {
        try requirePlugin(for: execution)
        let verdicts = execution.requests.map { (request: $0, objection: objection(to: $0, of: execution)) }
        guard verdicts.contains(where: { $0.objection != nil }) else { return }
        // If none is left, the last ends with the command.
        let kept = verdicts.filter { $0.objection == nil }
        let last = kept.isEmpty ? verdicts.last : nil
        for case (let request, let objection?) in verdicts where request !== last?.request {
            gate.failAtOnce(request, objection)
        }
        execution.keep(last.map { [$0.request] } ?? kept.map(\.request))
        if let objection = last?.objection { throw objection }
    }

    /// Whether a command that has begun may go to another worker. Its requests stay, since the first may yet report.
    func allowsAnotherWorker(for execution: Execution) -> Bool {
        guard (try? requirePlugin(for: execution)) != nil else { return false }
        return execution.attempt != nil || execution.requests.contains { objection(to: $0, of: execution) == nil }
    }

    /// When the last of its requests expires, if they all do.
    func expiry(of execution: Execution) -> Timestamp? {
        if let expiry = execution.attempt?.followUp.expiry, expiry > 0 { return runtime.clock.time(ofSteady: expiry) }
        var last = execution.firstRequest?.expiry?.time(in: runtime)
        for repeated in execution.repeats {
            last = last.flatMap { soFar in repeated.expiry.map { max(soFar, $0.time(in: runtime)) } }
        }
        return last
    }

    private func requirePlugin(for execution: Execution) throws(Fault) {
        let context = runtime.context
        let command = execution.request.command
        execution.findPlugin(in: context.catalog)
        guard let plugin = execution.plugin else {
            // Parking the timer that ends a ttl or a lease would leave it standing when the plugin is back.
            let isDisabled = context.settings.disabledPlugins.contains(command.plugin.string)
            guard isDisabled, let timer = execution.attempt?.followUp, OverdueTimers.covers(timer) else {
                throw context.catalog.unknown(command)
            }
            throw Fault(.unavailable, "The plugin \(command.plugin) is disabled.")
        }
        if let followUp = execution.attempt?.followUp {
            guard !followUp.hasExpired(by: runtime.clock) else { throw Fault(.expired, GivingUp.expired.message) }
            // A plugin may send private commands, and needs no right.
            guard followUp.isSchedule else { return }
            try context.settings.access.client(named: followUp.client).requireRight(toSend: command)
        }
        guard plugin.offers(command.name) else { throw context.catalog.unknown(command) }
    }

    private func objection(to request: PendingRequest, of execution: Execution) -> Fault? {
        if let expiry = request.expiry, expiry.hasPassed(in: runtime) {
            guard execution.waiting?.forward?.isInDoubt == true else { return expiry.fault(in: runtime) }
            return Fault(
                .unknownOutcome, "The command has expired, and its home could not be asked whether it has run.")
        }
        do {
            let client = try runtime.context.client(of: request.caller)
            try execution.batch?.0.requireRights(of: client)
            try client.requireRight(toSend: execution.request.command)
            return nil
        } catch {
            return error
        }
    }
}
