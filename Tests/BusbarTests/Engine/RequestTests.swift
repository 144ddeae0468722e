import BusbarJSON
import BusbarProtocol
import BusbarStore
import BusbarTesting
import CounterPlugin
import Testing

@testable import BusbarEngine

/// The owners of a request's reply.
final class RequestTests {
    private let environment = VirtualEnvironment()
    private let context: NodeContext
    private let runtime: EngineRuntime
    private let gate: ReplyGate
    private var replies: [JSON] = []

    init() throws {
        context = NodeContext(
            registry: try Registry(Wiring(plugins: [Counter()])), settings: Settings(), environment: environment
        ) {}
        runtime = try EngineRuntime(context: context, store: MemoryStore(), provenance: Provenance()) {}
        runtime.enter(.serving)
        gate = ReplyGate(runtime: runtime)
    }

    private var codes: [JSON?] { replies.map { $0["error"]?["code"] } }

    private func request(_ id: Bytes = "", from connection: Int = 0) -> PendingRequest {
        var request = Request(command: CommandName(trusted: "counter.add"), key: "k", data: .emptyObject)
        request.id = id
        let caller = DirectCaller(connection: connection) { [unowned self] in replies.append(JSON($0)) }
        return PendingRequest(request, from: caller, arrival: 0, account: context.accounts.account(of: "counter"))
    }

    private func commit(meanwhile: () -> Void = {}) {
        #expect(runtime.ledger.seal() != nil)
        gate.seal()
        meanwhile()
        _ = runtime.ledger.didCommit()
        gate.release()
    }

    @Test func `an error says that nothing was stored only if nothing can have been`() {
        let (fresh, stored, undone) = (request(), request(), request())
        stored.noteRecord(at: 5)
        undone.noteRecord(at: 6)
        for pending in [fresh, stored, undone] {
            pending.forgetRecords(after: 5)
            pending.fail(Fault(.unavailable, "No store."), at: 0)
        }
        #expect(codes == ["unavailable", "unknown_outcome", "unavailable"])
    }

    @Test func `a reply gives back all that its request was charged`() {
        let pending = request()
        pending.charge(bytes: Limit.waitingBytes)
        #expect(!pending.fitsBudget && pending.isOverdrawn && context.accounts.unanswered == 1)
        pending.fail(Fault(.busy, "Too much."), at: 0)
        #expect(context.accounts.bytes == 0 && context.accounts.unanswered == 0)
    }

    @Test func `a reply waits for the records before it, and for no later one`() {
        gate.answer(request("at once"), result: "1")
        runtime.ledger.write { _ in }
        gate.answer(request("first"), result: "2")
        #expect(replies.count == 1)
        commit {
            gate.fail(request("second"), Fault(.conflict, "Too late."))
            runtime.ledger.write { _ in }
            gate.answer(request("third"), result: "3")
        }
        #expect(replies.map { $0["id"] } == ["at once", "first", "second"])
        #expect(gate.removeAll().map(\.id) == ["third"])
    }

    @Test func `a leader in doubt shows nothing before another commit`() {
        environment.isLeadCertain = false
        gate.answer(request(), result: "1")
        #expect(replies.isEmpty)
        commit()
        #expect(replies.map { $0["result"] } == [1])
    }

    @Test func `expires_ms is measured, and expires follows the clock`() throws {
        let measured = try #require(Expiry(at: nil, after: 1000, arrival: 0))
        let dated = try #require(Expiry(at: environment.time + .seconds(60), after: nil, arrival: 0))
        environment.stepClock(by: .seconds(3600))
        _ = runtime.readClocks()
        #expect(!measured.hasPassed(in: runtime) && dated.hasPassed(in: runtime))
        environment.advance(by: .milliseconds(1001))
        _ = runtime.readClocks()
        #expect(measured.hasPassed(in: runtime))
    }

    @Test func `connections take turns in the inbox, and each keeps its order`() {
        var inbox = Inbox()
        let ping = Request(command: CommandName(trusted: "bus.ping"), key: "", data: .emptyObject)
        let flood = (0..<100).map { Bytes("\($0)") }
        for pending in flood.map({ request($0, from: 1) }) + [request("light", from: 2)] {
            inbox.append(.busCommand(ping, pending), from: pending.caller)
        }
        var taken: [Bytes] = []
        while let entry = inbox.next() { taken += entry.requests.map(\.id) }
        #expect(taken.firstIndex(of: "light") == 32 && taken.filter { $0 != "light" } == flood && !inbox.hasReady)
    }
}
