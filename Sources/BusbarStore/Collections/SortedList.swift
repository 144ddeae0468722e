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
        // In a long list the chunk is seldom in the processor's caches, and a search would wait for it step by step.
        if chunks.count > 256 { prefetchMemory(allOf: chunks[chunk]) }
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
        if chunks.count > 256 { prefetchMemory(allOf: chunks[chunk]) }
        let offset = Self.partition(chunks[chunk], isBefore)
        guard matches(chunks[chunk][offset]) else { return false }
        chunks[chunk].remove(at: offset)
        didShrink(chunk..<chunk + 1)
        return true
    }

    /// Removes every element that `matches`, in one pass. All `count` of them must lie at or after that place.
    mutating func removeAll(_ count: Int, after isBefore: (Element) -> Bool, where matches: (Element) -> Bool) {
        let first = Self.partition(lasts, isBefore)
        var (end, left) = (first, count)
        while left > 0 {
            let before = chunks[end].count
            chunks[end].removeAll(where: matches)
            (end, left) = (end + 1, left - (before - chunks[end].count))
        }
        didShrink(first..<end)
    }

    /// Drops those of the chunks that are empty now, and notes how the others end.
    private mutating func didShrink(_ range: Range<Int>) {
        var kept = range.lowerBound
        for chunk in range {
            guard let last = chunks[chunk].last else { continue }
            chunks.swapAt(kept, chunk)
            lasts[kept] = last
            kept += 1
        }
        guard kept < range.upperBound else { return }
        chunks.removeSubrange(kept..<range.upperBound)
        lasts.removeSubrange(kept..<range.upperBound)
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

    @inline(__always)
    private static func partition(_ elements: [Element], _ isBefore: (Element) -> Bool) -> Int {
        var (low, high) = (0, elements.count)
        while low < high {
            let middle = (low &+ high) >> 1
            if isBefore(elements[middle]) { low = middle &+ 1 } else { high = middle }
        }
        return low
    }
}
