import BusbarKit
import DinerDomain

/// How much there is of each sku. The key is the sku.
public enum Stock {
    public typealias Environment = IsOnMenuUseCase

    public enum Event: Codable, Equatable, Sendable {
        case restock(quantity: Quantity)
        case reserve(order: String, quantity: Int)
        case release(quantity: Int)
    }

    public enum Notice: Codable, Equatable, Sendable {
        case reserved(order: String, quantity: Int)
    }

    public static func plugin(_ environment: any Environment) -> some Plugin<Event, Notice> {
        StockPlugin(environment: environment)
    }
}

struct StockPlugin: Plugin {
    struct State: Codable, Equatable {
        var available = 0
    }

    enum Effect: Equatable {
        case added(Int)
        case taken(Int, order: String)
    }

    static let name = "stock"
    static let initialState = State()
    static let commands: [Command<Stock.Event>] = [Command(.restock(quantity: 10), "Adds to what is available.")]

    let environment: any Stock.Environment

    func transform(_ event: Stock.Event, in state: State, context: CommandContext) async throws -> Decision<Self> {
        switch event {
        case .restock(let quantity):
            guard try await environment.isOnMenu(context.key) else {
                throw Refusal("unknown_sku", "That is not on the menu.")
            }
            return [.added(quantity.count)]
        case .reserve(let order, let quantity):
            guard quantity <= state.available else { throw Refusal("short", "Only \(state.available) are available.") }
            return [.taken(quantity, order: order)]
        case .release(let quantity):
            return [.added(quantity)]
        }
    }

    static func apply(_ effect: Effect, to state: inout State) {
        switch effect {
        case .added(let quantity): state.available += quantity
        case .taken(let quantity, _): state.available -= quantity
        }
    }

    static func announce(_ effect: Effect) -> Stock.Notice? {
        if case .taken(let quantity, let order) = effect { .reserved(order: order, quantity: quantity) } else { nil }
    }
}
