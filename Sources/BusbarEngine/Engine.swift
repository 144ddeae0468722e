import BusbarJSON
import BusbarProtocol
import BusbarStore

/// One term of leading: from recovering a store until a commit fails or the process ends.
///
/// It runs ahead of the disk, and holds back all that the outside could see until that is durable. So there is one way
/// to deal with any failed commit: drop the engine, and recover a new one as after a crash.
///
/// It wires the parts, gives each its turn, and keeps the phase and the cycle of commits.
final class Engine {
    private enum Committing {
        case opening(isPadded: Bool)
        case batch(hasRecords: Bool, bytes: Int)
    }

    let runtime: EngineRuntime
    let pipeline: Pipeline
    private let ledger: Ledger
    private let gate: ReplyGate
    private let followUps: FollowUps
    private let broker: WorkerBroker
    private let consumers: ConsumerOffsets
    private let feed: ChangeFeed
    private let groups: Groups
    private let indexes: Indexes
    private let maintenance: Maintenance
    private let links: Links
    private let router: BusCommandRouter

    private var committing: Committing?
    /// The padding of the opening commit that is to be tried next, if one is.
    private var dueOpening: Int? = 0
    private var neededRoom = 1 << 20

    private static let roomCheckInterval = Duration.milliseconds(500)

    init(context: NodeContext, store: any StoreReader, provenance: Provenance, progress: () -> Void) throws(StoreError)
    {
        defer { store.finishReading() }
        runtime = try EngineRuntime(context: context, store: store, provenance: provenance, progress: progress)
        ledger = runtime.ledger
        gate = ReplyGate(runtime: runtime)
        followUps = try FollowUps(runtime: runtime, progress: progress)
        broker = WorkerBroker(runtime: runtime, gate: gate)
        consumers = try ConsumerOffsets(ledger: ledger)
        feed = ChangeFeed(runtime: runtime, gate: gate, consumers: consumers)
        groups = try Groups(runtime: runtime, gate: gate)
        indexes = try Indexes(runtime: runtime)
        maintenance = Maintenance(
            runtime: runtime, followUps: followUps.store, indexes: indexes, consumers: consumers, groups: groups)
        pipeline = try Pipeline(runtime: runtime, gate: gate, followUps: followUps, broker: broker, indexes: indexes)
        let eraser = Eraser(
            runtime: runtime, followUps: followUps, replies: pipeline.replies, feed: feed, groups: groups,
            longReads: LongReads(runtime: runtime, gate: gate), maintenance: maintenance)
        links = try Links(
            runtime: runtime, gate: gate,
            copying: CopyWriter.Parts(followUps: followUps, indexes: indexes, eraser: eraser),
            sending: pipeline.partsForLinks)
        router = BusCommandRouter(
            runtime: runtime, gate: gate, pipeline: pipeline, followUps: followUps, broker: broker, feed: feed,
            consumers: consumers, groups: groups, indexes: indexes, eraser: eraser, links: links)
        pipeline.admission.onLinkedCommand { [unowned links] in try links.forward($0, after: $1) }
        pipeline.onBusCommand { [unowned router] in router.perform($0, from: $1) }
        maintenance.isCommitting = { [unowned self] in isCommitting }
        if runtime.clock.wasSetBack { runtime.deadlines.after(.zero) { [followUps] in followUps.clockWasSetBack() } }
        if ledger.wasRewound {
            context.log(.warning, "The store is a copy, or has lost changes. It has a new id, so readers are told.")
        }
    }

    var phase: EngineRuntime.Phase { runtime.phase }
    var isCommitting: Bool { committing != nil }
    var isSettled: Bool { committing == nil && !ledger.journal.hasUnsealedRecords }
    var hasWork: Bool { pipeline.hasWork || links.hasWork }
    var stats: JSON { router.stats(for: .overseer) }

    /// The size of the commit that is under way.
    var committingBytes: Int { if case .batch(_, let bytes) = committing { bytes } else { 0 } }

    // MARK: Turns

    /// How long until there is work, if nothing arrives.
    var timeUntilWork: Duration? {
        if committing == nil, dueOpening != nil || ledger.hasWorkToSeal && phase != .opening && !upkeepWaits {
            return .zero
        }
        guard phase != .opening else { return nil }
        if hasWork || broker.hasPollsToServe || feed.hasPollsToServe || groups.hasPollsToServe { return .zero }
        let sinceTurn = Duration.microseconds(runtime.context.environment.uptime - runtime.deadlines.now)
        let waits = [
            runtime.deadlines.next.map { .microseconds($0 - runtime.deadlines.now) - sinceTurn },
            phase == .stopping || gate.isFull ? nil : followUps.scheduler.timeUntilTimer.map { $0 - sinceTurn },
            committing == nil && ledger.hasWorkToSeal ? .milliseconds(1) : nil,
            pipeline.hasPausedRequests ? .milliseconds(2) : nil,
        ]
        return waits.compactMap(\.self).min().map { max($0, .zero) }
    }

    /// How long until the next timer, retry or time-out, however far off. Routine upkeep does not count.
    func timeUntilEvent() throws(StoreError) -> Duration? {
        let environment = runtime.context.environment
        let waits = [
            runtime.deadlines.next(besides: maintenance.routine).map { Duration.microseconds($0 - environment.uptime) },
            try followUps.scheduler.timers.earliest().map { $0 - environment.time },
        ]
        return waits.compactMap(\.self).min().map { max($0, .microseconds(1)) }
    }

    func turn() {
        guard phase != .opening else { return runtime.context.executor.runReady {} }
        readClocks()
        runtime.deadlines.fireDue(at: runtime.context.uptime)
        if phase != .stopping, !gate.isFull { followUps.scheduler.releaseDueTimers() }
        pipeline.run()
        links.work()
        broker.servePolls(areTasksComing: pipeline.hasResumable)
        feed.servePolls()
        groups.servePolls()
        ledger.finishReading()
    }

    func settingsDidChange() {
        ledger.retention = runtime.context.settings.retention
        pipeline.settingsDidChange()
        broker.settingsDidChange()
        feed.settingsDidChange()
        groups.settingsDidChange()
        links.followSettings()
        indexes.followSettings()
        maintenance.wake()
    }

    private func readClocks() {
        guard let step = runtime.readClocks() else { return }
        if step < .zero { followUps.clockWasSetBack() }
        guard abs(step.milliseconds) >= 100 else { return }
        runtime.context.log(
            .warning,
            "The clock was set \(step < .zero ? "back" : "forward") by \(abs(step.seconds)) s. Delays and retention are "
                + "measured, and go on as before. Schedules for a time of day follow the clock.")
    }

    // MARK: Commits

    /// Just after a reply the next command is near, and would have to wait for a commit of upkeep alone. So that goes
    /// with it.
    private var upkeepWaits: Bool {
        phase == .serving && runtime.context.uptime - runtime.lastAnswered.uptime < 1000 && !gate.awaitsCommit
            && maintenance.ownsUnsealedRecords && !gate.isFull
    }

    func nextCommit() -> Commit? {
        guard committing == nil else { return nil }
        if let padding = dueOpening.take() {
            committing = .opening(isPadded: padding > 0)
            return ledger.opening(term: runtime.ids.term, padding: padding)
        }
        guard phase != .opening else { return nil }
        followUps.store.storeCounts()
        guard !upkeepWaits, let commit = ledger.seal() else { return nil }
        committing = .batch(hasRecords: !commit.blocks.isEmpty, bytes: commit.byteCount)
        if !commit.blocks.isEmpty { gate.seal() }
        return commit
    }

    func didCommit() {
        switch committing.take() {
        case .opening(isPadded: true):
            ledger.didOpen(term: runtime.ids.term)
            if phase != .stopping { dueOpening = 0 }
        case .opening:
            ledger.didOpen(term: runtime.ids.term)
            guard phase != .stopping else { return }
            if phase == .full { runtime.context.log(.info, "The disk has room again, and writes resume.") }
            runtime.enter(.serving)
            indexes.followSettings()
            pipeline.didBecomeWritable()
            links.followSettings()
            maintenance.wake()
        case .batch(_, let bytes):
            let blocks = ledger.didCommit()
            gate.release()
            feed.announce(blocks)
            groups.announce(blocks)
            followUps.scheduler.releaseDurable()
            pipeline.didCommit()
            // Large commits could take the journal far past its size before the next routine look.
            if bytes > 1 << 20, phase == .serving, ledger.journal.size > ledger.retention.size {
                maintenance.prune(after: .zero)
            }
        case nil:
            break
        }
    }

    /// Hears that the commit found the disk full. Returns whether this engine can go on, as it can if nothing was
    /// built on that commit.
    func survivesFullDisk() -> Bool {
        switch committing {
        case .batch(hasRecords: true, _): return false
        case .batch:
            guard !ledger.journal.hasUnsealedRecords, phase == .full else { return false }
            ledger.didNotCommit()
        case .opening, nil:
            if phase != .stopping { waitForRoom(bytes: 0) }
        }
        committing = nil
        return true
    }

    /// Answers only reads, until a trial write shows that the disk has room for more than the commit that failed.
    func waitForRoom(bytes: Int) {
        if phase != .full {
            runtime.context.log(.error, "The disk is full. Reads go on; writes resume when there is room.")
        }
        runtime.enter(.full)
        dueOpening = nil
        neededRoom = max(neededRoom, 2 * bytes)
        runtime.deadlines.after(Self.roomCheckInterval) { [unowned self] in dueOpening = neededRoom }
    }

    // MARK: Ending

    /// Refuses all that has not run, and answers whoever is waiting for more than a commit.
    func stop() {
        runtime.enter(.stopping)
        dueOpening = nil
        let unrun = pipeline.removeAll()
        pipeline.replies.answerAll()
        broker.answerThoseThatReported()
        feed.answerThoseThatMoved()
        groups.answerThoseThatReported()
        for request in unrun + removeWaitingRequests() { gate.fail(request, EngineRuntime.stopping) }
    }

    /// Ends the engine, and returns every request that it has not answered.
    ///
    /// - Parameter isCommitInDoubt: Whether the commit that is under way may have happened.
    func abandon(isCommitInDoubt: Bool) -> [PendingRequest] {
        runtime.enter(.stopping)
        let requests = gate.removeAll() + pipeline.removeAll() + pipeline.replies.removeAll() + removeWaitingRequests()
        let lastPossible = isCommitInDoubt ? ledger.journal.sealed : ledger.journal.synced
        for request in requests { request.forgetRecords(after: lastPossible.position) }
        return requests
    }

    private func removeWaitingRequests() -> [PendingRequest] {
        defer { runtime.deadlines.removeAll() }
        links.stop()
        return router.removeAll() + feed.removeAll() + broker.removeAll() + groups.removeAll()
    }
}
