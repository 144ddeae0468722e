import BusbarJSON

/// Writes to rows that are seldom read, kept back from the cache for a while.
///
/// Such rows land anywhere in it, and in batches the processor can load many places at once. A new row that is removed
/// while it is here, as those of a quick follow-up are, never gets there.
final class DeferredWrites {
    private struct Write {
        let key: Range<Int>
        let value: Range<Int>?
        let isFirst: Bool
        var isCancelled = false
    }

    private final class Generation {
        var writes: [Write] = []
        var text = Buffer()
        /// The new rows that no later write has touched, by a hash of their keys.
        var newRows = FingerprintTable()

        /// Returns whether it had the key among those.
        @inline(__always)
        func forgetNewRow(_ key: Bytes, hash: UInt32, cancelling: Bool) -> Bool {
            let found = newRows.first(hash) { index in text.lend(writes[Int(index)].key) { $0 == key ? index : nil } }
            guard let found else { return false }
            newRows.remove(hash, found)
            writes[Int(found)].isCancelled = cancelling
            return true
        }
    }

    private var young = Generation()
    private var old = Generation()
    private let cache: RowCache
    private let generationSize: Int

    private static let generationBytes = 512 << 10

    /// It holds up to twice `generationSize` writes.
    init(cache: RowCache, generationSize: Int) {
        self.cache = cache
        self.generationSize = generationSize
    }

    /// Takes a write, and may lend older ones to `apply`, each with its key's fingerprint.
    func add(_ write: borrowing RowWrite, apply: (RowWrite, UInt32) -> Void) {
        let (key, isRemoval) = (write.key.unowned, write.value == nil)
        let hash = UInt32(truncatingIfNeeded: key._rawHashValue(seed: 0))
        let wasNew =
            young.forgetNewRow(key, hash: hash, cancelling: isRemoval)
            || old.forgetNewRow(key, hash: hash, cancelling: isRemoval)
        if wasNew, isRemoval { return }
        if write.isFirst, !wasNew {
            if young.newRows.isCrowded { young.newRows.rebuild { _ in true } }
            young.newRows.insert(hash, UInt32(young.writes.count))
        }
        let (start, end) = (young.text.count, young.text.count + key.count)
        young.text.append(key)
        young.text.append(write.value?.unowned ?? Bytes())
        young.writes.append(
            Write(key: start..<end, value: isRemoval ? nil : end..<young.text.count, isFirst: write.isFirst))
        guard young.writes.count >= generationSize || young.text.count >= Self.generationBytes else { return }
        drain(old, into: apply)
        swap(&young, &old)
    }

    /// Lends all the writes to `apply`, in order, and forgets them.
    func drain(into apply: (RowWrite, UInt32) -> Void) {
        drain(old, into: apply)
        drain(young, into: apply)
    }

    private func drain(_ generation: Generation, into apply: (RowWrite, UInt32) -> Void) {
        guard !generation.writes.isEmpty else { return }
        generation.writes.removeAll(where: \.isCancelled)
        generation.text.lend { text in
            for start in stride(from: 0, to: generation.writes.count, by: 32) {
                let batch = generation.writes[start...].prefix(32)
                let fingerprints = batch.map { cache.fingerprint(of: text.slice($0.key)) }
                cache.prefetch(all: fingerprints)
                for (write, fingerprint) in zip(batch, fingerprints) {
                    let value = write.value.map(text.slice)
                    apply(RowWrite(key: text.slice(write.key), value: value, isFirst: write.isFirst), fingerprint)
                }
            }
        }
        generation.newRows.removeAll(keepingRoom: generation.text.count > 16 << 10)
        generation.writes.removeAll(keepingCapacity: true)
        generation.text.removeAll()
    }
}
