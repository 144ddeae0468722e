/// Elements in order, in chunks small enough that inserting or removing one moves little.
///
/// It holds no comparator. Each call says where it means by a test that is true of exactly the elements before that
/// place.
struct SortedList<Element> {
    private var chunks: [[Element]] = []
    /// Each chunk's last element, side by side, so that finding the chunk touches little memory.
    private var lasts: [Element] = []

    private static var chunkLimit: Int { 64 }

    mutating func insert(_ element: Element, after isBefore: (Element) -> Bool) {
        guard !chunks.isEmpty else {
            chunks = [[element]]
            lasts = [element]
            return
        }
        let chunk = min(Self.partition(lasts, isBefore), chunks.count - 1)
        let offset = Self.partition(chunks[chunk], isBefore)
        chunks[chunk].insert(element, at: offset)
        if offset == chunks[chunk].count - 1 { lasts[chunk] = element }
        guard chunks[chunk].count >= Self.chunkLimit else { return }
        let front = Array(chunks[chunk].prefix(Self.chunkLimit / 2))
        chunks[chunk] = Array(chunks[chunk].dropFirst(front.count))
        chunks.insert(front, at: chunk)
        lasts.insert(front[front.count - 1], at: chunk)
    }

    /// Removes the element at that place if it `matches`.
    @discardableResult
    mutating func remove(after isBefore: (Element) -> Bool, if matches: (Element) -> Bool) -> Bool {
        let chunk = Self.partition(lasts, isBefore)
        guard chunk < chunks.count else { return false }
        let offset = Self.partition(chunks[chunk], isBefore)
        guard matches(chunks[chunk][offset]) else { return false }
        chunks[chunk].remove(at: offset)
        if let last = chunks[chunk].last {
            lasts[chunk] = last
        } else {
            chunks.remove(at: chunk)
            lasts.remove(at: chunk)
        }
        return true
    }

    /// The elements from that place on or, going `backward`, those before it.
    func elements(after isBefore: (Element) -> Bool, backward: Bool = false) -> Cursor {
        let chunk = Self.partition(lasts, isBefore)
        return Cursor(
            chunks: chunks, isBackward: backward, chunk: chunk,
            offset: chunk < chunks.count ? Self.partition(chunks[chunk], isBefore) : 0)
    }

    struct Cursor: Sequence, IteratorProtocol {
        fileprivate let chunks: [[Element]]
        fileprivate let isBackward: Bool
        fileprivate var chunk: Int
        fileprivate var offset: Int

        mutating func next() -> Element? {
            if isBackward {
                guard chunk > 0 || offset > 0 else { return nil }
                (chunk, offset) = offset > 0 ? (chunk, offset - 1) : (chunk - 1, chunks[chunk - 1].count - 1)
                return chunks[chunk][offset]
            }
            guard chunk < chunks.count else { return nil }
            defer { (chunk, offset) = offset + 1 < chunks[chunk].count ? (chunk, offset + 1) : (chunk + 1, 0) }
            return chunks[chunk][offset]
        }
    }

    private static func partition(_ elements: [Element], _ isBefore: (Element) -> Bool) -> Int {
        BusbarStore.partition(elements.indices) { isBefore(elements[$0]) }
    }
}
