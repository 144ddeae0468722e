import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// The changes to follow-ups' rows. Each returns the writes that the next record must carry, and reads all that it
/// needs before it changes anything, so that a failed read leaves no trace.
extension FollowUps {
    private typealias NamedTimer = (nameKey: Bytes, ticket: Ticket, isParked: Bool)

    /// Finishes the job if it is a follow-up, and carries out its orders.
    func settle(_ job: Job, orders: borrowing Orders, at time: Timestamp) throws(StoreError) -> [RowWrite] {
        let own = job.attempt
        var ended: [NamedTimer] = []
        if timers.count > 0 || parked > parkedInFlows {
            let names = orders.cancelsAll ? nil : orders.cancels + orders.sends.map(\.name).filter { !$0.isEmpty }
            ended = try named(names, of: job.entity).filter { $0.ticket != own?.followUp.ticket }
        }

        var writes: [RowWrite] = []
        if let own { remove(own.followUp, at: time, into: &writes) }
        for timer in ended { cancel(timer, into: &writes) }
        // Of two timers with one name, the later counts.
        var lastWithName: [Bytes: Int] = [:]
        for (index, send) in orders.sends.enumerated() where !send.name.isEmpty { lastWithName[send.name] = index }
        let isFirstInFlow = own?.followUp.ticket.isTimer ?? true
        for (index, send) in orders.sends.enumerated() where send.name.isEmpty || lastWithName[send.name] == index {
            let (ticket, id) = minter.mint(due: send.isTimer ? Timers.due(time + send.delay) : 0)
            var followUp = FollowUp(send, ticket: ticket, id: id)
            (followUp.source, followUp.cause, followUp.meta) = (job.entity, job.request.id, job.request.meta)
            if !ticket.isTimer {
                followUp.flow = isFirstInFlow ? job.request.id : own?.followUp.flow ?? Bytes()
                followUp.flowPosition = isFirstInFlow ? ticket.position : own?.followUp.flowPosition ?? 0
                followUp.step = flows.extend(followUp.flowPosition)
            }
            add(followUp, at: time, into: &writes)
        }
        if let own, !isFirstInFlow { flows.finish(stepOf: own.followUp.flowPosition) }
        return writes
    }

    /// Sets a client's schedule, in place of any with its name.
    func schedule(_ send: Outgoing, due: Int64, every: Int64, for job: Job, at time: Timestamp) throws(StoreError)
        -> [RowWrite]
    {
        var writes = try unschedule(send.name, of: send.client)
        let (ticket, id) = minter.mint(due: due)
        var followUp = FollowUp(send, ticket: ticket, id: id)
        (followUp.cause, followUp.meta, followUp.everyMilliseconds) = (job.request.id, job.request.meta, every)
        add(followUp, at: time, into: &writes)
        return writes
    }

    /// Returns no writes if the client has no such schedule.
    func unschedule(_ name: Bytes, of client: Bytes) throws(StoreError) -> [RowWrite] {
        var writes: [RowWrite] = []
        for timer in try named([name], of: FollowUp.owner(client: client)) { cancel(timer, into: &writes) }
        return writes
    }

    // MARK: Failing and parking

    /// Has a follow-up tried again, or parks it.
    func fail(_ attempt: Attempt, _ fault: Fault, wasAttempt: Bool, detail: String, at time: Timestamp) {
        attempt.holdsLane = true
        let retry = bus.settings.retry
        guard wasAttempt || !fault.code.isRetryable else { return tryAgain(attempt.waiting, after: retry.first) }
        var followUp = attempt.followUp
        let hasCrashed = followUp.crashes >= Limit.crashes
        followUp.attempts += hasCrashed ? followUp.crashes : 1
        followUp.error = fault.json.raw.text
        followUp.detail = Bytes(String(detail.unicodeScalars.prefix(2000)))
        guard !fault.code.isRetryable || hasCrashed || followUp.attempts >= retry.attempts else {
            ledger.write([.put(followUp.ticket.key(in: .followUps), followUp.row)], at: time)
            return tryAgain(attempt.waiting, after: retry.pause(afterAttempt: Int(followUp.attempts)))
        }
        bus.environment.log(
            .warning, "Parked \(followUp.command) on \(followUp.key.string.quoted) as \(followUp.id): \(fault)")
        park(followUp, willRecur: !fault.code.isRetryable, at: time)
    }

    private func park(_ followUp: FollowUp, willRecur: Bool, at time: Timestamp) {
        var parking = followUp
        var writes = [RowWrite.remove(followUp.ticket.key(in: .followUps))]
        let key = followUp.ticket.key(in: .parked)
        if followUp.ticket.isTimer {
            timers.count -= 1
        } else {
            (pending, parkedInFlows) = (pending - 1, parkedInFlows + 1)
            flows.park(stepOf: followUp.flowPosition)
        }
        parked += 1
        if followUp.everyMilliseconds > 0 {
            // The schedule goes on. If it fails the same way each time, only its latest firing stays parked.
            if willRecur, !followUp.parkedPredecessor.isEmpty,
                (try? ledger.rows.value(at: followUp.parkedPredecessor)) != nil
            {
                writes.append(.remove(followUp.parkedPredecessor))
                parked -= 1
            }
            addNextFiring(of: followUp, parkedPredecessor: willRecur ? key : Bytes(), at: time, into: &writes)
            (parking.name, parking.everyMilliseconds) = (Bytes(), 0)
        }
        ledger.write(writes + [.put(key, parking.row)], at: time)
    }

    func parked(id: Bytes) throws -> FollowUp {
        guard let ticket = Ticket(id: id), let followUp = try ledger.rows.followUp(ticket, in: .parked),
            followUp.id == id
        else {
            throw Fault(.notFound, "Nothing is parked under the id \(id.string.quoted).")
        }
        return followUp
    }

    /// Gives a parked follow-up a fresh start.
    func retry(_ old: FollowUp, at time: Timestamp) -> [RowWrite] {
        var followUp = old
        (followUp.attempts, followUp.crashes, followUp.error, followUp.detail) = (0, 0, Bytes(), Bytes())
        parked -= 1
        if followUp.ticket.isTimer {
            timers.count += 1
        } else {
            (pending, parkedInFlows) = (pending + 1, parkedInFlows - 1)
            flows.unpark(stepOf: followUp.flowPosition, afresh: followUp.step > Limit.flowSteps)
            if followUp.step > Limit.flowSteps { followUp.step = 1 }
        }
        release(followUp, .asFirst, at: time)
        return [.remove(followUp.ticket.key(in: .parked)), .put(followUp.ticket.key(in: .followUps), followUp.row)]
    }

    /// Drops a parked follow-up, with a record of its own so that a trace can tell.
    func discard(_ followUp: FollowUp, at time: Timestamp) {
        var record = Record(.discard, time: time)
        (record.command, record.key, record.id, record.data) = (
            followUp.command, followUp.key, followUp.id, followUp.data
        )
        (record.cause, record.flow, record.flowPosition) = (followUp.cause, followUp.flow, followUp.flowPosition)
        record.result = followUp.error
        var writes = [
            .remove(followUp.ticket.key(in: .parked)),
            RowWrite.ending(followUp.ticket, at: ledger.journal.end.position + 1),
        ]
        if !followUp.name.isEmpty { writes.append(.remove(Timers.nameKey(owner: followUp.owner, name: followUp.name))) }
        ledger.append(record, writes: writes)
        parked -= 1
        guard !followUp.ticket.isTimer else { return }
        parkedInFlows -= 1
        flows.unpark(stepOf: followUp.flowPosition)
        flows.finish(stepOf: followUp.flowPosition)
        passLane(of: followUp)
    }

    // MARK: Single rows

    private func add(_ followUp: FollowUp, at time: Timestamp, into writes: inout [RowWrite]) {
        let key = followUp.ticket.key(in: .followUps)
        writes.append(.insert(key, followUp.row))
        if !followUp.name.isEmpty {
            writes.append(.put(Timers.nameKey(owner: followUp.owner, name: followUp.name), key))
        }
        if followUp.ticket.isTimer { timers.count += 1 } else { pending += 1 }
        release(followUp, at: time)
    }

    private func remove(_ followUp: FollowUp, at time: Timestamp, into writes: inout [RowWrite]) {
        writes.append(.remove(followUp.ticket.key(in: .followUps)))
        if followUp.ticket.isTimer { timers.count -= 1 } else { pending -= 1 }
        if followUp.everyMilliseconds > 0 {
            addNextFiring(of: followUp, parkedPredecessor: Bytes(), at: time, into: &writes)
        } else if !followUp.name.isEmpty {
            writes.append(.remove(Timers.nameKey(owner: followUp.owner, name: followUp.name)))
        }
    }

    /// The next firing keeps the schedule's beat, and skips the beats that were missed.
    private func addNextFiring(
        of last: FollowUp, parkedPredecessor: Bytes, at time: Timestamp, into writes: inout [RowWrite]
    ) {
        let beats = max(time.milliseconds - last.ticket.due, 0) / last.everyMilliseconds + 1
        var next = last
        (next.ticket, next.id) = minter.mint(
            due: min(last.ticket.due + beats * last.everyMilliseconds, Timestamp.latest.milliseconds))
        (next.attempts, next.crashes, next.error, next.detail) = (0, 0, Bytes(), Bytes())
        next.parkedPredecessor = parkedPredecessor
        add(next, at: time, into: &writes)
    }

    private func named(_ names: [Bytes]?, of owner: Bytes) throws(StoreError) -> [NamedTimer] {
        try timers.named(names, of: owner).map { nameKey, ticket throws(StoreError) in
            guard parked > parkedInFlows else { return (nameKey, ticket, false) }
            return (nameKey, ticket, try ledger.rows.value(at: ticket.key(in: .parked)) != nil)
        }
    }

    private func cancel(_ timer: NamedTimer, into writes: inout [RowWrite]) {
        writes += [.remove(timer.nameKey), .remove(timer.ticket.key(in: timer.isParked ? .parked : .followUps))]
        if timer.isParked { parked -= 1 } else { timers.count -= 1 }
        if let job = runningTimers[timer.ticket] { onCancel(job) }
    }
}
