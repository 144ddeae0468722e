public enum ChargeOutcome: Equatable, Sendable {
    case approved(receipt: String)
    case declined(reason: String)
}

/// Someone else's slow service. A throw means that it failed, and may be asked again with the same key.
public protocol PaymentGateway: Sendable {
    func charge(_ customer: String, cents: Int, idempotencyKey: String) async throws -> ChargeOutcome
    func refund(receipt: String) async throws
}

public protocol PaymentGatewayHolder: Sendable {
    var gateway: any PaymentGateway { get }
}

public protocol ChargeUseCase: Sendable {
    func charge(_ customer: String, cents: Int, idempotencyKey: String) async throws -> ChargeOutcome
}

extension ChargeUseCase where Self: PaymentGatewayHolder {
    public func charge(_ customer: String, cents: Int, idempotencyKey: String) async throws -> ChargeOutcome {
        cents == 0
            ? .approved(receipt: "") : try await gateway.charge(customer, cents: cents, idempotencyKey: idempotencyKey)
    }
}

public protocol RefundUseCase: Sendable {
    func refund(receipt: String) async throws
}

extension RefundUseCase where Self: PaymentGatewayHolder {
    public func refund(receipt: String) async throws {
        if !receipt.isEmpty { try await gateway.refund(receipt: receipt) }
    }
}
