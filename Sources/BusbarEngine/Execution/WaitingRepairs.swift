import BusbarJSON
import BusbarProtocol
import BusbarStore

/// The `bus.put` requests that wait for a command which has begun on their entity.
final class WaitingRepairs {
    private struct Waiter {
        let request: Request
        let pending: PendingRequest
        let expiry: DeadlineQueue.Alarm?
    }

    private let runtime: EngineRuntime
    private let gate: ReplyGate
    private var waiters: [Bytes: [Waiter]] = [:]

    init(runtime: EngineRuntime, gate: ReplyGate) {
        self.runtime = runtime
        self.gate = gate
    }

    func add(_ request: Request, from pending: PendingRequest, for entityKey: Bytes) {
        let alarm = pending.expiry.map { expiry in
            runtime.deadlines.at(expiry.uptime(in: runtime)) { [unowned self] in
                waiters[entityKey]?.removeAll { $0.pending === pending }
                gate.failAtOnce(pending, expiry.fault(in: runtime))
            }
        }
        waiters[entityKey, default: []].append(Waiter(request: request, pending: pending, expiry: alarm))
    }

    var isEmpty: Bool { waiters.isEmpty }

    /// Those that waited for the command's entity, oldest first.
    func take(after execution: Execution) -> [Inbox.Entry] {
        if let (batch, _) = execution.batch { return batch.entityKeys.flatMap(take) }
        return take(Entity.key(plugin: execution.request.command.plugin, key: execution.request.key))
    }

    func removeAll() -> [Inbox.Entry] { waiters.keys.sorted().flatMap(take) }

    private func take(_ entityKey: Bytes) -> [Inbox.Entry] {
        (waiters.removeValue(forKey: entityKey) ?? []).map { waiter in
            runtime.deadlines.cancel(waiter.expiry)
            return .busCommand(waiter.request, waiter.pending)
        }
    }
}

extension Request {
    /// Why it may not run on that entity, if it expects another version.
    @inline(__always)
    func conflict(with entity: borrowing Entity) -> Fault? {
        guard let expect else { return nil }
        return .conflict(expected: expect, version: entity.version)
    }
}

extension Fault {
    /// `nil` if they are the same.
    static func conflict(expected: Int64, version: Int64) -> Fault? {
        guard expected != version else { return nil }
        return Fault(.conflict, "The entity's version is \(version), not \(expected).", ["version": JSON(version)])
    }
}
