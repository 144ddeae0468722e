import BusbarJSON
import BusbarStore

/// The work that nobody waits for: pruning, scrubbing, and building indexes. It goes a slice at a time.
final class Maintenance {
    private let runtime: EngineRuntime
    private let ledger: Ledger
    private let followUps: FollowUpStore
    private let indexes: Indexes
    private let consumers: ConsumerOffsets
    private let groups: Groups
    private var pruning: DeadlineQueue.Alarm?
    private var working: DeadlineQueue.Alarm?
    /// The journal's ends before and after the last slice that appended to it. That must be sealed before the next.
    private var appended: ClosedRange<Int64> = 0...0
    private var turn = 0
    /// Whether a commit is under way.
    var isCommitting: () -> Bool = { false }

    init(runtime: EngineRuntime, followUps: FollowUpStore, indexes: Indexes, consumers: ConsumerOffsets, groups: Groups)
    {
        self.groups = groups
        self.runtime = runtime
        self.followUps = followUps
        self.indexes = indexes
        self.consumers = consumers
        ledger = runtime.ledger
        prune(after: .zero)
    }

    /// The next look at what is due, which is no event that anyone waits for.
    var routine: DeadlineQueue.Alarm? { pruning }

    /// Whether the next commit would have no records but those of a slice.
    var ownsUnsealedRecords: Bool {
        let journal = ledger.journal
        return !journal.hasUnsealedRecords || appended == journal.sealed.position...journal.end.position
    }

    /// Hears that there may be work.
    func wake() {
        if working == nil { work(after: .zero) }
    }

    func prune(after pause: Duration) {
        runtime.deadlines.cancel(pruning)
        pruning = runtime.deadlines.after(pause) { [unowned self] in prune() }
    }

    private func prune() {
        var isMoreDue = false
        // On a full disk a step may move the checkpoint, which must not overtake a commit that has its own.
        guard runtime.phase != .full || !isCommitting() else { return prune(after: .milliseconds(20)) }
        groups.storePlaces()
        do throws(StoreError) {
            isMoreDue = try ledger.prune(keepingAbove: lowestSeq(covering: nil), isDiskFull: runtime.phase == .full)
            if runtime.phase == .serving, try ledger.forgetWhatIsPruned() { isMoreDue = true }
        } catch {
            runtime.context.log(.error, "The journal cannot be pruned: \(error)")
        }
        if working == nil { workOnce() }
        let haste: Duration = runtime.phase == .serving ? .milliseconds(2) : .milliseconds(20)
        prune(after: isMoreDue ? haste : .seconds(1))
    }

    private func lowestSeq(covering plugin: Bytes?) -> Int64 {
        min(consumers.lowestSeq(covering: plugin), groups.lowestSeq(covering: plugin))
    }

    private func work(after pause: Duration) {
        working = runtime.deadlines.after(pause) { [unowned self] in workOnce() }
    }

    private func workOnce() {
        working = nil
        guard runtime.phase == .serving else { return }
        // It keeps pace with the disk, or it would fill every commit and the cache.
        guard !ledger.hasUpkeep, appended.upperBound <= ledger.journal.sealed.position, !ledger.isBehindOnRows else {
            return work(after: .milliseconds(1))
        }
        var isMoreDue = false
        let before = ledger.journal.end.position
        var pause = runtime.pause { isMoreDue = step() }
        if ledger.journal.end.position > before { appended = before...ledger.journal.end.position }
        // A step of a wipe costs the store's thread far more than this one. Where a commit has few commands,
        // steps must be rare among commits for the commands that wait behind one to be rare.
        if runtime.isBusy, ledger.isWiping {
            pause = max(pause, .milliseconds(runtime.lastAnswered.count < 16 ? 120 : 30))
        }
        // A job that made no progress is waiting for a commit.
        if !ledger.hasUpkeep, ledger.hasWorkToSeal || isCommitting(), appended.upperBound <= before {
            pause = max(pause, .microseconds(200))
        }
        if isMoreDue { work(after: pause) }
    }

    /// Gives the jobs a slice each in turn. Returns whether any has more to do.
    private func step() -> Bool {
        let plugins = ledger.retention.pluginAges.keys.sorted()
        let count = 4 + plugins.count
        for _ in 0..<count {
            turn = (turn + 1) % count
            do throws(StoreError) {
                let isMoreDue =
                    switch turn {
                    case 0: try followUps.indexBacklog()
                    case 1: try indexes.work()
                    case 2: try groups.removeForgotten()
                    case 3: indexes.hasDropped || groups.hasForgotten ? false : try ledger.scrubErasures()
                    default:
                        try ledger.removeOldRecords(
                            of: plugins[turn - 4], keepingAbove: lowestSeq(covering: plugins[turn - 4]))
                    }
                if isMoreDue { return true }
            } catch {
                runtime.context.log(.error, "The store's upkeep has failed, and will be tried again: \(error)")
            }
        }
        return false
    }
}
