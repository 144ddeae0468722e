import BusbarKit
import DinerDomain
import FoundationEssentials

public struct DataError: Error, CustomStringConvertible {
    public let description: String
}

public struct MemoryMenu: MenuRepository {
    private let items: [MenuItem]

    public init(_ items: [MenuItem] = [MenuItem(sku: "tea", cents: 250), MenuItem(sku: "cake", cents: 400)]) {
        self.items = items
    }

    public func item(sku: String) -> MenuItem? { items.first { $0.sku == sku } }
}

/// A JSON file of skus and their prices in cents, such as `{"tea": 250}`. An edit takes effect at once.
public struct FileMenu: MenuRepository {
    private let path: String

    /// Throws if the file is not such a menu.
    public init(path: String) throws {
        self.path = path
        _ = try prices()
    }

    /// Reading a file blocks, so it is kept off the engine's thread.
    @concurrent
    public func item(sku: String) async throws -> MenuItem? {
        try prices()[sku].map { MenuItem(sku: sku, cents: Int($0)) }
    }

    private func prices() throws -> [String: UInt32] {
        do {
            return try JSON(parsing: String(contentsOfFile: path, encoding: .utf8)).decode()
        } catch {
            throw DataError(description: "The menu \(path) cannot be read: \(error)")
        }
    }
}
