import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// Works out what an event does to follow-ups, for the next record. It only reads, so a failed read leaves no trace.
struct FollowUpPlanner {
    /// When a schedule first fires.
    enum Start {
        case at(Timestamp)
        case after(Duration)
    }

    /// How a schedule repeats, if it does.
    struct Repetition {
        var every: Int64 = 0
        var cron = Bytes()
        var zone = Bytes()
    }

    let runtime: EngineRuntime
    let store: FollowUpStore
    let flows: FlowTracker

    /// For the outcome of a command on an entity. `own` is the command's row, if it is itself a follow-up.
    func outcome(of request: borrowing Request, on entity: Bytes, own: FollowUp?, changes: borrowing FollowUpChanges)
        throws(StoreError) -> [FollowUpTransition]
    {
        var transitions: [FollowUpTransition] = []
        if let own {
            transitions.append(.finish(own))
            if let next = nextFiring(of: own) { transitions.append(.add(next)) }
        }
        if store.hasTimers {
            for timer in try store.timers(named: changes.cancelledNames, of: entity) where timer.ticket != own?.ticket {
                transitions.append(.cancel(timer))
            }
        }
        var flow = (id: request.id, position: runtime.ledger.begin().position)
        if let own, !own.ticket.isTimer { flow = (own.flow, own.flowPosition) }
        add(changes, of: request, on: entity, in: flow, to: &transitions)
        return transitions
    }

    /// Adds the follow-ups and timers that a command sends.
    func add(
        _ changes: borrowing FollowUpChanges, of request: borrowing Request, on entity: Bytes,
        in flow: (id: Bytes, position: Int64), to transitions: inout [FollowUpTransition]
    ) {
        // Of two timers with one name, the later counts.
        var lastWithName: [Bytes: Int] = [:]
        for (index, send) in changes.sends.enumerated() where !send.name.isEmpty { lastWithName[send.name] = index }
        var step = flows.steps(of: flow.position)
        for (index, send) in changes.sends.enumerated() where send.name.isEmpty || lastWithName[send.name] == index {
            var followUp = make(send, due: send.isTimer ? Self.due(runtime.clock.steady + send.delay) : 0)
            followUp.source = entity
            followUp.cause = request.id
            followUp.meta = send.meta(inheriting: request.meta)
            followUp.context = send.context
            followUp.attemptLimit = Int64(send.attempts ?? 0)
            followUp.expiry = send.expires.map { Self.due(runtime.clock.steady + send.delay + $0) } ?? 0
            if !send.isTimer {
                step += 1
                followUp.flow = flow.id
                followUp.flowPosition = flow.position
                followUp.step = step
            }
            transitions.append(.add(followUp))
        }
    }

    /// Throws if a follow-up could not be stored or addressed. `meta` is that of the command which sends it.
    func check(_ send: Outgoing, inheriting meta: Bytes) throws(PluginFault) {
        guard let command = CommandName(send.command), TextForm.key.admits(send.key) else {
            throw PluginFault(
                "The follow-up \(send.command.string.quoted) has a malformed name, or a key that is not "
                    + "\(TextForm.key.expectation).")
        }
        guard send.name.isEmpty || TextForm.label.admits(send.name) else {
            throw PluginFault("A timer's name must be \(TextForm.label.expectation).")
        }
        guard !runtime.context.catalog.isSecret(command) else {
            throw PluginFault("\(command) is secret, so it cannot be stored as a follow-up.")
        }
        guard (1...Limit.attempts).contains(send.attempts ?? 1), send.expires ?? .zero >= .zero else {
            throw PluginFault(
                "The follow-up \(command) must have 1 to \(Limit.attempts) attempts, and no expiry below zero.")
        }
        guard send.meta(inheriting: meta).count <= Limit.metaBytes else {
            throw PluginFault("The follow-up \(command) has a meta of more than \(Limit.metaBytes) bytes.")
        }
    }

    /// The follow-up that takes a finished one's reply back to its sender, if that has asked for it.
    func reply(to own: FollowUp, from record: borrowing Record) -> Outgoing? {
        guard !own.then.isEmpty else { return nil }
        let sender = runtime.context.settings.access.client(named: own.client)
        var reply = Buffer.build { RecordReader.appendReply(of: record, for: sender, to: &$0) }
        if !own.context.isEmpty { reply = reply.slice(0..<reply.count - 1) + #","context":"# + own.context + "}" }
        var send = Outgoing(command: own.then, key: Entity.name(ofRow: own.source).key, data: RawJSON(trusted: reply))
        send.client = own.client
        return send
    }

    /// Sets a client's schedule, in place of any with its name.
    func schedule(_ send: Outgoing, start: Start, repeating: Repetition, cause: Bytes, meta: Bytes) throws(StoreError)
        -> (
            ticket: Ticket, transitions: [FollowUpTransition]
        )
    {
        var followUp =
            switch start {
            case .at(let time): make(send, due: Self.due(time), followsClock: true)
            case .after(let delay): make(send, due: Self.due(runtime.clock.steady + delay))
            }
        followUp.cause = cause
        followUp.meta = meta
        (followUp.everyMilliseconds, followUp.cron, followUp.zone) = (repeating.every, repeating.cron, repeating.zone)
        return (followUp.ticket, try unschedule(send.name, of: send.client) + [.add(followUp)])
    }

    /// Gives nothing if the client has no such schedule.
    func unschedule(_ name: Bytes, of client: Bytes) throws(StoreError) -> [FollowUpTransition] {
        try store.timers(named: [name], of: FollowUp.owner(client: client)).map(FollowUpTransition.cancel)
    }

    /// Parks a follow-up. A schedule goes on, and if it `willRecur`, only its latest firing stays parked.
    func park(_ followUp: FollowUp, willRecur: Bool) -> [FollowUpTransition] {
        guard var next = nextFiring(of: followUp) else { return [.park(followUp)] }
        var parked = followUp
        parked.name = Bytes()
        parked.everyMilliseconds = 0
        (parked.cron, parked.zone) = (Bytes(), Bytes())
        guard willRecur else { return [.park(parked), .add(next)] }
        next.parkedPredecessor = followUp.ticket.key(in: .parked)
        let predecessor = followUp.parkedPredecessor
        guard let ticket = try? Ticket(key: predecessor), store.hasRow(at: predecessor) else {
            return [.park(parked), .add(next)]
        }
        return [.park(parked), .add(next), .dropParked(ticket, target: followUp.target)]
    }

    /// Gives a parked follow-up a fresh start.
    func retry(_ parked: FollowUp) -> [FollowUpTransition] {
        var followUp = Self.withoutFailures(parked)
        if RawJSON(trusted: parked.error.isEmpty ? "{}" : parked.error)["code"]?.string == "id_expired" {
            followUp.departure = 0
        }
        let restartsFlow = followUp.step > Limit.flowSteps
        if restartsFlow { followUp.step = 1 }
        return [.unpark(followUp, restartsFlow: restartsFlow)]
    }

    /// Brings a repeating schedule's next firing back within reach, after the clock has been set back.
    func resume(_ timer: FollowUp) -> [FollowUpTransition] {
        guard timer.firings > 0, timer.departure == 0,
            let due = Recurrence(of: timer)?.resumed(now: runtime.clock.time.milliseconds),
            due != timer.ticket.due
        else { return [] }
        return [.cancel(NamedTimer(timer)), .add(moved(timer, to: due))]
    }

    private func nextFiring(of last: FollowUp) -> FollowUp? {
        guard last.repeats, let due = Recurrence(of: last)?.next(now: runtime.clock.milliseconds(for: last.ticket))
        else {
            return nil
        }
        var next = Self.withoutFailures(moved(last, to: due))
        next.parkedPredecessor = Bytes()
        next.departure = 0
        next.firings += 1
        next.lastDue = last.ticket.due
        return next
    }

    private func moved(_ timer: FollowUp, to due: Int64) -> FollowUp {
        var moved = timer
        (moved.ticket, moved.id) = runtime.ids.next(
            at: runtime.ledger.begin().position, due: min(max(due, 1), Timestamp.latest.milliseconds),
            followsClock: timer.ticket.followsClock)
        return moved
    }

    private func make(_ send: Outgoing, due: Int64, followsClock: Bool = false) -> FollowUp {
        let (ticket, id) = runtime.ids.next(at: runtime.ledger.begin().position, due: due, followsClock: followsClock)
        var followUp = FollowUp(ticket: ticket, id: id, command: send.command, key: send.key, data: send.data.text)
        followUp.name = send.name
        followUp.then = send.then
        followUp.client = send.client
        return followUp
    }

    private static func withoutFailures(_ failed: FollowUp) -> FollowUp {
        var followUp = failed
        followUp.attempts = 0
        followUp.crashes = 0
        followUp.error = Bytes()
        followUp.detail = Bytes()
        return followUp
    }

    /// It is rounded up, so that no timer runs early.
    private static func due(_ moment: Timestamp) -> Int64 { max((moment + .microseconds(999)).milliseconds, 1) }
}

extension BusClock {
    /// The present, on the clock that a timer goes by.
    func milliseconds(for ticket: Ticket) -> Int64 { (ticket.followsClock ? time : steady).milliseconds }

    /// The time of day at which a timer is due, as the clock now stands.
    func dueTime(of ticket: Ticket) -> Timestamp {
        ticket.followsClock ? Timestamp(milliseconds: ticket.due) : time(ofSteady: ticket.due)
    }
}
