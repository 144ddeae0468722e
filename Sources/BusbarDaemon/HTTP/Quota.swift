/// A limit on how many of something there may be at once.
final class Quota {
    /// One of them, for as long as it lives.
    final class Seat {
        private let quota: Quota

        fileprivate init(in quota: Quota) {
            self.quota = quota
            quota.taken += 1
        }

        deinit {
            quota.taken -= 1
        }
    }

    let limit: Int
    private var taken = 0

    init(limit: Int) {
        self.limit = limit
    }

    func take() -> Seat? { taken < limit ? Seat(in: self) : nil }
}
