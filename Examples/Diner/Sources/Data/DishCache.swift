import BusbarKit
import DinerDomain
import FoundationEssentials

/// The latest answers of the catalogue, in memory and, if it has a file, across restarts.
public actor DishCache {
    private struct Entry: Codable {
        let query: DishQuery
        let page: DishPage
    }

    private let path: String?
    /// Oldest first. A file that cannot be read is as good as an empty cache.
    private lazy var entries: [Entry] =
        path.flatMap { try? JSON(parsing: String(contentsOfFile: $0, encoding: .utf8)).decode() } ?? []

    private static let capacity = 200

    public init(file path: String? = nil) {
        self.path = path
    }

    func page(for query: DishQuery) -> DishPage? { entries.first { $0.query == query }?.page }

    func keep(_ page: DishPage, for query: DishQuery) {
        entries = (entries.filter { $0.query != query } + [Entry(query: query, page: page)]).suffix(Self.capacity)
        if let path { try? JSON(encoding: entries).description.write(toFile: path, atomically: true, encoding: .utf8) }
    }
}
