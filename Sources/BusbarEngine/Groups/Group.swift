import BusbarJSON
import BusbarProtocol
import BusbarStore

/// One consumer group: what is out with its members, what waits for a retry, and what is parked.
final class Group {
    let name: Bytes
    let backlog: GroupBacklog
    /// The parked lines, by the seqs of their oldest changes.
    private(set) var parked: [Int64: GroupLine] = [:]
    private let runtime: EngineRuntime
    private var ready = Queue<GroupLine>()
    private let out: Deliveries
    /// Told when a line has become ready by itself.
    var didOffer: () -> Void = {}

    init(name: Bytes, row: GroupRow, runtime: EngineRuntime) {
        self.name = name
        self.runtime = runtime
        backlog = GroupBacklog(name: name, row: row, ledger: runtime.ledger)
        out = Deliveries(group: row.number, runtime: runtime)
        out.didLapse = { [unowned self] in didLapse($0) }
    }

    var topic: Bytes { backlog.row.topic }
    var outCount: Int { out.count }
    var readyCount: Int { ready.count }

    func recover(entity: Bytes, row: LineRow) {
        let line = backlog.recover(entity: entity, row: row)
        line.isReady = !row.isParked
        if row.isParked { parked[row.oldest] = line } else { ready.append(line) }
    }

    /// Ends its leases and pauses.
    func close() {
        out.removeAll()
        for line in backlog.lines.values { runtime.deadlines.cancel(line.pause.take()) }
    }

    /// Looks in the journal for more changes. Returns the work that it took.
    func search(for wanted: Int, lineLimit: Int, work: Int) throws(StoreError) -> Int {
        let done = try backlog.search(for: wanted, lineLimit: lineLimit, work: work) { ready.append($0) }
        guard backlog.reviewCrowding(deliveries: out.count) else { return done }
        backlog.store {
            backlog.relieve(in: &$0) { $0.row.encoded(keeping: $0.row.isParked ? try? parkedChange(of: $0) : nil) }
        }
        return done
    }

    // MARK: Handing out

    /// Appends deliveries with up to so many changes to a list, and returns their numbers.
    func deliver(_ limit: Int, lease: Duration, to list: inout Buffer) throws(StoreError) -> Range<UInt64> {
        var chosen: [(line: GroupLine, seqs: [Int64])] = []
        var (left, reads) = (limit, runtime.ledger.store.isDistant ? 8 : 256)
        for line in ready {
            guard left > 0, reads > 0 else { break }
            if line.row.runs > 0 { reads -= 1 }
            chosen.append((line, try backlog.first(line.row.attempts > 0 ? 1 : left, of: line)))
            left -= chosen[chosen.count - 1].seqs.count
        }
        var wanted: [Int64] = []
        for (_, seqs) in chosen { wanted += seqs }
        let texts = try ChangeTexts(wanted.sorted(), in: runtime.ledger)
        defer { withExtendedLifetime(texts) {} }
        var (parts, firsts): ([(line: GroupLine, count: Int)], [Int]) = ([], [])
        for (index, (line, seqs)) in chosen.enumerated() {
            ready.popFirst()
            let shown = seqs.firstIndex { texts[$0] == nil } ?? seqs.count
            guard shown > 0 else {
                let removed = seqs.prefix { $0 <= texts.last && texts[$0] == nil }.count
                if removed > 0 { backlog.store { backlog.finish(removed, of: line, in: &$0) } }
                offer(line)
                continue
            }
            line.isReady = false
            parts.append((line, shown))
            firsts.append(index)
        }
        let numbers = out.add(parts, for: lease)
        for (place, number) in numbers.enumerated() {
            list.element()
            list.append("{")
            list.member("delivery")
            out.appendToken(of: number, to: &list)
            list.member("attempt", integer: parts[place].line.row.attempts + 1)
            list.member("changes", json: "[")
            for index in 0..<parts[place].count {
                list.element()
                list.append(texts[chosen[firsts[place]].seqs[index]] ?? Bytes())
            }
            list.append("]}")
        }
        return numbers
    }

    private func didLapse(_ deliveries: [Deliveries.Delivery]) {
        defer { didOffer() }
        guard runtime.phase == .serving else {
            for delivery in deliveries { offer(delivery.line) }
            return
        }
        backlog.store { transaction in
            for delivery in deliveries {
                fail(delivery.line, "The lease ended with no report.", parks: false, pauses: false, in: &transaction)
            }
        }
    }

    /// Undoes deliveries that no member has had.
    func takeBack(_ numbers: Range<UInt64>) {
        for delivery in numbers.compactMap(out.remove) { offer(delivery.line) }
        didOffer()
    }

    private func offer(_ line: GroupLine) {
        guard !line.isDone else { return }
        line.isReady = true
        ready.append(line)
    }

    // MARK: Reports

    /// Takes all the reports or none. Returns the tokens that are stale, and the position of the record if it made one.
    func take(_ reports: [GroupReport], lease: Duration?) throws(Fault) -> (stale: [Bytes], position: Int64?) {
        var endsAny = false
        for report in reports where !endsAny || report.handled != nil {
            guard let delivery = out[out.number(in: report.token)] else { continue }
            let most = if case .done = report.outcome { delivery.count } else { delivery.count - 1 }
            guard report.handled ?? 0 <= most else {
                throw Fault(.badData, "\(report.path).handled must be at most \(most).")
            }
            if case .extend = report.outcome {} else { endsAny = true }
        }
        var stale: [Bytes] = []
        func takeAll(in transaction: inout Transaction) {
            for report in reports where !take(report, lease: lease, in: &transaction) {
                stale.append(report.token.detached())
            }
        }
        guard !endsAny else {
            let position = backlog.store(takeAll)
            return (stale, position)
        }
        var unused = runtime.ledger.begin()
        takeAll(in: &unused)
        return (stale, nil)
    }

    private func take(_ report: GroupReport, lease: Duration?, in transaction: inout Transaction) -> Bool {
        let number = out.number(in: report.token)
        if case .extend = report.outcome { return out.extend(number, for: lease) }
        guard let delivery = out.remove(number) else { return false }
        switch report.outcome {
        case .fail(let text), .park(let text):
            backlog.finish(report.handled ?? 0, of: delivery.line, in: &transaction)
            let parks = if case .park = report.outcome { true } else { false }
            fail(delivery.line, text, parks: parks, pauses: true, in: &transaction)
        case .done, .extend:
            backlog.finish(report.handled ?? delivery.count, of: delivery.line, in: &transaction)
            offer(delivery.line)
        }
        return true
    }

    private func fail(_ line: GroupLine, _ text: Bytes, parks: Bool, pauses: Bool, in transaction: inout Transaction) {
        let retry = runtime.context.settings.retry
        let attempts = line.row.attempts + 1
        guard parks || attempts >= retry.attempts else {
            backlog.note(attempts: attempts, parking: nil, of: line, in: &transaction)
            guard pauses else { return offer(line) }
            line.pause = runtime.deadlines.after(retry.pause(afterAttempt: Int(attempts))) { [unowned self] in
                line.pause = nil
                offer(line)
                didOffer()
            }
            return
        }
        let change = try? backlog.first(1, of: line).first.flatMap(runtime.ledger.journal.change)
        // What a member says of a change may quote it.
        let detail = change?.isErased == false ? text : Bytes()
        backlog.note(attempts: attempts, parking: (change?.commandName ?? Bytes(), detail), of: line, in: &transaction)
        parked[line.row.oldest] = line
        runtime.context.log(.warning, "The group \(name.string.quoted) has parked seq \(line.row.oldest).")
    }

    // MARK: Parked changes

    func parkedChange(of line: GroupLine) throws(StoreError) -> ParkedChange {
        let row = try runtime.ledger.rows.value(at: backlog.row.lineKey(line.entity)) ?? Bytes()
        return try ParkedChange(of: name, number: backlog.row.number, entity: line.entity, row: row)
    }

    /// Gives a parked change fresh attempts, or skips it. Returns the record's position.
    func unpark(_ line: GroupLine, skipping: Bool) throws(StoreError) -> Int64 {
        _ = try backlog.first(1, of: line)
        parked[line.row.oldest] = nil
        defer { offer(line) }
        return backlog.store { transaction in
            if skipping {
                backlog.finish(1, of: line, in: &transaction)
            } else {
                backlog.note(attempts: 0, parking: nil, of: line, in: &transaction)
            }
        }
    }

    func parkedLine(of entity: Bytes) -> GroupLine? { backlog.lines[entity].flatMap { $0.row.isParked ? $0 : nil } }
}

extension LineRow {
    fileprivate func encoded(keeping parked: ParkedChange?) -> Bytes {
        encoded(command: parked?.command ?? Bytes(), detail: parked?.detail ?? Bytes())
    }
}
