import BusbarJSON

/// Rows side by side in one piece of memory, so that a long scan allocates nothing for each.
package struct RowPage: ~Copyable {
    private var bytes = Buffer()
    /// Where each row's key ends, and where its value does.
    private var ends: [(key: Int, value: Int)] = []
    package private(set) var valueBytes = 0

    package init() {}

    package var count: Int { ends.count }
    package var rows: [Row] { (0..<count).map { Row(key: self[$0].key.detached(), value: self[$0].value.detached()) } }

    /// The row is lent until the page changes.
    package subscript(index: Int) -> Row {
        let (start, end) = (index == 0 ? 0 : ends[index - 1].value, ends[index])
        return bytes.lend { Row(key: $0.slice(start..<end.key), value: $0.slice(end.key..<end.value)) }
    }

    package mutating func append(key: Bytes, value: Bytes) {
        bytes.append(key)
        bytes.append(value)
        ends.append((bytes.count - value.count, bytes.count))
        valueBytes += value.count
    }

    mutating func removeAll() {
        bytes.removeAll()
        ends.removeAll(keepingCapacity: true)
        valueBytes = 0
    }
}
