import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Tells of changes once they are durable: to subscribers as they commit, and to `bus.changes` from any place.
final class Feed {
    /// A `bus.changes` request.
    final class Poll {
        let job: Job
        let topic: Bytes
        let limit: Int
        /// Whether the reply must wait for a consumer's place to be durable.
        let isHeld: Bool
        /// Nothing up to this seq is for it.
        fileprivate var after: Int64
        fileprivate var isImpatient = false
        fileprivate var hasNews = false
        fileprivate var alarm: Agenda.Alarm?

        init(job: Job, after: Int64, topic: Bytes, limit: Int, isHeld: Bool) {
            (self.job, self.after, self.topic, self.limit, self.isHeld) = (job, after, topic, limit, isHeld)
        }
    }

    private let bus: Bus
    private let ledger: Ledger
    private let agenda: Agenda
    private let outbox: Outbox
    private var waiting: [Poll] = []
    private var isReviewDue = false
    private var topic = Buffer()
    private var change = Buffer()

    /// How many records one read passes before other work gets a turn. Fetching a block counts as several.
    private static let recordBudget: Int64 = 100_000

    init(bus: Bus, ledger: Ledger, agenda: Agenda, outbox: Outbox) {
        (self.bus, self.ledger, self.agenda, self.outbox) = (bus, ledger, agenda, outbox)
    }

    func requireRetained(after: Int64) throws(Fault) {
        let oldest = ledger.journal.pruned.seq + 1
        guard after + 1 < oldest else { return }
        let message = "The changes before seq \(oldest) have been pruned. Take a new snapshot."
        throw Fault(.gone, message, ["reason": "pruned", "oldest": JSON(oldest)])
    }

    /// Answers now, or once there is a match or the wait is over.
    func read(_ poll: Poll, wait: Duration) {
        poll.isImpatient = wait == .zero
        guard !tryToAnswer(poll) else { return }
        waiting.append(poll)
        poll.alarm = agenda.after(wait) { [unowned self] in
            poll.isImpatient = true
            review(poll)
        }
    }

    /// Publishes the changes in blocks that have just become durable, and wakes the polls that want one.
    func announce(_ blocks: [Block]) {
        let isPublishing = bus.environment.hasSubscribers
        guard isPublishing || !waiting.isEmpty, let head = blocks.last?.end.seq else { return }
        var sleeping = waiting.filter { !$0.hasNews }
        for block in blocks where isPublishing || !sleeping.isEmpty {
            // These blocks were written a moment ago and have not left memory, so reading them cannot fail.
            try? block.forEachRecord(seqs: Block.changes) { _, record in
                withTopic(of: record) { topic in
                    if sleeping.contains(where: { topic.hasPrefix($0.topic) }) {
                        for poll in sleeping where topic.hasPrefix(poll.topic) {
                            poll.after = record.seq - 1
                            review(poll)
                        }
                        sleeping.removeAll(where: \.hasNews)
                    }
                    guard isPublishing else { return }
                    change.removeAll()
                    change.appendChange(record)
                    change.lend { bus.environment.publish(topic: topic, change: $0) }
                }
                return true
            }
        }
        for poll in sleeping { poll.after = head }
    }

    func removeAllPolls() -> [Job] { exchange(&waiting, with: []).map(\.job) }

    private func withTopic<Result>(of record: borrowing Record, _ body: (Bytes) -> Result) -> Result {
        topic.removeAll()
        topic.appendTopic(plugin: record.plugin, key: record.key)
        return topic.lend(to: body)
    }

    /// Has a waiting poll looked at in the next turn.
    private func review(_ poll: Poll) {
        poll.hasNews = true
        guard !isReviewDue else { return }
        isReviewDue = true
        agenda.after(.zero) { [unowned self] in
            isReviewDue = false
            waiting.removeAll { $0.hasNews && tryToAnswer($0) }
        }
    }

    private func tryToAnswer(_ poll: Poll) -> Bool {
        poll.hasNews = false
        do {
            try requireRetained(after: poll.after)
            var reply = Buffer()
            var count = 0
            try reply.appendReply(id: poll.job.request.id) { count = try appendPage(of: poll, to: &$0) }
            guard count > 0 || poll.isImpatient else {
                if poll.after < ledger.journal.synced.seq { review(poll) }
                return false
            }
            reply.lend { text in
                if poll.isHeld {
                    outbox.answer(poll.job) { $0.append(text) }
                } else {
                    bus.deliver(text, to: poll.job, error: nil)
                }
            }
        } catch let fault as Fault {
            outbox.fail(poll.job, fault)
        } catch {
            bus.environment.log(.error, "The journal could not be read: \(error)")
            outbox.fail(poll.job, Fault(.unavailable, "The journal could not be read."))
        }
        agenda.cancel(poll.alarm.take())
        return true
    }

    /// Appends the result, moves the poll past what it has seen, and returns the number of changes.
    private func appendPage(of poll: Poll, to result: inout Buffer) throws -> Int {
        let client = try bus.client(of: poll.job)
        let head = ledger.journal.synced.seq
        let isFiltered = !poll.topic.isEmpty || !client.readsEverything
        var (count, budget, after) = (0, Self.recordBudget, poll.after)
        result.append(#"{"changes":["#)
        while after < head, count < poll.limit, result.count < Limit.pageBytes, budget > 0 {
            guard let block = try ledger.journal.block(withChange: after + 1) else { break }
            budget -= block.count + 8 + Int64(block.byteCount / 256)
            try block.forEachRecord(seqs: after + 1...head) { _, record in
                after = record.seq
                guard !isFiltered || withTopic(of: record, { $0.hasPrefix(poll.topic) && client.mayRead(topic: $0) })
                else { return true }
                result.element()
                result.appendChange(record)
                count += 1
                return count < poll.limit && result.count < Limit.pageBytes
            }
        }
        poll.after = after
        result.append("]")
        result.member("next", integer: after)
        result.member("store", string: ledger.identity.store)
        result.member("head", integer: head)
        result.append("}")
        return count
    }
}

extension Fault {
    static func otherStore(_ message: String) -> Fault {
        Fault(.gone, message + " Take a new snapshot.", ["reason": "other_store"])
    }
}
