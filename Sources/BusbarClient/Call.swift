import BusbarJSON
import BusbarSystem
import Synchronization

/// A request that is on its way. Awaiting it gives its outcome, after any retries.
public final class Call: Sendable {
    private struct State {
        var outcome: Result<Reply, any Error>?
        var waiters: [CheckedContinuation<Reply, any Error>] = []
    }

    let request: OutgoingRequest
    /// When to give up.
    let deadline: Deadline
    /// Set for a line of a file. Its time-out runs from when it is its entity's oldest, and it is not sent at all if an
    /// earlier one has yet to succeed.
    let turnTimeout: Duration?
    private let state = Mutex(State())

    init(_ request: OutgoingRequest, timeout: Duration, isOfSeries: Bool) {
        self.request = request
        deadline = Deadline(after: timeout + request.wait)
        turnTimeout = isOfSeries ? timeout + request.wait : nil
    }

    package var id: String? { request.id }

    /// The reply. Cancelling the waiting task stops the retries, but cannot take back what was sent.
    ///
    /// - Throws: A ``BusError``, or `CancellationError`.
    public var reply: Reply {
        get async throws {
            try await withTaskCancellationHandler {
                try await withCheckedThrowingContinuation { waiter in
                    let outcome = state.withLock { state in
                        if state.outcome == nil { state.waiters.append(waiter) }
                        return state.outcome
                    }
                    if let outcome { waiter.resume(with: outcome) }
                }
            } onCancel: {
                finish(.failure(CancellationError()))
            }
        }
    }

    var isFinished: Bool { state.withLock { $0.outcome != nil } }

    func finish(_ outcome: Result<Reply, any Error>) {
        let waiters = state.withLock { state in
            if state.outcome == nil { state.outcome = outcome }
            return exchange(&state.waiters, with: [])
        }
        for waiter in waiters { waiter.resume(with: outcome) }
    }
}
