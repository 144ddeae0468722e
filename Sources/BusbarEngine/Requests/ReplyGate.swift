import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Holds each reply until every record before it is durable, so that nothing is shown which a crash could undo.
final class ReplyGate {
    private final class HeldReplies {
        var replies = Buffer()
        /// Each request, with the offset in `replies` at which its reply ends.
        var held: [(request: PendingRequest, end: Int, error: ErrorCode?)] = []
        /// The results of bus commands, for those in `held` that have nothing in `replies`. They can be large, and
        /// would be copied each time that `replies` grew.
        var results = Queue<(text: Bytes, ifUndelivered: (() -> Void)?)>()
        var resultBytes = 0

        var byteCount: Int { replies.count + resultBytes }
    }

    private let runtime: EngineRuntime
    private let context: NodeContext
    private let journal: Journal
    /// The replies that wait for the next commit.
    private var open = HeldReplies()
    /// The replies that wait for the commit that is under way.
    private var sealed = HeldReplies()
    private var scratch = Buffer()

    /// Past this, no more commands start until a commit has made room.
    private static let batchBytes = 8 << 20

    init(runtime: EngineRuntime) {
        self.runtime = runtime
        context = runtime.context
        journal = runtime.ledger.journal
    }

    var isFull: Bool { journal.unsealedBytes + open.byteCount + sealed.byteCount / 2 >= Self.batchBytes }

    /// Whether a reply waits for a commit that has yet to begin.
    var awaitsCommit: Bool { !open.held.isEmpty }

    /// The batch that leaves once all records so far are durable, unless they are already.
    @inline(__always)
    private var newest: HeldReplies? {
        guard journal.synced.position < journal.end.position else { return nil }
        return journal.hasUnsealedRecords ? open : sealed
    }

    /// Sends the reply that `write` appends, as soon as what it may show is durable.
    @inline(__always)
    func answer(_ request: PendingRequest, error: ErrorCode? = nil, _ write: (inout Buffer) -> Void) {
        guard let batch = newest else {
            scratch.removeAll()
            write(&scratch)
            scratch.lend { _ = request.answer($0, error: error, at: context.uptime) }
            return
        }
        write(&batch.replies)
        batch.held.append((request, batch.replies.count, error))
    }

    /// Sends a bus command's result, as soon as what it may show is durable.
    func answer(_ request: PendingRequest, result: Bytes, ifUndelivered: (() -> Void)? = nil) {
        confirmLead()
        guard let batch = newest else {
            if !answerAtOnce(request, result: result) { ifUndelivered?() }
            return
        }
        batch.results.append((result, ifUndelivered))
        batch.resultBytes += result.count
        batch.held.append((request, batch.replies.count, nil))
    }

    func fail(_ request: PendingRequest, _ fault: Fault) {
        if [.conflict, .notFound, .gone].contains(fault.code) { confirmLead() }
        let told = request.truthful(fault)
        answer(request, error: told.code) { $0.append(told.reply(id: request.id)) }
    }

    /// Sends a result that shows only what is durable already. Returns whether it could be delivered.
    @discardableResult
    func answerAtOnce(_ request: PendingRequest, result: Bytes) -> Bool {
        scratch.removeAll()
        scratch.appendReply(id: request.id, result: result)
        return scratch.lend { request.answer($0, error: nil, at: context.uptime) }
    }

    /// Sends an error that shows nothing of any entity, without waiting for a commit that may be slow.
    func failAtOnce(_ request: PendingRequest, _ fault: Fault) {
        request.fail(fault, at: context.uptime)
    }

    /// A leader that has been replaced would show a stale state, but cannot commit. So while in doubt, a reply waits
    /// for a commit that begins after it was made.
    private func confirmLead() {
        guard !journal.hasUnsealedRecords, !context.environment.isLeadCertain, runtime.phase == .serving else { return }
        runtime.ledger.write { _ in }
    }

    /// Hears that the records so far are in a commit.
    func seal() {
        precondition(sealed.held.isEmpty, "One commit is under way at a time.")
        swap(&open, &sealed)
    }

    /// Hears that the commit is durable.
    func release() {
        let batch = sealed
        let now = context.uptime
        if !batch.held.isEmpty { runtime.lastAnswered = (batch.held.count, now) }
        var start = 0
        for (request, end, error) in batch.held {
            if start == end, let result = batch.results.popFirst() {
                if !answerAtOnce(request, result: result.text) { result.ifUndelivered?() }
            } else {
                batch.replies.lend(start..<end) { _ = request.answer($0, error: error, at: now) }
            }
            start = end
        }
        batch.resultBytes = 0
        batch.held.removeAll(keepingCapacity: batch.held.count <= 8192)
        batch.replies.removeAll()
    }

    /// Drops the replies that will never be true, and returns their requests.
    func removeAll() -> [PendingRequest] {
        let requests = (sealed.held + open.held).map(\.request)
        open = HeldReplies()
        sealed = HeldReplies()
        return requests
    }
}
