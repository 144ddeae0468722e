import BusbarJSON
import BusbarProtocol
import BusbarStore

/// One term of leading: from recovering a store until a commit fails or the process ends.
///
/// It runs ahead of the disk, and holds back all that the outside could see until that is durable. So there is one way
/// to deal with any failed commit: drop the engine, and recover a new one as after a crash.
///
/// This file has its parts and its rhythm. A command's way through it is in `Commands/`.
final class Engine {
    enum Phase {
        /// The first commit is not yet durable, and so neither is all that recovery read.
        case opening
        case serving
        /// The disk is full. Reads are answered.
        case full
        case stopping
    }

    private enum Committing {
        case opening(isPadded: Bool)
        case batch(hasRecords: Bool)
    }

    let bus: Bus
    let ledger: Ledger
    let agenda = Agenda()
    let outbox: Outbox
    let minter: Minter
    let followUps: FollowUps
    let desk: WorkerDesk
    let feed: Feed
    let consumers: Consumers
    /// Requests that have not been looked at, in the order that they came.
    var inbox = Queue<Job>()
    var schedule = Schedule()
    private(set) var phase = Phase.opening
    /// The time at the start of this turn.
    private(set) var time: Timestamp

    /// The next look at what can be pruned.
    private(set) var upkeep: Agenda.Alarm?
    private var committing: Committing?
    private(set) var committingBytes = 0
    /// The padding of the opening commit that is to be tried next, if one is.
    private var dueOpening: Int? = 0
    private var neededRoom = 1 << 20

    static var diskFull: Fault { Fault(.unavailable, "The disk is full. Writes resume when there is room.") }
    private static let roomCheckInterval = Duration.milliseconds(500)

    init(bus: Bus, store: any StoreReader, lineage: Bytes, progress: () -> Void) throws(StoreError) {
        let environment = bus.environment
        var entropy = environment.entropy
        defer { environment.entropy = entropy }
        defer { store.finishReading() }
        self.bus = bus
        time = environment.time
        ledger = try Ledger(
            store: store, lineage: lineage, tuning: bus.settings.tuning, retention: bus.settings.retention, now: time,
            entropy: &entropy, progress: progress)
        agenda.now = environment.uptime
        minter = Minter(term: entropy.next(), journal: ledger.journal)
        outbox = Outbox(bus: bus, journal: ledger.journal)
        followUps = try FollowUps(bus: bus, ledger: ledger, agenda: agenda, minter: minter, progress: progress)
        desk = WorkerDesk(bus: bus, agenda: agenda, outbox: outbox, term: minter.term)
        feed = Feed(bus: bus, ledger: ledger, agenda: agenda, outbox: outbox)
        consumers = try Consumers(ledger: ledger)
        followUps.onCancel = { [unowned self] in end($0) }
        upkeep = agenda.after(.zero) { [unowned self] in prune() }
    }

    var isCommitting: Bool { committing != nil }
    var isSettled: Bool { committing == nil && !ledger.journal.hasUnsealedRecords }

    /// How long until there is work, if nothing arrives.
    var patience: Duration? {
        if committing == nil, dueOpening != nil || ledger.hasWorkToSeal && phase != .opening { return .zero }
        guard phase != .opening else { return nil }
        if hasRunnableWork || desk.hasPollsToServe { return .zero }
        let alarm = agenda.next.map { Duration.microseconds($0 - bus.environment.uptime) }
        let timer =
            phase == .serving && !outbox.isFull ? followUps.timers.nextDue.map { $0 - bus.environment.time } : nil
        return [alarm, timer].compactMap(\.self).min().map { max($0, .zero) }
    }

    func turn() {
        guard phase != .opening else { return bus.strand.runReady {} }
        time = bus.environment.time
        agenda.now = bus.uptime
        agenda.ring()
        if phase == .serving, !outbox.isFull { followUps.releaseDue(at: time) }
        runCommands()
        answerSettledFlows()
        desk.servePolls(at: time)
        ledger.finishReading()
    }

    func settingsDidChange() {
        ledger.retention = bus.settings.retention
        desk.dismissRetiredPlugins()
    }

    /// Throws unless a record may be appended.
    func requireWritable() throws(Fault) {
        guard phase == .serving else {
            throw phase == .full ? Self.diskFull : Fault(.unavailable, "The daemon is stopping.")
        }
    }

    // MARK: Commits

    func nextCommit() -> Commit? {
        guard committing == nil else { return nil }
        if let padding = dueOpening.take() {
            committing = .opening(isPadded: padding > 0)
            return ledger.opening(term: minter.term, padding: padding)
        }
        guard phase != .opening else { return nil }
        followUps.recordCounts(at: time)
        guard let commit = ledger.seal() else { return nil }
        committing = .batch(hasRecords: !commit.blocks.isEmpty)
        committingBytes = commit.byteCount
        if !commit.blocks.isEmpty { outbox.seal() }
        return commit
    }

    func didCommit() {
        switch committing.take() {
        case .opening(isPadded: true):
            dueOpening = 0
        case .opening:
            guard phase != .stopping else { return }
            if phase == .full { bus.environment.log(.info, "The disk has room again, and writes resume.") }
            phase = .serving
            followUps.countCrashes(at: time)
        case .batch:
            let blocks = ledger.didCommit(at: time)
            outbox.release()
            feed.announce(blocks)
            followUps.releaseSynced()
        case nil:
            break
        }
    }

    /// Hears that the commit found the disk full. Returns whether this engine can go on, as it can if nothing was
    /// built on that commit.
    func survivesFullDisk() -> Bool {
        switch committing {
        case .batch(hasRecords: true): return false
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
            bus.environment.log(.error, "The disk is full. Reads go on; writes resume when there is room.")
        }
        phase = .full
        dueOpening = nil
        neededRoom = max(neededRoom, 2 * bytes)
        agenda.after(Self.roomCheckInterval) { [unowned self] in dueOpening = neededRoom }
    }

    private func prune() {
        var isMoreDue = false
        do throws(StoreError) {
            isMoreDue = try ledger.prune(now: time, keepingAbove: consumers.lowestPlace)
            if phase == .serving, try ledger.forgetDeletedEntities(now: time) { isMoreDue = true }
        } catch {
            bus.environment.log(.error, "The journal cannot be pruned: \(error)")
        }
        let pause = Duration.milliseconds(!isMoreDue ? 1000 : phase == .serving ? 2 : 200)
        upkeep = agenda.after(pause) { [unowned self] in prune() }
    }

    // MARK: Ending

    /// Refuses all that has not run, and answers whoever is waiting for more than a commit.
    func stop(with fault: Fault) {
        phase = .stopping
        dueOpening = nil
        for waiter in followUps.flows.removeAllWaiters() { answer(waiter) }
        for job in removeUnansweredJobs() { outbox.fail(job, fault) }
    }

    /// Fails every command, and returns the reads, which another engine could answer.
    func abandon(with fault: Fault) -> [Job] {
        phase = .stopping
        // These are told no more than is sure: their commands are committed, or were in the commit that failed.
        let unsure = Fault(
            .unknownOutcome, "The store failed during the flow. Send the command again with the same id.")
        for waiter in followUps.flows.removeAllWaiters() { bus.deliver(unsure, to: waiter.job) }
        return (outbox.removeAll() + removeUnansweredJobs()).filter { job in
            if job.isRead { return true }
            bus.deliver(job.repeatsSyncedOutcome ? unsure : fault, to: job)
            return false
        }
    }

    private func removeUnansweredJobs() -> [Job] {
        let scheduled = schedule.removeAll()
        for job in scheduled { void(job) }
        let jobs = scheduled.flatMap { [$0] + $0.repeats } + inbox + feed.removeAllPolls() + desk.removeAllPolls()
        inbox = Queue()
        agenda.removeAll()
        return jobs.filter { $0.caller != nil }
    }
}
