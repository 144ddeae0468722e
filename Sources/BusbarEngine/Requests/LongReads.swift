import BusbarJSON
import BusbarProtocol
import BusbarStore

/// A read that may take too long to be done at once.
protocol LongRead: AnyObject {
    var heldBytes: Int { get }
    /// What to say if it takes too long.
    var advice: String { get }

    /// Does a slice of the work, and returns the result if that was the last.
    func step(as client: Client) throws -> Bytes?
    /// Forgets whatever it has gathered of the entity.
    func didErase(plugin: Bytes, key: Bytes)
}

/// Gives long reads a slice each in turn, between commands.
final class LongReads {
    private let runtime: EngineRuntime
    private let gate: ReplyGate
    private var waiting = Queue<(read: any LongRead, request: PendingRequest)>()
    private var alarm: DeadlineQueue.Alarm?

    private static let limits = (all: 64, perConnection: 16, bytes: 64 << 20)

    init(runtime: EngineRuntime, gate: ReplyGate) {
        self.runtime = runtime
        self.gate = gate
    }

    /// The first slice is done at once, and is all that most need.
    func start(_ read: any LongRead, for call: BusCall) throws {
        if let result = try read.step(as: call.client) {
            runtime.noteBusy()
            return gate.answer(call.pending, result: result)
        }
        let own = waiting.count { $0.request.caller.connection == call.pending.caller.connection }
        guard waiting.count < Self.limits.all, own < Self.limits.perConnection else {
            throw Fault(.busy, "Too many long searches are under way.")
        }
        waiting.append((read, call.pending))
        if alarm == nil { serve(after: .zero) }
    }

    func didErase(plugin: Bytes, key: Bytes) {
        for entry in waiting { entry.read.didErase(plugin: plugin, key: key) }
    }

    func removeAll() -> [PendingRequest] { exchange(&waiting, with: Queue()).map(\.request) }

    private func serve(after pause: Duration) {
        alarm = runtime.deadlines.after(pause) { [unowned self] in
            let pause = gate.isFull ? .milliseconds(1) : runtime.pause(after: serveNext)
            if waiting.isEmpty { alarm = nil } else { serve(after: pause) }
        }
    }

    private func serveNext() {
        guard let (read, request) = waiting.popFirst() else { return }
        do {
            guard runtime.context.uptime - request.arrival < Limit.searchTime.microseconds else {
                throw Fault(.tooLarge, "The search took longer than the limit of \(Limit.searchTime). \(read.advice)")
            }
            if let result = try read.step(as: runtime.context.client(of: request.caller)) {
                return gate.answer(request, result: result)
            }
            guard
                waiting.reduce(read.heldBytes, { $0 + $1.read.heldBytes }) <= Self.limits.bytes
                    || read.heldBytes < 1 << 20
            else { throw Fault(.busy, "The searches that are under way hold too much memory.") }
            waiting.append((read, request))
        } catch {
            gate.fail(request, runtime.context.fault(for: error, in: "A search"))
        }
    }
}
