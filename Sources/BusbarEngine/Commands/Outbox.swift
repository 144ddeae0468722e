import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Holds each reply until every record that came before it is durable, and so keeps the first guarantee.
final class Outbox {
    private final class Batch {
        var replies = Buffer()
        var held: [(job: Job, end: Int, error: ErrorCode?)] = []
        /// The large results among them, by their places in `held`. In `replies` each would be copied again whenever
        /// that grew, into pages that the kernel must first clear.
        var largeResults: [Int: Bytes] = [:]
        var largeBytes = 0

        var byteCount: Int { replies.count + largeBytes }
    }

    private let bus: Bus
    private let journal: Journal
    /// The replies that wait for the next commit.
    private var open = Batch()
    /// The replies that wait for the commit that is under way.
    private var sealed = Batch()
    private var scratch = Buffer()

    /// Past this, no more commands start until a commit has made room.
    private static let batchBytes = 8 << 20
    private static let largeResultBytes = 16 << 10

    init(bus: Bus, journal: Journal) {
        self.bus = bus
        self.journal = journal
    }

    var isFull: Bool { journal.unsealedBytes + open.byteCount + sealed.byteCount / 2 >= Self.batchBytes }

    /// The batch that leaves once all records so far are durable, unless they are already.
    @inline(__always)
    private var newest: Batch? {
        journal.synced.position < journal.end.position ? journal.hasUnsealedRecords ? open : sealed : nil
    }

    /// Sends the reply that `write` appends, as soon as what it may show is durable.
    @inline(__always)
    func answer(_ job: Job, error: ErrorCode? = nil, _ write: (inout Buffer) -> Void) {
        guard let batch = newest else { return answerAtOnce(job, error: error, write) }
        write(&batch.replies)
        batch.held.append((job, batch.replies.count, error))
    }

    /// Sends a reply that shows only what is durable already.
    func answerAtOnce(_ job: Job, error: ErrorCode? = nil, _ write: (inout Buffer) -> Void) {
        scratch.removeAll()
        write(&scratch)
        scratch.lend { bus.deliver($0, to: job, error: error) }
    }

    func answer(_ job: Job, result: Bytes) {
        guard result.count >= Self.largeResultBytes, let batch = newest else {
            return answer(job) { $0.appendReply(id: job.request.id) { $0.append(result) } }
        }
        batch.largeResults[batch.held.count] = result
        batch.largeBytes += result.count
        batch.held.append((job, batch.replies.count, nil))
    }

    func fail(_ job: Job, _ fault: Fault) {
        answer(job, error: fault.code) { $0.append(fault.reply(id: job.request.id)) }
    }

    /// Hears that the records so far are in a commit.
    func seal() {
        precondition(sealed.held.isEmpty, "One commit is under way at a time.")
        swap(&open, &sealed)
    }

    /// Hears that the commit is durable.
    func release() {
        let batch = sealed
        var start = 0
        for (place, (job, end, error)) in batch.held.enumerated() {
            if start == end, let result = batch.largeResults.removeValue(forKey: place) {
                answerAtOnce(job) { $0.appendReply(id: job.request.id) { $0.append(result) } }
            } else {
                batch.replies.lend(start..<end) { bus.deliver($0, to: job, error: error) }
            }
            start = end
        }
        batch.largeBytes = 0
        batch.held.removeAll(keepingCapacity: batch.held.count <= 8192)
        batch.replies.removeAll()
    }

    /// Drops the replies that will never be true, and returns their jobs.
    func removeAll() -> [Job] {
        defer { (open, sealed) = (Batch(), Batch()) }
        return (sealed.held + open.held).map(\.job)
    }
}
