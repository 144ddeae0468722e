import BusbarTesting
import DinerData
import DinerDomain
import DinerFlows
import DinerOrder
import DinerPayment
import DinerSearch
import DinerStock
import Testing

struct OrderFlowTests {
    let orders: some Plugin<Order.Event, Order.Notice> = Order.plugin(World(), patience: .seconds(300))
    let stock: some Plugin<Stock.Event, Stock.Notice> = Stock.plugin(World())

    /// A bus with 10 teas, on which an order for some has been placed.
    func placing(_ quantity: Quantity, gateway: DemoGateway.Behaviour) async throws -> TestBus {
        let payments = Payment.plugin(World(gateway: DemoGateway(gateway, delay: .zero)))
        let flows = Coordinator {
            stockFlow(orders, stock)
            paymentFlow(orders, payments)
        }
        let bus = try TestBus(Wiring(plugins: [orders, stock, payments], coordinator: flows))
        try await bus.send(.restock(quantity: 10), to: stock, key: "tea")
        try await bus.send(
            .place(customer: "c", items: [OrderItem(sku: "tea", quantity: quantity)]), to: orders, key: "o")
        return bus
    }

    func outcome(on bus: TestBus) async throws -> [JSON?] {
        let order = try await bus.state(of: orders, key: "o")
        return [order["reason"] ?? order["status"], try await bus.state(of: stock, key: "tea")["available"]]
    }

    @Test func `a paid order is confirmed, and cancelling it gives stock and money back`() async throws {
        let bus = try await placing(3, gateway: .approve)
        try await bus.advance(by: .seconds(3600))
        #expect(try await outcome(on: bus) == ["confirmed", 7])
        try await bus.send(.cancel, to: orders, key: "o")
        #expect(try await outcome(on: bus) == ["cancelled", 10])
        #expect(bus.changes.last { $0["plugin"] == "payment" }?["state"]?["refunded"] == true)
    }

    @Test func `a short item or a declined card cancels the order`() async throws {
        #expect(try await outcome(on: placing(11, gateway: .approve)) == ["short", 10])
        #expect(try await outcome(on: placing(3, gateway: .decline)) == ["declined", 10])
    }

    @Test func `an order that stays unpaid times out, even across a restart`() async throws {
        let bus = try await placing(3, gateway: .fail)
        try await bus.advance(by: .seconds(299))
        try await bus.restart()
        #expect(try await outcome(on: bus) == ["pending", 7])
        try await bus.advance(by: .seconds(1))
        #expect(try await outcome(on: bus) == ["unpaid", 10])
    }
}

struct SearchFlowTests {
    /// The source and the number of dishes in each state that a subscriber sees.
    func screens(page: UInt16, endpoint: String?, cache: DishCache) async throws -> [String] {
        let world = World(dishes: CatalogueRepository(endpoint: endpoint, cache: cache))
        let (search, lookup) = (Search.plugin(world), Lookup.plugin(world))
        let bus = try TestBus(Wiring(plugins: [search, lookup], coordinator: searchFlow(search, lookup)))
        try await bus.send(.query(text: "Soup", page: page), to: search, key: "s")
        return bus.changes.filter { $0["plugin"] == "search" }.map { change in
            "\(change["state"]?["source"]?.string ?? "") \(change["state"]?["results"]?["dishes"]?.array?.count ?? 0)"
        }
    }

    @Test func `the cached answer comes first and the fresh one second, or stands if the source is down`() async throws
    {
        let cache = DishCache()
        #expect(try await screens(page: 1, endpoint: nil, cache: cache) == ["none 0", "catalogue 5"])
        #expect(try await screens(page: 2, endpoint: nil, cache: cache) == ["none 0", "catalogue 1"])
        #expect(try await screens(page: 1, endpoint: nil, cache: cache) == ["cache 5", "catalogue 5"])
        #expect(try await screens(page: 1, endpoint: "inproc://nobody", cache: cache) == ["cache 5", "cache 5"])
    }
}
