import Synchronization

/// Runs async code on whichever thread owns the engine, one piece at a time, when that thread asks.
///
/// A use case that resumes on another thread only leaves its job here and wakes the owner. So the engine needs no
/// lock, and a simulation decides exactly when each piece runs.
final class EngineExecutor: SerialExecutor, TaskExecutor {
    private struct ReadyJobs {
        var jobs: [UnownedJob] = []
        /// Whether the owner has said that it found nothing, and may be asleep.
        var isOwnerIdle = true
    }

    private actor Isolation {
        let executor: EngineExecutor

        init(executor: EngineExecutor) {
            self.executor = executor
        }

        nonisolated var unownedExecutor: UnownedSerialExecutor { executor.asUnownedSerialExecutor() }

        func start(_ work: Work) -> Task<Void, Never> {
            Task { await self.run(work) }
        }

        private func run(_ work: Work) async {
            await work.body()
        }
    }

    /// The closure is made on the owner's thread and only ever runs there, which the compiler cannot see.
    private struct Work: @unchecked Sendable {
        let body: () async -> Void
    }

    private let ready = Mutex(ReadyJobs())
    private let wake: @Sendable () -> Void

    /// `wake` is called, from any thread, when there is a job for an owner that may be asleep.
    init(wake: @escaping @Sendable () -> Void) {
        self.wake = wake
    }

    func enqueue(_ job: consuming ExecutorJob) {
        let job = UnownedJob(job)
        let wasIdle = ready.withLock { ready in
            ready.jobs.append(job)
            defer { ready.isOwnerIdle = false }
            return ready.isOwnerIdle
        }
        if wasIdle { wake() }
    }

    /// Only `start` asks, and only the owner calls that.
    func isIsolatingCurrentContext() -> Bool? { true }

    /// Makes a task whose first piece is ready to run.
    func start(_ body: @escaping () async -> Void) -> Task<Void, Never> {
        let work = Work(body: body)
        return Isolation(executor: self).assumeIsolated { $0.start(work) }
    }

    /// Says that the owner is awake, and will call `rest` before it sleeps.
    func attend() {
        ready.withLock { $0.isOwnerIdle = false }
    }

    /// Runs the pieces that are ready, and calls `afterEach` after each. It goes on to those that they make ready, but
    /// only for a few rounds, since a use case could yield for ever.
    func runReady(afterEach: () -> Void) {
        for _ in 0..<8 {
            let jobs = ready.withLock { ready in exchange(&ready.jobs, with: []) }
            if jobs.isEmpty { return }
            for job in jobs {
                job.runSynchronously(on: asUnownedSerialExecutor())
                afterEach()
            }
        }
    }

    /// Waits for the owner's own thread to resume the continuation. A bare one would come back by way of Swift's shared
    /// pool, at a moment of the pool's choosing.
    func suspend<Value: Sendable>(_ body: (CheckedContinuation<Value, any Error>) -> Void) async throws -> Value {
        try await withTaskExecutorPreference(self) { try await withCheckedThrowingContinuation(body) }
    }

    /// Returns whether the owner may sleep, in which case the next job will wake it.
    func rest() -> Bool {
        ready.withLock { ready in
            ready.isOwnerIdle = ready.jobs.isEmpty
            return ready.isOwnerIdle
        }
    }
}
