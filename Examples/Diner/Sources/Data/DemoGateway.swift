import DinerDomain

/// Stands in for a payment provider. It takes its time, and can be told to decline or to fail.
public struct DemoGateway: PaymentGateway {
    public enum Behaviour: String, Codable, Sendable {
        case approve
        case decline
        case fail
    }

    private let behaviour: Behaviour
    private let delay: Duration

    public init(_ behaviour: Behaviour, delay: Duration) {
        self.behaviour = behaviour
        self.delay = delay
    }

    public func charge(_ customer: String, cents: Int, idempotencyKey: String) async throws -> ChargeOutcome {
        try await answer()
        return behaviour == .approve
            ? .approved(receipt: "receipt-\(idempotencyKey)") : .declined(reason: "The card was declined.")
    }

    public func refund(receipt: String) async throws {
        try await answer()
    }

    private func answer() async throws {
        if delay > .zero { try await Task.sleep(for: delay) }
        guard behaviour != .fail else { throw DataError(description: "The payment gateway is down.") }
    }
}
