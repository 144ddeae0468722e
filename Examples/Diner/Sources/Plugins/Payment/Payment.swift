import BusbarKit
import DinerDomain

/// An order's payment, under the order's key. It is an entity of its own so that the slow gateway holds up nothing
/// else.
public enum Payment {
    public typealias Environment = ChargeUseCase & RefundUseCase

    public enum Event: Codable, Equatable, Sendable {
        case charge(customer: String, cents: Int)
        case refund
    }

    public enum Notice: Codable, Equatable, Sendable {
        case charged
        case refunded
    }

    public static func plugin(_ environment: any Environment) -> some Plugin<Event, Notice> {
        PaymentPlugin(environment: environment)
    }
}

struct PaymentPlugin: Plugin {
    struct State: Codable, Equatable {
        var cents = 0
        var receipt: String?
        var refunded = false
    }

    enum Effect: Equatable {
        case charged(cents: Int, receipt: String)
        case refunded
    }

    static let name = "payment"
    static let initialState = State()
    static let commands: [Command<Payment.Event>] = []

    let environment: any Payment.Environment

    /// If the gateway throws, so does this, and the bus tries again later under the same id.
    func transform(_ event: Payment.Event, in state: State, context: CommandContext) async throws -> Decision<Self> {
        switch event {
        case .charge(let customer, let cents):
            switch try await environment.charge(customer, cents: cents, idempotencyKey: context.id) {
            case .approved(let receipt): return [.charged(cents: cents, receipt: receipt)]
            case .declined(let reason): throw Refusal("declined", reason)
            }
        case .refund:
            guard let receipt = state.receipt, !state.refunded else { return [] }
            try await environment.refund(receipt: receipt)
            return [.refunded]
        }
    }

    static func apply(_ effect: Effect, to state: inout State) {
        switch effect {
        case .charged(let cents, let receipt): (state.cents, state.receipt) = (cents, receipt)
        case .refunded: state.refunded = true
        }
    }

    static func announce(_ effect: Effect) -> Payment.Notice? { effect == .refunded ? .refunded : .charged }
}
