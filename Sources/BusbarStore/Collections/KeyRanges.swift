import BusbarJSON

/// Enough of a key to settle most comparisons.
struct KeyPrefix: Equatable {
    private let high: UInt64
    private let low: UInt64

    @inline(__always)
    init(_ key: Bytes) {
        high = key.word(at: 0).byteSwapped
        low = key.word(at: 8).byteSwapped
    }

    @inline(__always)
    static func < (one: KeyPrefix, other: KeyPrefix) -> Bool {
        UInt128(one.high) << 64 | UInt128(one.low) < UInt128(other.high) << 64 | UInt128(other.low)
    }
}

/// Divides all keys into ranges, which are numbered in order. At first there is one.
struct KeyRanges {
    /// The least key of each range but the first, and its prefix.
    private var bounds: [Bytes] = []
    private var prefixes: [KeyPrefix] = []

    @inline(__always)
    func index(of key: Bytes) -> Int {
        let prefix = KeyPrefix(key)
        return partition(bounds.indices) { prefixes[$0] == prefix ? bounds[$0].unowned <= key : prefixes[$0] < prefix }
    }

    /// How many first bytes all the keys of a range are sure to have in common.
    func sharedCount(in index: Int) -> Int {
        guard index > 0, index < bounds.count else { return 0 }
        return zip(bounds[index - 1], bounds[index]).prefix(while: ==).count
    }

    mutating func split(_ index: Int, at key: Bytes) {
        bounds.insert(key, at: index)
        prefixes.insert(KeyPrefix(key), at: index)
    }

    /// Gives a range's keys to a neighbour. It must have one.
    mutating func remove(_ index: Int) {
        bounds.remove(at: max(index - 1, 0))
        prefixes.remove(at: max(index - 1, 0))
    }
}
