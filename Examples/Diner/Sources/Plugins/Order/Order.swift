import BusbarKit
import DinerDomain

/// An order, from being placed to being delivered or cancelled.
public enum Order {
    public typealias Environment = QuoteUseCase

    public enum Event: Codable, Equatable, Sendable {
        case place(customer: String, items: [OrderItem])
        case prepare
        case deliver
        case cancel
        case reserved(sku: String, quantity: Int)
        case paid
        /// An item is short, the payment was declined, or none came in time.
        case fail(reason: String)
    }

    public enum Notice: Codable, Equatable, Sendable {
        case needed(sku: String, quantity: Int)
        case paymentDue(customer: String, cents: Int)
        case confirmed
        case preparing
        case delivered
        case cancelled(reason: String)
        case returned(sku: String, quantity: Int)
        case refundDue
    }

    /// An order that is still unpaid after `patience` is cancelled.
    public static func plugin(_ environment: any Environment, patience: Duration) -> some Plugin<Event, Notice> {
        OrderPlugin(environment: environment, patience: patience)
    }
}

struct OrderPlugin: Plugin {
    enum Status: String, Codable {
        case pending, confirmed, preparing, delivered, cancelled
    }

    struct State: Codable, Equatable {
        var status = Status.pending
        var customer = ""
        var cents = 0
        /// Quantities by sku.
        var items: [String: Int] = [:]
        var reserved: [String: Int] = [:]
        var reason: String?
    }

    enum Effect: Equatable {
        case placed(customer: String, items: [String: Int], cents: Int)
        case held(sku: String, quantity: Int)
        /// Something that the world is to hear of, too.
        case announced(Order.Notice)
    }

    static let name = "order"
    static let initialState = State()
    static let commands: [Command<Order.Event>] = [
        Command(
            .place(customer: "table-4", items: [OrderItem(sku: "tea", quantity: 2)]),
            "Reserves the items, charges for them and confirms."),
        Command(.prepare, "Starts cooking a confirmed order."),
        Command(.deliver, "Hands a prepared order over."),
        Command(.cancel, "Gives back the stock and the money, unless cooking has begun."),
    ]

    let environment: any Order.Environment
    let patience: Duration

    func transform(_ event: Order.Event, in state: State, context: CommandContext) async throws -> Decision<Self> {
        if case .place(let customer, let items) = event {
            guard !context.exists else { throw Refusal("exists", "This order has already been placed.") }
            return try await place(items, for: customer)
        }
        guard context.exists else { throw Refusal("no_order", "There is no such order.") }
        switch (event, state.status) {
        case (.reserved(let sku, let quantity), .pending):
            let isLast = state.reserved.count + 1 == state.items.count
            let due = Effect.announced(.paymentDue(customer: state.customer, cents: state.cents))
            return Decision([.held(sku: sku, quantity: quantity)] + (isLast ? [due] : []))
        case (.paid, .pending): return Decision([.announced(.confirmed)], timers: [.cancel("unpaid")])
        case (.prepare, .confirmed): return [.announced(.preparing)]
        case (.deliver, .preparing): return [.announced(.delivered)]
        case (.fail(let reason), .pending): return cancel(state, because: reason)
        case (.cancel, .pending), (.cancel, .confirmed): return cancel(state, because: "cancelled")
        // Answers that were on their way when the order was cancelled.
        case (.reserved(let sku, let quantity), _): return [.announced(.returned(sku: sku, quantity: quantity))]
        case (.paid, _): return [.announced(.refundDue)]
        case (.fail, _), (.cancel, .cancelled): return []
        default: throw Refusal("wrong_status", "The order is \(state.status).")
        }
    }

    private func place(_ items: [OrderItem], for customer: String) async throws -> Decision<Self> {
        guard (1...100).contains(items.count) else { throw Refusal("item_count", "An order has 1 to 100 items.") }
        switch try await environment.quote(items) {
        case .unknown(let sku):
            throw Refusal("unknown_sku", "\(sku) is not on the menu.")
        case .total(let cents):
            let wanted = Dictionary(items.map { ($0.sku, $0.quantity.count) }, uniquingKeysWith: +)
            let needs = wanted.sorted(by: <).map { Effect.announced(.needed(sku: $0.key, quantity: $0.value)) }
            return Decision(
                [.placed(customer: customer, items: wanted, cents: cents)] + needs,
                timers: [.set("unpaid", .fail(reason: "unpaid"), after: patience)])
        }
    }

    private func cancel(_ state: State, because reason: String) -> Decision<Self> {
        let returns = state.reserved.sorted(by: <).map { Order.Notice.returned(sku: $0.key, quantity: $0.value) }
        let notices = [.cancelled(reason: reason)] + returns + (state.status == .confirmed ? [.refundDue] : [])
        return Decision(notices.map(Effect.announced), timers: [.cancel("unpaid")])
    }

    static func apply(_ effect: Effect, to state: inout State) {
        switch effect {
        case .placed(let customer, let items, let cents):
            (state.customer, state.items, state.cents) = (customer, items, cents)
        case .held(let sku, let quantity): state.reserved[sku] = quantity
        case .announced(.confirmed): state.status = .confirmed
        case .announced(.preparing): state.status = .preparing
        case .announced(.delivered): state.status = .delivered
        case .announced(.cancelled(let reason)):
            (state.status, state.reason, state.reserved) = (.cancelled, reason, [:])
        case .announced: break
        }
    }

    static func announce(_ effect: Effect) -> Order.Notice? {
        if case .announced(let notice) = effect { notice } else { nil }
    }
}
