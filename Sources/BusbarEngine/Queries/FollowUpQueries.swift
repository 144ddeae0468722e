import BusbarJSON
import BusbarProtocol
import BusbarStore

/// `bus.timers`, `bus.pending` and `bus.parked`. Each returns its result, whose `next` is the id of the page's last entry.
struct FollowUpQueries {
    let runtime: EngineRuntime
    let scheduler: FollowUpScheduler

    /// Merges the timers of both clocks, by the time of day at which they are due.
    func timers(_ arguments: Arguments, for client: Client) throws -> Bytes {
        let limit = try arguments.limit()
        let after = try cursor(in: arguments).map(order)
        let steadyLag = runtime.clock.time(ofSteady: 0).milliseconds
        var timers: [FollowUp] = []
        // The last timer up to which both clocks have been read in full.
        var end: Order?
        for (flag, lag) in [(0, steadyLag), (Ticket.clockFlag, 0)] {
            let first = Ticket(due: max((after?.due ?? 0) - lag, 1), position: 0, serial: flag)
            let start = after.map {
                $0.due - lag < 1 ? first : Ticket(due: first.due, position: $0.position, serial: flag)
            }
            let table = flag == 0 ? Table.followUps : .clockTimers
            let page = try read((start ?? first).key(in: .followUps)..<table.range.upperBound, limit: limit) { timer in
                after.map { order(timer.ticket) > $0 } ?? true
            }
            timers += page.entries
            if page.isCutShort, let last = page.entries.last.map({ order($0.ticket) }) { end = min(end ?? last, last) }
        }
        let merged = timers.sorted { order($0.ticket) < order($1.ticket) }
        let shown = merged.prefix(limit).prefix { timer in end.map { order(timer.ticket) <= $0 } ?? true }
        return page("timers", shown, isCutShort: end != nil || shown.count < merged.count) { _, _ in }
    }

    func pending(_ arguments: Arguments) throws -> Bytes {
        let end = Ticket.firstTimer.key(in: .followUps)
        let start = try cursor(in: arguments)?.key(in: .followUps).successor ?? Table.followUps.range.lowerBound
        let found = try read(min(start, end)..<end, limit: try arguments.limit()) { _ in true }
        return page("pending", found.entries[...], isCutShort: found.isCutShort) { followUp, entry in
            entry.appendWait(scheduler.wait(of: followUp), attempts: followUp.attempts)
        }
    }

    func parked(_ arguments: Arguments, for client: Client) throws -> Bytes {
        let start = try cursor(in: arguments)?.key(in: .parked).successor ?? Table.parked.range.lowerBound
        let found = try read(start..<Table.parked.range.upperBound, limit: try arguments.limit()) { _ in true }
        return page("parked", found.entries[...], isCutShort: found.isCutShort) { followUp, entry in
            let mayRead = client.mayRead(plugin: followUp.plugin, key: followUp.key)
            entry.member("data", json: mayRead ? RecordReader.data(of: followUp, for: client) : "{}")
            entry.member("attempts", integer: followUp.attempts)
            entry.member("holding", integer: Int64(scheduler.count(behind: followUp)))
            entry.member("error", json: mayRead ? followUp.error : Self.withoutMessage(followUp.error))
            if mayRead, !followUp.detail.isEmpty { entry.member("detail", string: followUp.detail) }
        }
    }

    /// A plugin's or worker's message may quote the data.
    private static func withoutMessage(_ error: Bytes) -> Bytes {
        var json = JSON(RawJSON(trusted: error))
        json["message"] = "The message is for those who may read this entity."
        return json.raw.text
    }

    /// Sorts timers of either clock. It is a ticket whose `due` is a time of day, with no flag.
    private typealias Order = Ticket

    private func order(_ ticket: Ticket) -> Order {
        Ticket(
            due: runtime.clock.dueTime(of: ticket).milliseconds, position: ticket.position,
            serial: ticket.serial & ~Ticket.clockFlag)
    }

    private func cursor(in arguments: Arguments) throws -> Ticket? {
        guard let after = try arguments.string("after") else { return nil }
        guard let ticket = Ticket(id: after) else {
            throw arguments.fault("after", "must be the next of an earlier page")
        }
        return ticket
    }

    private func read(_ range: Range<Bytes>, limit: Int, where isWanted: (FollowUp) -> Bool) throws(StoreError) -> (
        entries: [FollowUp], isCutShort: Bool
    ) {
        var entries: [FollowUp] = []
        var bytes = 0
        var isCutShort = false
        try runtime.ledger.rows.scanFollowUps(range, onDamage: { runtime.context.log(.error, "\($0)") }) { followUp in
            guard isWanted(followUp) else { return true }
            isCutShort = entries.count == limit || bytes >= Limit.pageBytes
            guard !isCutShort else { return false }
            entries.append(followUp)
            bytes += followUp.data.count + followUp.key.count + followUp.detail.count + 256
            return true
        }
        return (entries, isCutShort)
    }

    private func page(
        _ name: StaticString, _ entries: ArraySlice<FollowUp>, isCutShort: Bool, more: (FollowUp, inout Buffer) -> Void
    ) -> Bytes {
        Buffer.build { result in
            result.append("{")
            result.member(name, json: "[")
            for followUp in entries {
                result.element()
                result.append("{")
                result.member("id", string: followUp.id)
                if !followUp.name.isEmpty { result.member("name", string: followUp.name) }
                result.member("command", string: followUp.command)
                result.member("key", string: followUp.key)
                if followUp.ticket.isTimer { result.member("due", time: runtime.clock.dueTime(of: followUp.ticket)) }
                if followUp.everyMilliseconds > 0 { result.member("every_ms", integer: followUp.everyMilliseconds) }
                if followUp.isSchedule, !followUp.client.isEmpty { result.member("client", string: followUp.client) }
                more(followUp, &result)
                result.append("}")
            }
            result.append("]")
            result.member(next: isCutShort ? entries.last?.id : nil)
            result.append("}")
        }
    }
}
