import BusbarKit
import DinerDomain

/// One request to the catalogue, under that request's id, so that a newer search never waits behind an older one.
public enum Lookup {
    public typealias Environment = SearchDishesUseCase

    public enum Event: Codable, Equatable, Sendable {
        case fetch(query: DishQuery, search: String)
    }

    public enum Notice: Codable, Equatable, Sendable {
        case finished(search: String, page: DishPage?)
    }

    public static func plugin(_ environment: any Environment) -> some Plugin<Event, Notice> {
        LookupPlugin(environment: environment)
    }
}

/// It has nothing to remember, and deletes itself as it announces the answer.
struct LookupPlugin: Plugin {
    struct State: Codable, Equatable {}

    static let name = "lookup"
    static let initialState = State()
    static let commands: [Command<Lookup.Event>] = []

    let environment: any Lookup.Environment

    func transform(_ event: Lookup.Event, in state: State, context: CommandContext) async -> Decision<Self> {
        switch event {
        case .fetch(let query, let search):
            Decision([.finished(search: search, page: await environment.searchDishes(query))], delete: true)
        }
    }

    static func apply(_ effect: Lookup.Notice, to state: inout State) {}

    static func announce(_ effect: Lookup.Notice) -> Lookup.Notice? { effect }
}
