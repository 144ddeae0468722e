import BusbarJSON

/// What a distant store had in the short ranges that were read ahead. It holds until a sweep changes the store.
struct RangesAhead {
    /// By their lower bounds.
    private var known: [Bytes: [Row]] = [:]

    subscript(range: Range<Bytes>) -> [Row]? { known[range.lowerBound] }

    /// Reads a range together with those of the upcoming reads, and forgets all others. Returns `nil` if it is not short.
    mutating func read(
        _ range: Range<Bytes>, with upcoming: UpcomingReads, where isMissing: (Bytes) -> Bool,
        from store: any StoreReader
    ) throws(StoreError) -> [Row]? {
        var keys = upcoming.keys
        // One refusal is likely to be followed by more.
        if range.lowerBound.first == Table.outcomes.rawValue {
            keys += keys.filter { $0.first == Table.entities.rawValue }.map(Table.outcomes.key(ofEntity:))
        }
        let others =
            keys.filter(isMissing).map(UpcomingReads.range) + upcoming.timerOwners.map(UpcomingReads.timerNames)
        var seen: Set = [range]
        let ranges = [range] + others.filter { seen.insert($0).inserted }
        let found = try store.rows(in: ranges, limit: 16, bytes: 4 << 20)
        known = [:]
        for (range, rows) in zip(ranges, found) { known[range.lowerBound.detached()] = rows }
        return found[0]
    }
}
