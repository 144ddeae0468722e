import BusbarJSON
import BusbarProtocol
import BusbarStore

/// A `bus.changes` request that has not been answered, and the page that it has gathered so far.
final class ChangePoll {
    let request: PendingRequest
    let topic: Bytes
    /// Whether the reply must wait for consumers' places to be durable.
    let isConsumer: Bool
    /// Whether its changes have all that their use cases had.
    let isRaw: Bool
    /// The prefixes that its reader relies on being shown.
    private let readable: [Bytes]
    private let limit: Int
    /// Nothing up to this seq is left to find.
    private(set) var after: Int64
    /// The work that its search has taken, in about the time that one record takes.
    private(set) var work = 0
    private var changes = Buffer(capacity: 16)
    private var count = 0

    init(
        _ request: PendingRequest, after: Int64, topic: Bytes, readable: [Bytes], limit: Int, isConsumer: Bool,
        isRaw: Bool
    ) {
        self.isRaw = isRaw
        self.request = request
        self.after = after
        self.topic = topic
        self.readable = readable
        self.limit = limit
        self.isConsumer = isConsumer
    }

    var hasChanges: Bool { count > 0 }
    var isPageFull: Bool { count >= limit || changes.count >= Limit.pageBytes }
    var heldBytes: Int { changes.count }

    /// Moves past changes that are known not to match.
    func skip(to seq: Int64) { after = max(after, seq) }

    /// Throws if the next changes are no longer retained.
    static func requireRetained(after: Int64, in journal: Journal) throws(Fault) {
        guard after < journal.pruned.seq else { return }
        throw .gone("pruned", "The changes before seq \(journal.pruned.seq + 1) have been pruned.", in: journal)
    }

    /// Throws if the reader has lost the right to any of those prefixes, and so would skip changes.
    static func requireReadable(_ prefixes: [Bytes], by client: Client) throws(Fault) {
        guard let lost = prefixes.first(where: { !client.mayRead(topic: $0) }) else { return }
        throw client.forbidden("read all that begins with \(lost.string.quoted) any more")
    }

    /// Adds to the page, until it is full, the head is reached, or about so much work is done.
    func search(_ ledger: Ledger, as sender: Client, work budget: Int) throws {
        let client = isRaw ? try sender.asRepairer(of: topic) : sender
        try Self.requireReadable(readable, by: client)
        try Self.requireRetained(after: after, in: ledger.journal)
        let head = ledger.journal.synced.seq
        let isFiltered = !topic.isEmpty || !client.readsEverything
        let end = work + budget
        var scratch = Buffer()
        while after < head, !isPageFull, work < end {
            let isDistant = ledger.store.isDistant && !ledger.journal.isInMemory(change: after + 1)
            guard let block = try ledger.journal.block(withChange: after + 1) else { break }
            work += (isDistant ? 1024 : 8) + Int(block.count) / 16 + block.byteCount / 4096
            let before = changes.count
            try block.forEachRecord(seqs: after + 1...head) { _, record throws(StoreError) in
                after = record.seq
                work += 1
                if isFiltered {
                    scratch.removeAll()
                    scratch.appendTopic(plugin: record.plugin, key: record.key)
                    guard scratch.lend(to: { $0.hasPrefix(topic) && client.mayRead(topic: $0) }) else { return true }
                }
                if count > 0 { changes.append(",") }
                if isRaw {
                    try RecordReader(ledger: ledger).appendRawChange(record, for: client, to: &changes)
                } else {
                    RecordReader.appendChange(record, to: &changes)
                }
                count += 1
                return !isPageFull
            }
            work += (changes.count - before) / 256
        }
    }

    func result(from ledger: Ledger, for client: Client) -> Bytes {
        var result = Buffer(capacity: changes.count + 256)
        result.append(#"{"changes":["#)
        changes.lend { result.append($0) }
        result.append("]")
        result.member("next", integer: after)
        result.appendHistory(
            of: ledger, head: ledger.journal.synced.seq, readable: isRaw ? [topic] : client.readable(within: topic))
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
    static func gone(_ reason: String, _ message: String, in journal: Journal) -> Fault {
        Fault(
            .gone, message + " Take a new snapshot.",
            ["reason": .string(reason), "oldest": JSON(journal.pruned.seq + 1), "head": JSON(journal.synced.seq)])
    }
}
