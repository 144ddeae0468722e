import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Tells of changes once they are durable: to subscribers as they commit, and to `bus.changes` from any place.
///
/// Polls search the journal in slices and in turn, so that neither commands nor other readers wait for a long search.
/// One that has reached the head sleeps until a change of its topic comes.
final class ChangeFeed {
    private final class Entry {
        let poll: ChangePoll
        let serial: Int
        /// The end of its wait for a change, while that lasts.
        var waitEnd: DeadlineQueue.Alarm?
        var isAsleep = false

        init(poll: ChangePoll, serial: Int) {
            self.poll = poll
            self.serial = serial
        }
    }

    private let runtime: EngineRuntime
    private let gate: ReplyGate
    private let consumers: ConsumerOffsets
    /// Those that have just come or woken. Most need only a short slice, so they go before the others.
    private var fresh = Queue<Entry>()
    private var searching = Queue<Entry>()
    private var sleeping = TopicIndex<Entry>()
    /// Those whose readers have yet to take earlier replies.
    private var paused: [Entry] = []
    /// The bytes of the pages that are not yet complete.
    private var heldBytes = 0
    private var serial = 0
    private var topic = Buffer()
    private var change = Buffer()

    /// Amounts of work, in about the time that one record takes.
    private static let shortSlice = 512
    private static let turnWork = 4096
    /// After this much, a request that has found something or does not wait is answered.
    private static let requestWork = 200_000
    /// Past this, a page that is not complete leaves as it is.
    private static let heldLimit = 16 << 20

    init(runtime: EngineRuntime, gate: ReplyGate, consumers: ConsumerOffsets) {
        self.runtime = runtime
        self.gate = gate
        self.consumers = consumers
    }

    var hasPollsToServe: Bool { !(fresh.isEmpty && searching.isEmpty) && !gate.isFull }

    /// Has the poll answered once it has found changes, or has waited that long for some.
    func read(_ poll: ChangePoll, wait: Duration) {
        serial += 1
        let entry = Entry(poll: poll, serial: serial)
        if wait > .zero {
            entry.waitEnd = runtime.deadlines.after(wait) { [unowned self] in
                entry.waitEnd = nil
                wake(entry, after: runtime.ledger.journal.synced.seq)
            }
        }
        fresh.append(entry)
    }

    /// Publishes the changes in blocks that have just become durable, and wakes the polls that want one.
    func announce(_ blocks: [Block]) {
        let environment = runtime.context.environment
        let isPublishing = environment.hasSubscribers
        for block in blocks where isPublishing || !sleeping.isEmpty {
            // These blocks were written a moment ago and have not left memory, so reading them cannot fail.
            try? block.lendChanges(Block.changes) { record in
                topic.removeAll()
                topic.appendTopic(plugin: record.plugin, key: record.key)
                topic.lend { topic in
                    for entry in sleeping.take(matching: topic) { wake(entry, after: record.seq - 1) }
                    guard isPublishing else { return }
                    change.removeAll()
                    RecordReader.appendChange(record, to: &change)
                    change.lend { environment.publish(topic: topic, change: $0) }
                }
                return isPublishing || !sleeping.isEmpty
            }
        }
    }

    /// Wakes all polls, so that one whose reader has lost a right is told.
    func settingsDidChange() {
        for entry in sleeping.takeAll() { wake(entry, after: runtime.ledger.journal.synced.seq) }
    }

    /// Hears that an entity has been erased, of which the pages that are not yet complete may tell.
    func didErase() {
        for entry in Array(fresh) + searching + paused {
            heldBytes -= entry.poll.heldBytes
            entry.poll.forgetPage()
        }
    }

    /// Does one turn's share of the searching.
    func servePolls() {
        var left = Self.turnWork
        while left > 0, !gate.isFull, let entry = fresh.popFirst() { left -= serve(entry, work: Self.shortSlice) }
        if !gate.isFull, let entry = searching.popFirst() { serve(entry, work: Self.turnWork) }
    }

    /// Answers the polls that have moved a consumer, since an error could not say so.
    func answerThoseThatMoved() {
        for entry in takeAll() {
            if entry.poll.request.isStored { answer(entry) } else { fresh.append(entry) }
        }
    }

    func removeAll() -> [PendingRequest] {
        let entries = takeAll()
        for entry in entries { runtime.deadlines.cancel(entry.waitEnd.take()) }
        return entries.map(\.poll.request)
    }

    private func takeAll() -> [Entry] {
        settingsDidChange()
        return Array(exchange(&fresh, with: Queue())) + exchange(&searching, with: Queue())
            + exchange(&paused, with: [])
    }

    private func wake(_ entry: Entry, after seq: Int64) {
        guard exchange(&entry.isAsleep, with: false) else { return }
        for topic in entry.poll.terms.topics { sleeping.remove(serial: entry.serial, prefix: topic) }
        entry.poll.skip(to: seq)
        fresh.append(entry)
    }

    private func pause(_ entry: Entry) {
        paused.append(entry)
        guard paused.count == 1 else { return }
        runtime.deadlines.after(.milliseconds(2)) { [unowned self] in
            for entry in exchange(&paused, with: []) { fresh.append(entry) }
        }
    }

    /// Gives a poll one slice, and returns the work that it took.
    @discardableResult
    private func serve(_ entry: Entry, work: Int) -> Int {
        let poll = entry.poll
        guard !poll.request.caller.isCongested, !wouldCrowdReplies(poll) else {
            pause(entry)
            return 1
        }
        let before = (work: poll.work, bytes: poll.heldBytes)
        var fault: Fault?
        do { try poll.search(runtime.ledger, as: runtime.context.client(of: poll.request.caller), work: work) } catch {
            fault = runtime.context.fault(for: error, in: "Reading the journal")
        }
        heldBytes += poll.heldBytes - before.bytes
        let isAtHead = poll.after >= runtime.ledger.journal.synced.seq
        let hasSearchedEnough = isAtHead || poll.work >= Self.requestWork && !poll.isSeeking
        if let fault {
            finish(entry)
            gate.fail(poll.request, fault)
        } else if poll.hasChanges
            ? hasSearchedEnough || poll.isPageFull || heldBytes > Self.heldLimit
            : hasSearchedEnough && entry.waitEnd == nil
        {
            answer(entry)
        } else if isAtHead {
            entry.isAsleep = true
            for topic in poll.terms.topics { sleeping.insert(entry, serial: entry.serial, prefix: topic) }
        } else {
            searching.append(entry)
        }
        return poll.work - before.work + 16
    }

    /// Whether the poll is about to make a large page while many replies are unread, as when one large change wakes
    /// hundreds of readers.
    private func wouldCrowdReplies(_ poll: ChangePoll) -> Bool {
        guard runtime.context.environment.areRepliesCrowded else { return false }
        return (try? runtime.ledger.journal.block(withChange: poll.after + 1))?.byteCount ?? 0 > 64 << 10
    }

    private func answer(_ entry: Entry) {
        let poll = entry.poll
        finish(entry)
        let result = poll.result(from: runtime.ledger, for: runtime.context.reader(poll.request.caller))
        if poll.terms.isConsumer && !consumers.areDurable || !runtime.context.environment.isLeadCertain {
            gate.answer(poll.request, result: result)
        } else {
            gate.answerAtOnce(poll.request, result: result)
        }
    }

    private func finish(_ entry: Entry) {
        runtime.deadlines.cancel(entry.waitEnd.take())
        heldBytes -= entry.poll.heldBytes
    }
}
