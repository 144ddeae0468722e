import BusbarCron
import BusbarJSON
import BusbarProtocol
import BusbarStore

/// `bus.timers`, `bus.pending` and `bus.parked`. Each returns its result, whose `next` is the id of the page's last
/// entry.
struct FollowUpQueries {
    let runtime: EngineRuntime
    let followUps: FollowUps

    /// How many of each kind `bus.inspect` shows, and how many of an entity's named timers it chooses them from.
    private static let inspected = (shown: 100, names: 10_000)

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
        return page("timers", shown, isCutShort: end != nil || shown.count < merged.count, for: client)
    }

    func pending(_ arguments: Arguments, for client: Client) throws -> Bytes {
        let end = Ticket.firstTimer.key(in: .followUps)
        let start = try cursor(in: arguments)?.key(in: .followUps).successor ?? Table.followUps.range.lowerBound
        let found = try read(min(start, end)..<end, limit: try arguments.limit()) { _ in true }
        return page("pending", found.entries[...], isCutShort: found.isCutShort, for: client)
    }

    /// The groups' parked changes come after the follow-ups.
    func parked(_ arguments: Arguments, and groups: Groups, for client: Client) throws -> Bytes {
        let limit = try arguments.limit()
        let groupsAfter = try arguments.string("after").flatMap(ParkedChange.ID.init)
        var found: (entries: [FollowUp], isCutShort: Bool) = ([], false)
        if groupsAfter == nil {
            let start = try cursor(in: arguments)?.key(in: .parked).successor ?? Table.parked.range.lowerBound
            found = try read(start..<Table.parked.range.upperBound, limit: limit) { _ in true }
        }
        let changes =
            found.isCutShort
            ? (entries: [], isCutShort: false)
            : try groups.parked(after: groupsAfter, limit: limit - found.entries.count)
        return Buffer.build { result in
            result.append("{")
            append("parked", found.entries[...], areParked: true, for: client, to: &result)
            result.removeLast(1)
            for change in changes.entries { change.append(for: client, to: &result) }
            result.append("]")
            result.member(
                next: found.isCutShort || changes.isCutShort
                    ? changes.entries.last?.id.text ?? found.entries.last?.id : nil)
            result.append("}")
        }
    }

    /// Appends the first `timers`, `pending` and `parked` that an entity has sent, or that are aimed at it.
    func appendAll(of entity: Bytes, and groups: Groups, for client: Client, to result: inout Buffer) throws(StoreError)
    {
        let (store, limit) = (followUps.store, Self.inspected.shown)
        func tickets(_ sections: FollowUpIndex.Section...) throws(StoreError) -> [Ticket] {
            try sections.map { section throws(StoreError) in try store.tickets(of: entity, in: section, limit: limit) }
                .joined().sorted()
        }
        let parked = try tickets(.parked, .parkedElsewhere)
        let timers = Set(try tickets(.timers) + store.namedTickets(of: entity, limit: Self.inspected.names))
            .subtracting(parked).sorted { order($0) < order($1) }
        let lists: [(StaticString, [Ticket], Table)] = [
            ("timers", timers, .followUps), ("pending", try tickets(.pending, .pendingElsewhere), .followUps),
            ("parked", parked, .parked),
        ]
        for (name, tickets, table) in lists {
            let entries = try store.followUps(Array(tickets.prefix(limit)), in: table, bytes: Limit.pageBytes / 2)
            append(name, entries[...], areParked: table == .parked, for: client, to: &result)
        }
        result.removeLast(1)
        for change in try groups.parked(of: entity).prefix(max(limit - parked.count, 0)) {
            change.append(for: client, to: &result)
        }
        result.append("]")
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
        let report = { (damage: StoreError) in runtime.context.log(.error, "\(damage)") }
        try runtime.ledger.rows.scanFollowUps(range, onDamage: report) { followUp in
            guard isWanted(followUp) else { return true }
            isCutShort = entries.count == limit || bytes >= Limit.pageBytes
            guard !isCutShort else { return false }
            entries.append(followUp)
            bytes += followUp.data.count + followUp.key.count + followUp.detail.count + 256
            // Finding a cron schedule's firings takes as long as writing this much.
            if !followUp.cron.isEmpty { bytes += 32 << 10 }
            return true
        }
        return (entries, isCutShort)
    }

    private func page(
        _ name: StaticString, _ entries: ArraySlice<FollowUp>, isCutShort: Bool, for client: Client
    ) -> Bytes {
        Buffer.build { result in
            result.append("{")
            append(name, entries, areParked: false, for: client, to: &result)
            result.member(next: isCutShort ? entries.last?.id : nil)
            result.append("}")
        }
    }

    private func append(
        _ name: StaticString, _ entries: ArraySlice<FollowUp>, areParked: Bool, for client: Client,
        to result: inout Buffer
    ) {
        result.member(name, json: "[")
        for followUp in entries {
            result.element()
            result.append("{")
            appendMembers(of: followUp, isParked: areParked, for: client, to: &result)
            result.append("}")
        }
        result.append("]")
    }

    private func appendMembers(of followUp: FollowUp, isParked: Bool, for client: Client, to entry: inout Buffer) {
        // A command may have been made secret since it was stored.
        let mayRead =
            client.mayRead(plugin: followUp.plugin, key: followUp.key)
            && !runtime.context.catalog.isSecret(CommandName(trusted: followUp.command))
        entry.member("id", string: followUp.id)
        if !followUp.name.isEmpty { entry.member("name", string: followUp.name) }
        entry.member("command", string: followUp.command)
        entry.member("key", string: followUp.key)
        entry.member("data", json: mayRead ? RecordReader.data(of: followUp, for: client) : "{}")
        if followUp.ticket.isTimer { entry.member("due", time: runtime.clock.dueTime(of: followUp.ticket)) }
        if followUp.everyMilliseconds > 0 { entry.member("every_ms", integer: followUp.everyMilliseconds) }
        if !followUp.cron.isEmpty {
            entry.member("cron", string: followUp.cron)
            entry.member("zone", string: followUp.zone)
            let upcoming =
                Cron(expression: followUp.cron, zone: followUp.zone)?.upcoming(from: followUp.ticket.due) ?? []
            entry.member("upcoming", strings: upcoming.map { Bytes($0.description) })
        }
        if !followUp.isSchedule {
            let source = Entity.name(ofRow: followUp.source)
            entry.member("from", json: "{")
            entry.member("plugin", string: source.plugin)
            entry.member("key", string: source.key)
            entry.append("}")
        } else if !followUp.client.isEmpty {
            entry.member("client", string: followUp.client)
        }
        if isParked {
            entry.member("attempts", integer: followUp.attempts)
            entry.member("holding", integer: Int64(followUps.scheduler.count(behind: followUp)))
            entry.member("error", json: mayRead ? followUp.error : Self.withoutMessage(followUp.error))
            if mayRead, !followUp.detail.isEmpty { entry.member("detail", string: followUp.detail) }
        } else if !followUp.ticket.isTimer || followUp.ticket.due <= runtime.clock.milliseconds(for: followUp.ticket) {
            entry.appendWait(followUps.scheduler.wait(of: followUp), attempts: followUp.attempts)
        }
    }
}
