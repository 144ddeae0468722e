import BusbarKit
import DinerDomain
import Dispatch

/// Dishes from the catalogue service, with each answer kept in a cache.
public struct CatalogueRepository: DishRepository {
    private let endpoint: String?
    private let cache: DishCache

    private static let pageSize = 5

    /// Without an endpoint it uses the service inside this process.
    public init(endpoint: String?, cache: DishCache) {
        self.endpoint = endpoint
        self.cache = cache
    }

    public func restaurants() async throws -> [Restaurant] {
        try await ask(.venues).decode([VenueDTO].self).map(\.domain)
    }

    public func cached(_ query: DishQuery) async -> DishPage? { await cache.page(for: query) }

    public func fresh(_ query: DishQuery) async throws -> DishPage {
        let request = CatalogueRequest.dishes(
            term: query.text, offset: (query.page - 1) * Self.pageSize, count: Self.pageSize)
        let answer = try await ask(request).decode(HitsDTO.self)
        let page = DishPage(
            dishes: answer.hits.map(\.domain), pages: (Int(answer.total) + Self.pageSize - 1) / Self.pageSize)
        await cache.keep(page, for: query)
        return page
    }

    /// The socket blocks, so it gets a queue, and with that a thread, of its own. The global queue's are Swift's too.
    private func ask(_ request: CatalogueRequest) async throws -> JSON {
        let text = try JSON(encoding: request).description
        return try await withCheckedThrowingContinuation { continuation in
            DispatchQueue(label: "catalogue-request").async {
                let answer = Result {
                    let socket = try RequestSocket(
                        asking: endpoint ?? CatalogueService.embedded, timeoutMilliseconds: 1000)
                    try socket.send(text)
                    return try JSON(parsing: socket.receive())
                }
                continuation.resume(with: answer)
            }
        }
    }
}
