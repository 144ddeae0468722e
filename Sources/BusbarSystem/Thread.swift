import Glibc

private final class ThreadBody {
    let name: String
    let run: () -> Void

    init(name: String, run: @escaping () -> Void) {
        self.name = name
        self.run = run
    }
}

/// Starts a thread of its own, for work that blocks and so must stay off Swift's shared pool.
package func startThread(named name: String, _ run: @escaping @Sendable () -> Void) {
    var handle = pthread_t()
    let status = pthread_create(
        &handle, nil,
        { pointer in
            let body = Unmanaged<ThreadBody>.fromOpaque(pointer!).takeRetainedValue()
            try? File(writing: "/proc/thread-self/comm").write(String(body.name.prefix(15)))
            body.run()
            return nil
        }, Unmanaged.passRetained(ThreadBody(name: name, run: run)).toOpaque())
    precondition(status == 0, "The system would not start a thread.")
    pthread_detach(handle)
}
