import BusbarJSON
import BusbarStore
import BusbarSystem
import Synchronization

/// A second connection to a store, and the thread that runs fetches on it. That starts with the first.
final class FetchThread {
    /// The thread holds the lock for each fetch.
    private final class Shared: @unchecked Sendable {
        let lock = Mutex(())
        var reader: SQLiteReader?
    }

    private let shared = Shared()
    /// `nil` ends the thread.
    private let fetches: Mailbox<RowFetch?>
    private var hasStarted = false

    init(_ reader: SQLiteReader) throws(SystemError) {
        shared.reader = reader
        fetches = Mailbox(doorbell: try Doorbell())
    }

    /// The connection is closed by the time this returns.
    deinit {
        shared.lock.withLock { [shared] _ in shared.reader = nil }
        fetches.post(nil)
    }

    func begin(_ fetch: RowFetch) {
        fetches.post(fetch)
        guard !exchange(&hasStarted, with: true) else { return }
        startThread(named: "fetch") { [shared, fetches] in
            while case let fetch?? = fetches.wait(nil).last {
                shared.lock.withLock { _ in
                    shared.reader.map(fetch.run)
                    shared.reader?.finishReading()
                }
            }
        }
    }
}
