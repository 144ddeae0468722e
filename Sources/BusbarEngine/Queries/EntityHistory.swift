import BusbarJSON
import BusbarProtocol
import BusbarStore

/// One page of `bus.history`, newest first: an entity's changes along the chain of their `prev`, and with `all` the
/// outcomes that changed nothing along theirs.
struct EntityHistory {
    private typealias Located = (position: Int64, record: Record)

    private let ledger: Ledger
    private let plugin: Bytes
    private let key: Bytes
    private let hasAll: Bool
    private let limit: Int
    private let times: (since: Timestamp, until: Timestamp)
    /// Nothing up to here is recent enough, or retained.
    private let floor: (position: Int64, seq: Int64)
    /// The changes below this seq are left, and the outcomes from this position back.
    private var before: Int64
    private var outcome: Int64 = 0
    /// How many blocks the page may still read before it ends early.
    private var budget: Int

    init(plugin: Bytes, key: Bytes, _ arguments: Arguments, in ledger: Ledger) throws {
        let journal = ledger.journal
        self.ledger = ledger
        self.plugin = plugin
        self.key = key
        hasAll = try arguments.flag("all")
        limit = try arguments.limit()
        budget = ledger.store.isDistant ? 128 : 2000
        times = (try arguments.time("since") ?? .earliest, try arguments.time("until") ?? .latest)
        let old = times.since == .earliest ? Place() : journal.summary.place(before: times.since.milliseconds)
        floor = (
            max(old.position, journal.pruned.position), max(old.seq, journal.pruned.seq, journal.removals[plugin].seq)
        )
        if !hasAll {
            before = try arguments.integer("before") ?? .max
        } else if let cursor = try arguments.value("before") {
            let numbers = (cursor.string?.string ?? "").split(separator: ":").compactMap { Int64($0) }
            guard numbers.count == 2, numbers.allSatisfy({ $0 >= 0 }) else {
                throw arguments.fault("before", "must be the next of an earlier page with all")
            }
            (before, outcome) = (numbers[0], numbers[1])
        } else {
            (before, outcome) = (.max, try ledger.latestOutcome(ofEntity: Entity.key(plugin: plugin, key: key)))
        }
        if times.until < .latest {
            before = min(before, journal.summary.place(after: times.until.milliseconds).seq + 1)
        }
    }

    mutating func page(for client: Client) throws(StoreError) -> Bytes {
        var result = Buffer()
        result.append(hasAll ? #"{"entries":["# : #"{"changes":["#)
        var search = try ChangeSearch(plugin: plugin, key: key, before: before, in: ledger)
        switch try search.step(in: ledger.journal, blocks: budget, untilExhausted: true) {
        case nil: before = search.unsearched + 1
        case .gone: try appendEntries(fromChange: 0, for: client, to: &result)
        case .found(let seq): try appendEntries(fromChange: seq, for: client, to: &result)
        }
        result.append("]")
        if before <= floor.seq + 1, outcome <= floor.position {
            result.member(next: nil)
        } else if hasAll {
            result.member(next: Bytes("\(before):\(outcome)"))
        } else {
            result.member("next", integer: before)
        }
        result.append("}")
        return result.bytes()
    }

    private mutating func appendEntries(fromChange seq: Int64, for client: Client, to result: inout Buffer)
        throws(StoreError)
    {
        let reader = RecordReader(ledger: ledger)
        var (change, other) = (try change(seq, after: nil), try nextOutcome())
        var count = 0
        while count < limit, result.count < Limit.pageBytes, budget > 0 {
            guard let (_, record) = change?.position ?? 0 > other?.position ?? 0 ? change : other else { return }
            if times.since <= record.time, record.time <= times.until {
                result.element()
                let data = try reader.data(of: record, for: client)
                if record.isChange {
                    RecordReader.appendChange(record, data: data, to: &result)
                } else {
                    RecordReader.appendOutcome(record, data: data, to: &result)
                }
                count += 1
            } else {
                budget -= 1
            }
            if record.isChange {
                before = record.seq
                change = try self.change(record.prev, after: record.seq)
            } else {
                outcome = min(record.earlierOutcome, outcome - 1)
                other = try nextOutcome()
            }
        }
    }

    private mutating func change(_ seq: Int64, after later: Int64?) throws(StoreError) -> Located? {
        if (later ?? seq) - seq > 16 || ledger.store.isDistant && !ledger.journal.isInMemory(change: seq) {
            budget -= 1
        }
        var found: Located?
        if seq > floor.seq {
            try ledger.journal.block(withChange: seq)?.forEachRecord(seqs: seq...seq) { position, record in
                found = (position, record)
                return false
            }
        }
        if found == nil { before = 0 }
        return found
    }

    /// A cursor may name any position at all, so the record there is checked.
    private mutating func nextOutcome() throws(StoreError) -> Located? {
        guard outcome > floor.position, let record = try ledger.journal.record(at: outcome), !record.isChange,
            record.kind == .success || record.kind == .refusal, record.key == key, record.plugin == plugin
        else {
            outcome = 0
            return nil
        }
        budget -= 1
        return (outcome, record)
    }
}
