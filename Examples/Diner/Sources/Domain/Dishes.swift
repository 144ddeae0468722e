public struct Restaurant: Codable, Equatable, Sendable {
    public let name: String
    public let cuisine: String

    public init(name: String, cuisine: String) {
        self.name = name
        self.cuisine = cuisine
    }
}

public struct Dish: Codable, Equatable, Sendable {
    public let name: String
    public let restaurant: String
    public let cents: Int

    public init(name: String, restaurant: String, cents: Int) {
        self.name = name
        self.restaurant = restaurant
        self.cents = cents
    }
}

public struct DishQuery: Codable, Hashable, Sendable {
    public let text: String
    /// Counted from 1.
    public let page: Int

    /// Queries that differ only in case and spacing are the same.
    public init(text: String, page: Int) {
        self.text = text.lowercased().split(whereSeparator: \.isWhitespace).joined(separator: " ")
        self.page = page
    }
}

public struct DishPage: Codable, Equatable, Sendable {
    public let dishes: [Dish]
    /// How many pages the query has.
    public let pages: Int

    public init(dishes: [Dish], pages: Int) {
        self.dishes = dishes
        self.pages = pages
    }
}

public protocol DishRepository: Sendable {
    func restaurants() async throws -> [Restaurant]
    /// The last answer to this query, without asking the source.
    func cached(_ query: DishQuery) async -> DishPage?
    func fresh(_ query: DishQuery) async throws -> DishPage
}

public protocol DishRepositoryHolder: Sendable {
    var dishes: any DishRepository { get }
}

public protocol ListRestaurantsUseCase: Sendable {
    func listRestaurants() async throws -> [Restaurant]
}

extension ListRestaurantsUseCase where Self: DishRepositoryHolder {
    public func listRestaurants() async throws -> [Restaurant] {
        try await dishes.restaurants().sorted { $0.name < $1.name }
    }
}

public protocol RecallDishesUseCase: Sendable {
    func recallDishes(_ query: DishQuery) async -> DishPage?
}

extension RecallDishesUseCase where Self: DishRepositoryHolder {
    public func recallDishes(_ query: DishQuery) async -> DishPage? { await dishes.cached(query) }
}

public protocol SearchDishesUseCase: Sendable {
    /// `nil` if the source is down.
    func searchDishes(_ query: DishQuery) async -> DishPage?
}

extension SearchDishesUseCase where Self: DishRepositoryHolder {
    public func searchDishes(_ query: DishQuery) async -> DishPage? { try? await dishes.fresh(query) }
}
