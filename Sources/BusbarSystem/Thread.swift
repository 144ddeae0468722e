import Glibc
import Synchronization

/// A thread of its own, for work that blocks and so must stay off Swift's shared pool.
package final class Thread: Sendable {
    private final class Body {
        let name: String
        let run: () -> Void

        init(name: String, run: @escaping () -> Void) {
            self.name = name
            self.run = run
        }
    }

    private let handle: Mutex<pthread_t?>

    package init(name: String, _ run: @escaping @Sendable () -> Void) {
        var handle = pthread_t()
        let status = pthread_create(
            &handle, nil,
            { pointer in
                let body = Unmanaged<Body>.fromOpaque(pointer!).takeRetainedValue()
                try? File(writing: "/proc/thread-self/comm").write(String(body.name.prefix(15)))
                body.run()
                return nil
            }, Unmanaged.passRetained(Body(name: name, run: run)).toOpaque())
        precondition(status == 0, "The system would not start a thread.")
        self.handle = Mutex(handle)
    }

    deinit {
        if let handle = handle.withLock({ $0 }) { pthread_detach(handle) }
    }

    /// Waits for the thread to end.
    package func join() {
        if let handle = handle.withLock({ $0.take() }) { pthread_join(handle, nil) }
    }
}
