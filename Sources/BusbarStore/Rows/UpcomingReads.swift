import BusbarJSON

/// What commands that are about to run will read.
package struct UpcomingReads {
    /// The keys of single rows.
    package var keys: [Bytes]
    /// The row keys of entities whose named timers will be looked up.
    package var timerOwners: [Bytes] = []

    package init(keys: [Bytes] = []) {
        self.keys = keys
    }

    /// The keys of all of an owner's timer names.
    package static func timerNames(of owner: Bytes) -> Range<Bytes> {
        FollowUp.nameKey(owner: owner, name: Bytes()).asPrefix
    }

    static func isTimerNames(_ range: Range<Bytes>) -> Bool {
        range.lowerBound.first == Table.timerNames.rawValue && range.lowerBound.last == 0
    }

    /// The range that is fetched for a row. An owner's timer names are fetched together.
    static func range(holding key: Bytes) -> Range<Bytes> {
        guard key.first == Table.timerNames.rawValue, let end = key.firstIndex(of: 0) else {
            return key..<key.successor
        }
        return key.slice(0..<end + 1).asPrefix
    }
}
