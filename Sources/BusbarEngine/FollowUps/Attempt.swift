import BusbarJSON
import BusbarStore

/// A follow-up that has been loaded to run.
final class Attempt {
    /// Where it was taken from.
    enum Source {
        /// Its turn came, so it holds its target in the queue.
        case queue
        /// It is an overdue timer that runs ahead of its turn. `isStillQueued` says that the turn is yet to come.
        case aheadOfTurn(isStillQueued: Bool)
    }

    /// The command that runs it, once that has had to wait.
    struct Runner {
        let hasBegun: () -> Bool
        let cancel: () -> Void
    }

    private(set) var followUp: FollowUp
    let queued: QueuedFollowUp
    private(set) var source: Source
    /// Set when it has been cancelled, replaced or discarded.
    private(set) var isCancelled = false
    /// Whether it is on offer to workers, or one has it.
    var isWithWorkers = false
    private var runner: Runner?
    /// The bytes that it counts for against its plugin's share.
    private var charge = 0

    init(_ followUp: consuming FollowUp, queued: QueuedFollowUp, source: Source) {
        self.followUp = followUp
        self.queued = queued
        self.source = source
        charge = self.followUp.data.count + self.followUp.meta.count
        queued.quota.add(running: 1, bytes: charge)
    }

    func charge(bytes: Int) {
        charge += bytes
        queued.quota.add(running: 0, bytes: bytes)
    }

    /// Hears that its turn in the queue has come and gone while it ran.
    func missTurn() {
        if case .aheadOfTurn = source { source = .aheadOfTurn(isStillQueued: false) }
    }

    /// Whether a use case or a worker has it.
    var hasBegun: Bool { runner?.hasBegun() ?? false }

    func handOver(to runner: Runner) { self.runner = runner }

    func forgetReply() { followUp = followUp.withoutReply }

    func setDeparture(_ milliseconds: Int64) { followUp.departure = milliseconds }

    func cancel() {
        isCancelled = true
        runner.take()?.cancel()
    }

    /// Gives its share back.
    func end() {
        runner = nil
        queued.quota.add(running: -1, bytes: -exchange(&charge, with: 0))
    }
}
