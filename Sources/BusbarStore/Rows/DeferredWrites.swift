import BusbarJSON

/// Writes that nothing is waiting to read, kept back so that the processor can load all their rows at once.
struct DeferredWrites: ~Copyable {
    private struct Write {
        let key: Range<Int>
        let value: Range<Int>?
        let isFirst: Bool
        let fingerprint: UInt32
    }

    private var writes: [Write] = []
    private var text = Buffer()

    var isEmpty: Bool { writes.isEmpty }
    var isFull: Bool { writes.count >= 32 }

    mutating func add(_ write: borrowing RowWrite, to cache: RowCache) {
        let (start, end) = (text.count, text.count + write.key.count)
        text.append(write.key)
        if let value = write.value { text.append(value) }
        let fingerprint = cache.fingerprint(of: write.key)
        cache.prefetchIndex(fingerprint)
        writes.append(
            Write(
                key: start..<end, value: write.value == nil ? nil : end..<text.count, isFirst: write.isFirst,
                fingerprint: fingerprint))
    }

    /// Lends each write in turn, and forgets them.
    @inline(__always)
    mutating func drain(from cache: RowCache, into body: (RowWrite, _ fingerprint: UInt32) -> Void) {
        for write in writes { cache.prefetchEntry(write.fingerprint) }
        for write in writes { cache.prefetchBytes(write.fingerprint) }
        text.lend { text in
            for write in writes {
                body(
                    RowWrite(key: text.slice(write.key), value: write.value.map(text.slice), isFirst: write.isFirst),
                    write.fingerprint)
            }
        }
        writes.removeAll(keepingCapacity: true)
        text.removeAll()
    }
}
