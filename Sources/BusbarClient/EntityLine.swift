/// One entity's unanswered calls, by their serial numbers, and which of them may be sent next.
///
/// They go out without waiting for each other, each naming the one before it as its `after`. If one has to be sent
/// again, so do all behind it: the line waits until none is out, and then starts over with one at a time, and more as
/// those succeed.
struct EntityLine {
    /// Those that are out, oldest first.
    private(set) var out: ArraySlice<Int> = []
    /// The others. They are all younger than those that are out, unless the line `isDisturbed`.
    private var waiting: ArraySlice<Int> = []
    private var isDisturbed = false
    private var window = EntityLine.widest

    private static let widest = 1024

    var isEmpty: Bool { out.isEmpty && waiting.isEmpty }
    var oldest: Int? { [out.first, waiting.first].compactMap(\.self).min() }

    /// The call whose turn it is to be sent.
    var next: Int? { out.isEmpty || !isDisturbed && out.count < window ? waiting.first : nil }

    mutating func append(_ serial: Int) { waiting.append(serial) }

    mutating func didSendNext() {
        if out.isEmpty { isDisturbed = false }
        out.append(waiting.removeFirst())
    }

    /// Hears that a call which was out has to be sent again.
    mutating func takeBack(_ serial: Int) {
        guard Self.remove(serial, from: &out) else { return }
        waiting.insert(serial, at: waiting.firstIndex { $0 > serial } ?? waiting.endIndex)
        isDisturbed = true
        window = 1
    }

    mutating func loseConnection() {
        waiting = (out + waiting).sorted()[...]
        out = []
    }

    /// Hears that a call is over.
    mutating func remove(_ serial: Int) {
        if Self.remove(serial, from: &out) {
            window = min(window + 1, Self.widest)
        } else {
            _ = Self.remove(serial, from: &waiting)
        }
    }

    private static func remove(_ serial: Int, from list: inout ArraySlice<Int>) -> Bool {
        guard let index = list.firstIndex(of: serial) else { return false }
        if index == list.startIndex { list.removeFirst() } else { list.remove(at: index) }
        return true
    }
}
