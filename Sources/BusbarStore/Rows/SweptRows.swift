import BusbarJSON

/// The rows that one step of a checkpoint takes to the store. They share one allocation.
struct SweptRows: ~Copyable {
    private var text = Buffer()
    private var ends: [(key: Int, value: Int)] = []
    /// How much more of the memory that rows take it may free.
    private(set) var room: Int

    init(room: Int) {
        self.room = room
    }

    var isFull: Bool { room <= 0 }

    /// Without a value, the row is removed.
    @inline(__always)
    mutating func append(key: Bytes, value: Bytes?, cost: Int) {
        text.append(key)
        let keyEnd = text.count
        if let value { text.append(checksumming: value, at: key) }
        ends.append((keyEnd, text.count))
        room -= cost
    }

    func add(to commit: inout Commit) {
        let whole = text.bytes()
        var start = 0
        for end in ends {
            let key = whole.slice(exchange(&start, with: end.value)..<end.key)
            if end.key == end.value {
                commit.removals.append(key)
            } else {
                commit.rows.append(Row(key: key, value: whole.slice(end.key..<end.value)))
            }
        }
    }
}
