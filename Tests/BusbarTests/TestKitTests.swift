import BusbarTesting
import CounterPlugin
import Testing

struct TestKitTests {
    /// Adds prices up, less a discount from some price on.
    struct Till: Plugin {
        enum Event: Codable { case sell(price: Int) }

        static let name = "till"
        static let initialState = 0
        static let commands = [Command(Event.sell(price: 1), "")]

        var discountFrom = 50
        var refusesFrom = Int.max

        func transform(_ event: Event, in state: Int, context: CommandContext) throws -> Decision<Self> {
            guard case .sell(let price) = event, price < refusesFrom else { throw Refusal("dear", "") }
            return Decision(
                [price - (price >= discountFrom ? 5 : 0)],
                result: "\(context.client ?? "") \(context.meta["at"] ?? "") \(context.isRehearsal)")
        }

        static func apply(_ effect: Int, to state: inout Int) { state += effect }
    }

    @Test func `a rehearsal counts the changes that another version would make otherwise`() async throws {
        let bus = try TestBus(Wiring(plugins: [Till()]))
        for price in [10, 30, 40, 60] { try await bus.send(.sell(price: price), to: Till(), key: "t") }
        try await bus.bus("put", ["plugin": "till", "key": "t", "state": 0, "expect": 4])
        #expect(try await bus.rehearse(Till()) == ["same": 4, "different": 0, "failed": 0, "skipped": 1])
        #expect(try await bus.rehearse(Till(discountFrom: 30))["different"] == 2)
        #expect(try await bus.rehearse(Till(refusesFrom: 60))["different"] == 1)
        #expect(bus.changes.count == 5)
    }

    @Test func `a batch that is refused at its end leaves nothing`() async throws {
        let till = Till(refusesFrom: 100)
        let bus = try TestBus(Wiring(plugins: [till]))
        func sales(_ prices: Int...) throws -> [BatchCommand] {
            try prices.map { try BatchCommand(.sell(price: $0), to: till, key: "t") }
        }
        #expect(try await bus.batch(sales(1, 2)).map { $0["state"] } == [1, 3])
        await #expect(throws: Refusal.self) { try await bus.batch(sales(4, 100)) }
        #expect(try await bus.state(of: till, key: "t") == 3 && bus.changes.count == 2)
    }

    @Test func `a follow-up crosses a link once, though the line drops and both buses restart`() async throws {
        let (probe, counter) = (Probe(), WorkerPlugin<Counter.Event, Counter.Notice>("counter"))
        let site = try TestBus(Wiring(plugins: [Counter()]))
        let routes = probe.route(to: counter) { key, _ in [Send(.add(amount: 5), to: "north/\(key)")] }
        let centre = try TestBus(
            Wiring(plugins: [probe], coordinator: routes), links: [.init("north", to: site, plugin: "counter")])
        site.isReachable = false
        try await centre.send(.send(to: "", times: 0), to: probe, key: "k")
        try await centre.advance(by: .seconds(10))
        #expect(site.changes.isEmpty)
        for bus in [site, centre] { try await bus.restart() }
        site.isReachable = true
        try await centre.advance(by: .seconds(120))
        #expect(site.changes.map { $0["state"] } == [["value": 5]])
        #expect(try await centre.state(of: counter, key: "north/k") == ["value": 5])
    }

    @Test func `a scenario gives its client and meta to the use case`() async {
        await Scenario(Till(), client: "kiosk", meta: ["at": "door"], isRehearsal: true).when(.sell(price: 1))
            .then(result: "kiosk door true")
    }
}
