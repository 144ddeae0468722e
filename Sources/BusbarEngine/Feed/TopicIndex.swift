import BusbarJSON

/// Values that wait for a topic with some prefix. A look-up does not visit the values of other prefixes.
struct TopicIndex<Value> {
    private var byPrefix: [Bytes: [Int: Value]] = [:]
    /// How many prefixes there are of each length. A topic is looked up once for each of these lengths.
    private var prefixCounts: [Int: Int] = [:]
    private var lengths: [Int] = []

    var isEmpty: Bool { byPrefix.isEmpty }

    /// `serial` tells apart the values of one prefix, and orders them.
    mutating func insert(_ value: Value, serial: Int, prefix: Bytes) {
        if byPrefix[prefix] == nil { count(prefix, by: 1) }
        byPrefix[prefix, default: [:]][serial] = value
    }

    mutating func remove(serial: Int, prefix: Bytes) {
        byPrefix[prefix]?[serial] = nil
        guard byPrefix[prefix]?.isEmpty == true else { return }
        byPrefix[prefix] = nil
        count(prefix, by: -1)
    }

    /// Removes and returns the values whose prefix the topic has.
    mutating func take(matching topic: Bytes) -> [Value] {
        var found: [Value] = []
        for length in lengths {
            guard length <= topic.count else { break }
            guard let values = byPrefix.removeValue(forKey: topic.slice(0..<length)) else { continue }
            count(topic.slice(0..<length), by: -1)
            found += values.sorted { $0.key < $1.key }.map(\.value)
        }
        return found
    }

    mutating func takeAll() -> [Value] {
        defer { self = TopicIndex() }
        return byPrefix.values.joined().sorted { $0.key < $1.key }.map(\.value)
    }

    private mutating func count(_ prefix: Bytes, by change: Int) {
        let before = prefixCounts[prefix.count] ?? 0
        prefixCounts[prefix.count] = before + change == 0 ? nil : before + change
        if before == 0 || before + change == 0 { lengths = prefixCounts.keys.sorted() }
    }
}
