import BusbarJSON
import Synchronization

/// Rows that another thread reads, in order, while the engine's works its way toward them.
///
/// Neither waits for the other. The engine's reads a row itself if that is not there yet, and the other skips it.
package final class RowFetch: @unchecked Sendable {
    package let keys: [Bytes]
    /// Each is written before `doneCount` passes it, and read only after. The inner `nil` says there is no such row.
    private let values: UnsafeMutableBufferPointer<Bytes??>
    private let doneCount = Atomic(0)
    /// The engine has no use for those before this one.
    private let firstWanted = Atomic(0)

    private static let byteLimit = 4 << 20

    init(keys: [Bytes]) {
        self.keys = keys
        values = .allocate(capacity: keys.count)
        values.initialize(repeating: nil)
    }

    deinit {
        values.deinitialize().deallocate()
    }

    /// Reads the rows. An error ends that, and is left for the engine's own read to meet.
    package func run(on store: some StoreReader) {
        var (index, bytes) = (0, 0)
        while bytes < Self.byteLimit {
            index = max(index, firstWanted.load(ordering: .relaxed))
            guard index < keys.count else { return }
            do { values[index] = .some(try store.value(at: keys[index])) } catch { return }
            bytes += values[index]??.count ?? 0
            index += 1
            doneCount.store(index, ordering: .releasing)
        }
    }

    /// What the store has for one of the keys, if that has been read.
    func value(at index: Int) -> Bytes?? {
        guard index >= doneCount.load(ordering: .acquiring) else { return values[index] }
        // With a lead of one row, the other thread would be overtaken again at once.
        firstWanted.store(index + 3, ordering: .relaxed)
        return nil
    }

    func cancel() { firstWanted.store(.max, ordering: .relaxed) }
}
