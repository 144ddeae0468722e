import BusbarJSON

/// Brings the store's rows up to date a little with each commit, so that no command waits for all of it.
///
/// A sweep passes over the dirty rows once and writes each as it then stands. When it ends, every change up to
/// the place where it began is stored. Some later ones are too, which does no harm: replaying a record only sets rows.
struct Checkpointer {
    /// The checkpoint that the store has.
    private(set) var stored: Checkpoint
    /// Asks for a checkpoint even though the journal's tail is short.
    var isWanted = false
    /// Whether something waits for the sweep that is due or under way.
    private var isAwaited = false
    private var sweep: (goal: Checkpoint, next: SweepPlace?)?
    private var dirtyBytesAtLastStep = 0
    /// What has been swept since the store was last told how far the sweep has got.
    private var unnotedBytes = 0
    private let tuning: Ledger.Tuning

    init(stored: Checkpoint, tuning: Ledger.Tuning) {
        self.stored = stored
        self.tuning = tuning
    }

    var isSweeping: Bool { sweep != nil }

    /// Whether dirty rows have grown well past the point at which the sweep began.
    func isBehind(on rows: Rows) -> Bool { isSweeping && areCrowded(rows, leeway: tuning.cacheBytes / 16) }

    /// Asks for a checkpoint, or hurries the one that is under way.
    mutating func hurry() {
        isAwaited = true
        if sweep == nil { isWanted = true }
    }

    /// Adds the next step to a commit that ends at `now.place`, if a checkpoint is due or under way.
    mutating func step(rows: Rows, now: Checkpoint, into commit: inout Commit) {
        if sweep == nil, isDue(rows: rows, end: now.place) {
            sweep = (now, .start)
            dirtyBytesAtLastStep = rows.dirtyBytes
            isWanted = false
        }
        guard let (goal, next) = sweep else { return }
        // A step outpaces what commands have dirtied since the last one, so the sweep is sure to end. Where replies
        // wait for it, it is short enough to be written while the next commands run.
        let recordBytes = commit.blocks.reduce(0) { $0 + $1.records.count }
        let least = recordBytes == 0 ? tuning.sweepBytes : min(tuning.sweepBytes / 8 + 1, max(2 * recordBytes, 4096))
        // An even pace costs commands least, but lets the tail grow.
        let isUrgent = isAwaited || now.place.offset - stored.place.offset > 2 * tuning.tailBytes.upperBound
        let bytes = least + (isUrgent ? 2 : 1) * max(rows.dirtyBytes - dirtyBytesAtLastStep, 0)
        dirtyBytesAtLastStep = rows.dirtyBytes
        sweep?.next = rows.sweep(from: next ?? .start, bytes: bytes, into: &commit)
        guard let reached = sweep?.next else { return commit.rows.append(goal.row) }
        unnotedBytes += bytes
        guard unnotedBytes >= tuning.sweepBytes else { return }
        var noted = stored
        (noted.progress, unnotedBytes) = (SweepProgress(position: goal.place.position, next: reached), 0)
        commit.rows.append(noted.row)
    }

    /// Moves the checkpoint only as far as `goal`, in one commit. `keys` are all that the records up to there write.
    /// Unlike a sweep, this needs no more room than pruning those records frees.
    mutating func advance(to goal: Checkpoint, keys: Set<Bytes>, rows: Rows, into commit: inout Commit) {
        sweep = (goal, nil)
        isWanted = false
        rows.sweep(keys: keys, into: &commit)
        commit.rows.append(goal.row)
    }

    /// Hears how the commit with the last step ended.
    mutating func finishStep(rows: Rows, wasCommitted: Bool) {
        let before = rows.dirtyBytes
        rows.finishSweep(wasCommitted: wasCommitted)
        dirtyBytesAtLastStep -= before - rows.dirtyBytes
        guard let (goal, next) = sweep, next == nil || !wasCommitted else { return }
        if wasCommitted { stored = goal }
        (sweep, isAwaited) = (nil, false)
    }

    /// The tail may grow with the cost of a checkpoint, which keeps that cost a small share, up to what replays
    /// quickly.
    private func isDue(rows: Rows, end: Place) -> Bool {
        let (tail, dirtyBytes) = (Int(end.offset - stored.place.offset), rows.dirtyBytes)
        let allowance = min(max(64 * dirtyBytes, tuning.tailBytes.lowerBound), tuning.tailBytes.upperBound)
        let isCrowded = areCrowded(rows) || rows.areRemovalsInTheWay
        return tail > 0 && (isWanted || tail >= allowance || isCrowded)
    }

    /// A sweep rewrites most of a large store's pages however few rows are dirty. So rows that bypass the cache have
    /// room of their own, or an index would make all sweeps twice as frequent.
    private func areCrowded(_ rows: Rows, leeway: Int = 0) -> Bool {
        let eighth = tuning.cacheBytes / 8
        return rows.dirtyCacheBytes >= 5 * eighth + leeway || rows.dirtyBytes >= 7 * eighth + leeway
    }
}
