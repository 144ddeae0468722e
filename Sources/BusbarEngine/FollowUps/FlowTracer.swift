import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Where a command is.
enum CommandLocation {
    case running(Request)
    case unfinished(FollowUp, isParked: Bool)
    case recorded(position: Int64, Record)
}

/// Follows a flow from its first command, through the follow-ups that each record wrote.
struct FlowTracer {
    /// A timer as its step set it, and where it is now. It is nowhere if it was cancelled.
    typealias Timer = (set: FollowUp, location: CommandLocation?)

    let ledger: Ledger
    let followUps: FollowUps

    /// A flow can have more follow-ups waiting than it may ever run. A trace ends after this many steps and timers.
    private static let stepLimit = 2 * Limit.flowSteps
    /// How many of the flows that timers began are searched for a parked step.
    private static let flowLimit = 100

    /// Finds a command whose id the daemon made.
    func locate(_ ticket: Ticket, id: Bytes) throws(StoreError) -> CommandLocation? {
        if try ledger.rows.value(at: ticket.key(in: .endings)) == nil,
            let found = try followUps.store.unfinished(ticket),
            found.followUp.id == id
        {
            return .unfinished(found.followUp, isParked: found.isParked)
        }
        return try ledger.record(of: ticket, id: id).map(CommandLocation.recorded)
    }

    /// The flow that a command belongs to, a generation at a time. If its first command is pruned, what is left of it.
    func trace(from found: CommandLocation, for client: Client) throws(StoreError) -> Bytes {
        let flow: Int64 =
            switch found {
            case .running: 0
            case .unfinished(let followUp, _): followUp.flowPosition
            case .recorded(let position, let record): record.flowPosition == 0 ? position : record.flowPosition
            }
        var isSettled = followUps.flows.isSettled(flow)
        var isStuck = followUps.flows.hasParked(flow)
        var room = Self.stepLimit
        var later = Queue<CommandLocation>()
        var steps = Buffer()
        steps.append("[")
        var unfinished = Set<Ticket>()
        func show(_ location: CommandLocation, timers: [Timer]) {
            if case .recorded = location {} else { isSettled = false }
            if case .unfinished(let followUp, let isParked) = location {
                unfinished.insert(followUp.ticket)
                if isParked { isStuck = true }
            }
            for timer in timers.compactMap(\.location) { later.append(timer) }
            TraceStep(location, scheduler: followUps.scheduler, clock: ledger.clock).append(
                for: client, timers: timers, scheduler: followUps.scheduler, clock: ledger.clock, to: &steps)
        }
        let first = try ledger.journal.record(at: flow).map { CommandLocation.recorded(position: flow, $0) }
        let isWhole = try walk(from: first ?? found, room: &room, visit: show) && (first != nil || flow == 0)
        if !isWhole, !followUps.flows.isSettled(flow) {
            for step in try unfinishedSteps(of: flow, besides: unfinished) { show(step, timers: []) }
        }
        steps.append("]")
        let isTruncated = room == 0
        if !isStuck, followUps.store.parked > 0 { isStuck = try leadsToParked(later) }
        return Buffer.build { result in
            result.append(isSettled ? #"{"settled":true"# : #"{"settled":false"#)
            if isStuck { result.member("stuck", json: "true") }
            steps.lend { result.member("steps", json: $0) }
            if !isWhole { result.member("pruned", json: "true") }
            if isTruncated { result.member("truncated", json: "true") }
            result.append("}")
        }
    }

    /// Searches for steps to which no retained record leads, among the first follow-ups that are younger than the flow.
    private func unfinishedSteps(of flow: Int64, besides known: Set<Ticket>) throws(StoreError) -> [CommandLocation] {
        var steps: [CommandLocation] = []
        for table in [Table.parked, .followUps] {
            var slice = Slice(for: ledger, isLong: true)
            let range = Ticket(due: 0, position: flow, serial: 0).key(in: table)..<Ticket.firstTimer.key(in: table)
            try ledger.rows.scanFollowUps(range) { followUp in
                if followUp.flowPosition == flow, !known.contains(followUp.ticket) {
                    steps.append(.unfinished(followUp, isParked: table == .parked))
                }
                return slice.goesOn(after: followUp.data)
            }
        }
        return steps
    }

    /// Whether one of the timers is parked, or a step or timer of the flows that they began.
    private func leadsToParked(_ first: Queue<CommandLocation>) throws(StoreError) -> Bool {
        var (timers, flows, room) = (first, 0, Self.stepLimit)
        while let timer = timers.popFirst() {
            if case .unfinished(_, isParked: true) = timer { return true }
            guard case .recorded(let position, _) = timer else { continue }
            if followUps.flows.hasParked(position) { return true }
            flows += 1
            guard flows <= Self.flowLimit, room > 0 else { continue }
            try walk(from: timer, room: &room) { _, set in
                for location in set.compactMap(\.location) { timers.append(location) }
            }
        }
        return false
    }

    /// Visits each step with the timers that it set, for as long as there is room. Returns whether none is pruned.
    @discardableResult
    private func walk(from first: CommandLocation, room: inout Int, visit: (CommandLocation, [Timer]) -> Void)
        throws(StoreError) -> Bool
    {
        var isWhole = true
        var queue = Queue<CommandLocation>()
        queue.append(first)
        room -= 1
        while let location = queue.popFirst() {
            var timers: [Timer] = []
            defer { visit(location, timers) }
            guard case .recorded(let position, let record) = location else { continue }
            for step in try RecordReader(ledger: ledger).steps(ofBatch: record, at: position) where room > 0 {
                queue.append(.recorded(position: step.position, step.record))
                room -= 1
            }
            for write in try record.writes() where room > 0 {
                // A schedule's next firing is written by its last, but was not set by that.
                guard let child = try write.followUp(), child.ticket.position == position,
                    !child.isSchedule || record.kind == .operation
                else { continue }
                let next = try locate(child.ticket, id: child.id)
                if child.ticket.isTimer {
                    // An ending without its record has been removed with its plugin's other records.
                    if next == nil, try ledger.rows.value(at: child.ticket.key(in: .endings)) != nil { continue }
                    timers.append((child, next))
                } else if let next {
                    queue.append(next)
                } else {
                    isWhole = false
                }
                room -= 1
            }
        }
        return isWhole
    }
}
