import BusbarJSON

/// Rewrites the journal's blocks, a step for each commit: for erasures, and for plugins whose records go early.
///
/// It touches only blocks that the checkpoint has passed, which recovery never replays.
struct Scrubber {
    /// How far the round of erasures under way has come. Those that are made meanwhile wait for the next.
    private struct Round: MetaRow {
        static let name: Bytes = "erasing"

        /// The position of its last erasure.
        let end: Int64
        /// The blocks up to here have been gone through.
        var reached: Int64 = 0

        init(end: Int64) {
            self.end = end
        }

        init(from reader: inout BinaryReader) throws(StoreError) {
            end = try reader.number()
            reached = try reader.number()
        }

        func encode(into buffer: inout Buffer) {
            buffer.append(number: end)
            buffer.append(number: reached)
        }
    }

    enum Outlook: Equatable {
        case done
        case moreDue
        case needsCheckpoint
        /// The bytes of the erasures up to that position are gone.
        case erased(through: Int64)
    }

    private let store: any StoreReader
    private let journal: Journal
    private let clock: BusClock
    private var round: Round?
    private var storedReach: Int64 = 0
    /// The round's wipe, once a step of it has been asked for.
    private var wipe: Wipe?
    /// The plugins that are part way through a run of removals.
    private var removing: Set<Bytes> = []
    /// For each plugin, the reading of the measured clock before which there is nothing to remove.
    private var nextLooks: [Bytes: Int64] = [:]
    /// What to go back to if the step's commit does not happen.
    private var before: (round: Round?, removals: Removals)?

    init(store: any StoreReader, journal: Journal, clock: BusClock) throws(StoreError) {
        self.store = store
        self.journal = journal
        self.clock = clock
        round = try Round.read(from: store).flatMap { $0.end <= journal.erasures.latest ? $0 : nil }
    }

    private var page: (blocks: Int, bytes: Int) { store.isDistant ? (1024, 1 << 20) : (512, 128 << 10) }

    mutating func retentionDidChange() { nextLooks = [:] }

    mutating func finishStep(wasCommitted: Bool) {
        guard let before = before.take(), !wasCommitted else { return }
        (round, journal.removals, wipe) = (before.round, before.removals, nil)
    }

    // MARK: Erasing

    mutating func erase(checkpoint: Int64, into step: inout Upkeep) throws(StoreError) -> Outlook {
        guard !journal.erasures.isEmpty else { return .done }
        var round = round ?? Round(end: journal.erasures.latest)
        self.round = round
        // The entity's row, and those of its follow-ups and index entries, are overwritten by the checkpoint.
        guard checkpoint >= round.end else { return .needsCheckpoint }
        before = (round, journal.removals)
        round.reached = max(round.reached, journal.pruned.position)
        guard round.reached >= round.end else {
            for block in try blocks(after: round.reached) where round.reached < round.end {
                guard block.end.position <= checkpoint else { break }
                if let scrubbed = try journal.erasures.scrub(block) { step.replace([block], with: scrubbed) }
                round.reached = block.end.position
            }
            if !step.commit.isEmpty || round.reached - storedReach > 500_000 {
                step.commit.rows.append(round.row)
                storedReach = round.reached
            }
            defer { self.round = round }
            return round.reached > self.round?.reached ?? 0 ? .moreDue : .needsCheckpoint
        }
        guard wipe?.isUnfinished == false else {
            wipe = wipe ?? Wipe()
            step.commit.wipe = wipe
            return .moreDue
        }
        (self.round, wipe, before, storedReach) = (nil, nil, nil, 0)
        return .erased(through: round.end)
    }

    // MARK: Retention for each plugin

    /// - Parameter keptSeq: The plugin's changes above this stay.
    mutating func remove(
        _ plugin: Bytes, olderThan age: Duration, keptSeq: Int64, checkpoint: Int64, into step: inout Upkeep
    ) throws(StoreError) -> Outlook {
        var mark = journal.removals[plugin]
        mark.position = max(mark.position, journal.pruned.position)
        guard mark.position < journal.synced.position, clock.measured >= nextLooks[plugin] ?? 0 else { return .done }
        let cutoff = clock.measured - age.milliseconds
        // Waiting until more is due lets the small blocks that are left be joined. A joined block is pruned as its
        // last.
        let slack = min(age.milliseconds / 8, 600_000)
        let blocks = try blocks(after: mark.position)
        guard let oldest = blocks.first.map({ clock.plausible($0.end).milliseconds }) else { return .done }
        guard oldest < cutoff - slack || removing.contains(plugin) else {
            nextLooks[plugin] = oldest + age.milliseconds + slack
            return .done
        }
        let due = blocks.prefix { block in
            clock.plausible(block.end).milliseconds < cutoff && block.end.seq <= keptSeq
                && block.end.position <= journal.synced.position
        }
        let ready = due.prefix { $0.end.position <= checkpoint }
        if due.count == blocks.count { removing.insert(plugin) } else { removing.remove(plugin) }
        guard let last = ready.last else { return due.isEmpty ? .done : .needsCheckpoint }

        var builder = BlockBuilder()
        var sources: [Block] = []
        for block in ready {
            let span = block.end.milliseconds - (sources.first ?? block).end.milliseconds
            if builder.byteCount >= Journal.blockBytes || span > slack {
                if builder.isNew { step.replace(sources, with: builder.finish()) }
                builder = BlockBuilder()
                sources = []
            }
            let stamp = clock.plausible(block.end).milliseconds
            try builder.add(block) { _, record in
                guard record.hasEntity, record.plugin == plugin else { return .kept }
                mark.seq = max(mark.seq, record.seq)
                mark.time = min(max(mark.time, record.milliseconds), clock.time.milliseconds)
                if record.hasClientID || record.isStep { mark.idsSinceMilliseconds = stamp + 1 }
                return .removed
            }
            sources.append(block)
        }
        if builder.isNew { step.replace(sources, with: builder.finish()) }
        mark.position = last.end.position
        before = (round, journal.removals)
        journal.removals.marks[plugin] = mark
        step.commit.rows.append(journal.removals.row)
        return .moreDue
    }

    private func blocks(after position: Int64) throws(StoreError) -> [Block] {
        var next = position + 1
        return try store.blocks(from: next, limit: page.blocks, bytes: page.bytes, withRecords: true).map {
            stored throws(StoreError) in
            let block = try Block(stored)
            guard block.firstPosition <= exchange(&next, with: block.end.position + 1) else { throw Journal.gap }
            return block
        }
    }
}
