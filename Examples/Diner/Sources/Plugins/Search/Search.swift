import BusbarKit
import DinerDomain

/// One customer's search screen. A query shows what is cached at once, and asks for the fresh answer, which comes
/// later.
public enum Search {
    public typealias Environment = ListRestaurantsUseCase & RecallDishesUseCase

    public enum Event: Codable, Equatable, Sendable {
        case restaurants
        case query(text: String, page: UInt16? = nil)
        /// `page` is `nil` if the catalogue is down.
        case answered(request: String, page: DishPage?)
    }

    public enum Notice: Codable, Equatable, Sendable {
        case asked(request: String, query: DishQuery)
    }

    public static func plugin(_ environment: any Environment) -> some Plugin<Event, Notice> {
        SearchPlugin(environment: environment)
    }
}

struct SearchPlugin: Plugin {
    enum Source: String, Codable {
        case none, cache, catalogue
    }

    struct State: Codable, Equatable {
        var query: DishQuery?
        var results: DishPage?
        var source = Source.none
        /// The request whose answer is awaited. An answer to any other has been superseded.
        var awaiting: String?
        /// The last ten queries that the catalogue answered, newest first.
        var recent: [String] = []
    }

    enum Effect: Equatable {
        case asked(request: String, DishQuery, cached: DishPage?)
        case found(DishPage)
        case gaveUp
    }

    static let name = "search"
    static let initialState = State()
    static let commands: [Command<Search.Event>] = [
        Command(.restaurants, "Returns the restaurants."),
        Command(.query(text: "soup", page: 1), "Searches dishes: the cached answer first, then the fresh one."),
    ]

    let environment: any Search.Environment

    func transform(_ event: Search.Event, in state: State, context: CommandContext) async throws -> Decision<Self> {
        switch event {
        case .restaurants:
            return Decision(result: try await environment.listRestaurants())
        case .query(let text, let page):
            guard page != 0, text.utf8.count <= 200 else {
                throw Refusal("bad_query", "Pages count from 1, and a query has at most 200 bytes.")
            }
            let query = DishQuery(text: text, page: Int(page ?? 1))
            return [.asked(request: context.id, query, cached: await environment.recallDishes(query))]
        case .answered(let request, let page):
            return request == state.awaiting ? [page.map(Effect.found) ?? .gaveUp] : []
        }
    }

    static func apply(_ effect: Effect, to state: inout State) {
        switch effect {
        case .asked(let request, let query, let cached):
            (state.awaiting, state.query, state.results, state.source) = (
                request, query, cached, cached == nil ? .none : .cache
            )
        case .found(let page):
            let text = state.query?.text ?? ""
            (state.awaiting, state.results, state.source) = (nil, page, .catalogue)
            state.recent = Array(([text] + state.recent.filter { $0 != text }).prefix(10))
        case .gaveUp:
            state.awaiting = nil
        }
    }

    static func announce(_ effect: Effect) -> Search.Notice? {
        if case .asked(let request, let query, _) = effect { .asked(request: request, query: query) } else { nil }
    }
}
