/// Something that can be ordered.
public struct MenuItem: Codable, Equatable, Sendable {
    public let sku: String
    public let cents: Int

    public init(sku: String, cents: Int) {
        self.sku = sku
        self.cents = cents
    }
}

/// How many of something: 1 to a million. Any other number fails to decode, and so never reaches a use case.
public struct Quantity: Codable, Equatable, Sendable, ExpressibleByIntegerLiteral {
    public let count: Int

    public init(integerLiteral count: Int) {
        self.count = count
    }

    public init(from decoder: any Decoder) throws {
        let container = try decoder.singleValueContainer()
        count = try container.decode(Int.self)
        guard (1...1_000_000).contains(count) else {
            throw DecodingError.dataCorruptedError(in: container, debugDescription: "must be from 1 to 1000000.")
        }
    }

    public func encode(to encoder: any Encoder) throws {
        try count.encode(to: encoder)
    }
}

/// One line of an order.
public struct OrderItem: Codable, Equatable, Sendable {
    public let sku: String
    public let quantity: Quantity

    public init(sku: String, quantity: Quantity) {
        self.sku = sku
        self.quantity = quantity
    }
}

public protocol MenuRepository: Sendable {
    func item(sku: String) async throws -> MenuItem?
}

public protocol MenuRepositoryHolder: Sendable {
    var menu: any MenuRepository { get }
}

public protocol IsOnMenuUseCase: Sendable {
    func isOnMenu(_ sku: String) async throws -> Bool
}

extension IsOnMenuUseCase where Self: MenuRepositoryHolder {
    public func isOnMenu(_ sku: String) async throws -> Bool { try await menu.item(sku: sku) != nil }
}

public enum Quote: Equatable, Sendable {
    case total(cents: Int)
    case unknown(sku: String)
}

public protocol QuoteUseCase: Sendable {
    func quote(_ items: [OrderItem]) async throws -> Quote
}

extension QuoteUseCase where Self: MenuRepositoryHolder {
    public func quote(_ items: [OrderItem]) async throws -> Quote {
        var total = 0
        for item in items {
            guard let price = try await menu.item(sku: item.sku)?.cents else { return .unknown(sku: item.sku) }
            total += price * item.quantity.count
        }
        return .total(cents: total)
    }
}
