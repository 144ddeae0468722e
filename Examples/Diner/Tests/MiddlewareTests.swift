import BusbarTesting
import DinerFlows
import DinerStock
import Synchronization
import Testing

@Test(arguments: [(Duration.zero, 2), (.seconds(3600), 0)])
func `a command past the limit is reported, whether it succeeds or is refused`(limit: Duration, expected: Int)
    async throws
{
    let reports = Mutex<[String]>([])
    let stock = Stock.plugin(World())
    let middleware = reportSlowCommands(over: limit) { line in reports.withLock { $0.append(line) } }
    let bus = try TestBus(Wiring(plugins: [stock], middleware: middleware))
    try await bus.send(.restock(quantity: 1), to: stock, key: "tea")
    await #expect(throws: Refusal.self) { try await bus.send(.restock(quantity: 1), to: stock, key: "unheard-of") }
    #expect(reports.withLock { $0.filter { $0.hasPrefix("stock.restock on ") }.count } == expected)
}
