/// A limit on the memory that waiting commands may hold.
final class Account {
    private let limit: Int
    private(set) var bytes = 0

    init(limit: Int) {
        self.limit = limit
    }

    func hasRoom(for extra: Int) -> Bool { bytes + extra <= limit }

    func add(_ extra: Int) { bytes += extra }
}
