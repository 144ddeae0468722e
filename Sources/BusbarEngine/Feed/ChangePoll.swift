import BusbarJSON
import BusbarProtocol
import BusbarStore

/// A `bus.changes` request that has not been answered, and the page that it has gathered so far.
final class ChangePoll {
    /// What a request asks for.
    struct Terms {
        let topics: [Bytes]
        /// The prefixes that its reader relies on being shown.
        let readable: [Bytes]
        let limit: Int
        let byteLimit: Int
        /// Whether the reply must wait for consumers' places to be durable.
        let isConsumer: Bool
        /// Whether its changes have all that their use cases had.
        let isRaw: Bool
        /// Whether its reader accepts that a plugin's own retention has left holes.
        let isSparse: Bool
    }

    let request: PendingRequest
    let terms: Terms
    /// Nothing up to this seq is left to find.
    private(set) var after: Int64
    /// Set until a change at or after this time has been met. All before that one are passed over.
    private var since: Timestamp?
    /// The work that its search has taken, in about the time that one record takes.
    private(set) var work = 0
    private var changes = Buffer(capacity: 16)
    private var count = 0
    /// The seq before the page's first change.
    private var pageStart: Int64 = 0

    init(_ request: PendingRequest, _ terms: Terms, after: Int64, since: Timestamp?) {
        self.request = request
        self.terms = terms
        self.after = after
        self.since = since
    }

    /// Whether it has yet to find where to begin.
    var isSeeking: Bool { since != nil }
    var hasChanges: Bool { count > 0 }
    var isPageFull: Bool { count >= terms.limit || changes.count >= terms.byteLimit }
    var heldBytes: Int { changes.count }

    /// Moves past changes that are known not to match.
    func skip(to seq: Int64) { after = max(after, seq) }

    /// Drops the page, which will be gathered again.
    func forgetPage() {
        guard count > 0 else { return }
        changes.removeAll()
        (after, count) = (pageStart, 0)
    }

    /// Throws if the next changes are no longer retained.
    func requireRetained(in journal: Journal) throws(Fault) {
        if let since {
            let lastGone = terms.isSparse ? journal.prunedTime : max(journal.prunedTime, lastRemoval(in: journal).time)
            guard lastGone < 0 || since > Timestamp(milliseconds: lastGone) else {
                throw .gone("pruned", "Changes from \(since) on have been pruned.", in: journal)
            }
            return skip(to: journal.pruned.seq)
        }
        guard after >= journal.pruned.seq else {
            throw .gone("pruned", "The changes before seq \(journal.pruned.seq + 1) have been pruned.", in: journal)
        }
        guard !terms.isSparse, case let removed = lastRemoval(in: journal).seq, after < removed else { return }
        throw .gone(
            "pruned", "A plugin's changes up to seq \(removed) have been pruned.", in: journal,
            advice: " Take a new snapshot, or ask with sparse for what is left.")
    }

    /// The last that the retention of any plugin which it covers has removed.
    private func lastRemoval(in journal: Journal) -> (seq: Int64, time: Int64) {
        journal.removals.marks.reduce((0, -1)) { last, entry in
            guard terms.readable.contains(where: { $0.mayCover(plugin: entry.key) }) else { return last }
            return (max(last.0, entry.value.seq), max(last.1, entry.value.time))
        }
    }

    /// Throws if the reader has lost the right to any of those prefixes, and so would skip changes.
    static func requireReadable(_ prefixes: [Bytes], by client: Client) throws(Fault) {
        guard let lost = prefixes.first(where: { !client.mayRead(topic: $0) }) else { return }
        throw client.forbidden("read all that begins with \(lost.string.quoted) any more")
    }

    /// Adds to the page, until it is full, the head is reached, or about so much work is done.
    func search(_ ledger: Ledger, as sender: Client, work budget: Int) throws {
        let client = terms.isRaw ? try sender.asRepairer(of: terms.topics) : sender
        try Self.requireReadable(terms.readable, by: client)
        try requireRetained(in: ledger.journal)
        let head = ledger.journal.synced.seq
        let topics = terms.topics
        let isFiltered = !topics.contains(Bytes()) || !client.readsEverything
        let end = work + budget
        var scratch = Buffer()
        while after < head, !isPageFull, work < end {
            let isDistant = ledger.store.isDistant && !ledger.journal.isInMemory(change: after + 1)
            guard let block = try ledger.journal.block(withChange: after + 1, readsOn: true) else { break }
            work += (isDistant ? 1024 : 8) + Int(block.count) / 16 + block.byteCount / 4096
            let before = changes.count
            try block.lendChanges(after + 1...head) { record throws(StoreError) in
                after = record.seq
                work += 1
                guard record.time >= since ?? .earliest else { return true }
                since = nil
                if isFiltered {
                    scratch.removeAll()
                    scratch.appendTopic(plugin: record.plugin, key: record.key)
                    guard scratch.lend(to: { topics.contains(where: $0.hasPrefix) && client.mayRead(topic: $0) }) else {
                        return true
                    }
                }
                if count > 0 { changes.append(",") } else { pageStart = record.seq - 1 }
                if terms.isRaw {
                    try RecordReader(ledger: ledger).appendRawChange(record, for: client, to: &changes)
                } else {
                    RecordReader.appendChange(record, to: &changes)
                }
                count += 1
                return !isPageFull
            }
            if !isPageFull { after = min(block.end.seq, head) }
            work += (changes.count - before) / 256
        }
    }

    func result(from ledger: Ledger, for client: Client) -> Bytes {
        var result = Buffer(capacity: changes.count + 256)
        result.append(#"{"changes":["#)
        changes.lend { result.append($0) }
        result.append("]")
        result.member("next", integer: after)
        if after < lastRemoval(in: ledger.journal).seq { result.member("sparse", json: "true") }
        result.appendHistory(
            of: ledger, head: ledger.journal.synced.seq,
            readable: terms.isRaw ? terms.topics : terms.topics.flatMap(client.readable))
        result.append("}")
        return result.bytes()
    }
}

extension Buffer {
    /// Appends the members by which a reader goes on from a page.
    mutating func appendHistory(of ledger: Ledger, head: Int64, readable: [Bytes]) {
        member("store", string: ledger.identity.store)
        if !ledger.history.term.isEmpty { member("term", string: ledger.history.term) }
        member("head", integer: head)
        member("readable", strings: readable)
    }
}

extension Fault {
    static func gone(_ reason: String, _ message: String, in journal: Journal, advice: String = " Take a new snapshot.")
        -> Fault
    {
        Fault(
            .gone, message + advice,
            ["reason": .string(reason), "oldest": JSON(journal.pruned.seq + 1), "head": JSON(journal.synced.seq)])
    }
}
