import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// The last part of a command's way: from its use case's outcome, through the routes, to a record and a reply.
extension Engine {
    func conclude(_ job: Job, on entity: Entity, with verdict: borrowing Verdict) {
        guard !job.isOver else { return }
        do { try commit(verdict, of: job, on: entity) } catch { fail(job, after: error) }
    }

    /// Concludes a job whose use case has thrown.
    func conclude(_ job: Job, after error: any Error) {
        guard !job.isOver else { return }
        guard let refusal = error as? Refusal else { return fail(job, after: error) }
        do { try commit(refusal, of: job) } catch { fail(job, after: error) }
    }

    private func commit(_ verdict: Verdict, of job: Job, on entity: Entity) throws {
        if case let size = max(verdict.state?.view.count ?? 0, verdict.state?.hidden.count ?? 0),
            size > Limit.stateBytes
        {
            throw Fault(
                .tooLarge, "The state would have \(size) bytes, and the limit of a state is \(Limit.stateBytes).")
        }
        var orders = Orders(sends: verdict.sends, cancels: verdict.cancels, cancelsAll: verdict.deletes)
        if let routes = job.plugin?.noticeRoutes, !routes.isEmpty, !verdict.notices.isEmpty {
            for notice in RawJSON(trusted: verdict.notices).elements {
                let cause = Route.Cause(
                    key: job.request.key, name: notice["name"]?.string ?? Bytes(), data: notice["data"] ?? .emptyObject)
                for route in routes { orders.sends += try route.follow(cause, bus.coders) }
            }
        }
        let isChange = verdict.state != nil || !verdict.notices.isEmpty || verdict.deletes && entity.exists
        let record = record(
            .success, of: job, seq: isChange ? ledger.journal.end.seq + 1 : 0, prev: entity.seq,
            state: verdict.state ?? Self.unchangedState(of: entity, after: verdict), notices: verdict.notices,
            result: verdict.result)
        try append(record, with: orders, for: job)
    }

    /// What the record of a verdict without a state says of it. Only a change needs more than the reply shows.
    private static func unchangedState(of entity: Entity, after verdict: Verdict) -> EncodedState {
        guard !verdict.deletes else { return .absent }
        let hidden = verdict.notices.isEmpty ? Bytes() : entity.hidden
        return EncodedState(view: entity.view, hidden: hidden, schemaVersion: Int(entity.schemaVersion))
    }

    private func commit(_ refusal: Refusal, of job: Job) throws {
        var orders = Orders()
        if job.attempt != nil {
            let cause = Route.Cause(
                key: job.request.key, name: job.request.command.name, data: job.request.data, refusal: refusal)
            for route in job.plugin?.refusalRoutes ?? [] { orders.sends += try route.follow(cause, bus.coders) }
        }
        let error = Fault(.refused, refusal.message, ["reason": .string(refusal.reason)]).json.raw.text
        try append(record(.refusal, of: job, result: error), with: orders, for: job)
    }

    /// The record of a job with that outcome.
    @inline(__always)
    func record(
        _ kind: Record.Kind, of job: Job, seq: Int64 = 0, prev: Int64 = 0, state: EncodedState = .absent,
        notices: Bytes = Bytes(), result: Bytes
    ) -> Record {
        let attempt = job.attempt
        return Record(
            kind, time: time, seq: seq, prev: prev, flowPosition: attempt?.followUp.flowPosition ?? 0,
            schemaVersion: Int64(state.schemaVersion), command: job.request.command.text, key: job.request.key,
            id: job.request.id, client: job.client.name, data: job.isSecret ? Bytes() : job.request.data.text,
            meta: job.request.meta, cause: attempt?.followUp.cause ?? Bytes(), flow: attempt?.followUp.flow ?? Bytes(),
            view: state.view, hidden: state.hidden, notices: notices, result: result)
    }

    /// Appends the record with its follow-ups, and answers. If it throws, nothing has changed.
    private func append(_ record: borrowing Record, with orders: consuming Orders, for job: Job) throws {
        if let followUp = job.attempt?.followUp, !followUp.then.isEmpty {
            let reader = bus.settings.access.client(named: followUp.client)
            let reply = Buffer.build { $0.appendReply(record, for: reader) }
            orders.sends.append(
                Outgoing(
                    command: followUp.then, key: Entity.name(ofRow: followUp.source).key, data: RawJSON(trusted: reply))
            )
        }
        let size =
            try check(orders, of: job) + record.result.count + record.notices.count + record.view.count
            + record.hidden.count
        guard size + record.data.count <= Limit.outcomeBytes else {
            throw Fault(
                .tooLarge, "The outcome would have \(size) bytes, and the limit of an outcome is \(Limit.outcomeBytes)."
            )
        }
        var writes: [RowWrite] = []
        if job.attempt != nil || !orders.isEmpty { writes = try followUps.settle(job, orders: orders, at: time) }
        append(record, writes: writes, for: job)
    }

    func append(_ record: borrowing Record, writes: consuming [RowWrite], for job: Job) {
        let position = ledger.journal.end.position + 1
        // An id that the daemon made points at the next record of its day. If this is another, a row says which.
        if let ticket = job.ticket, ticket.position != position { writes.append(.ending(ticket, at: position)) }
        ledger.append(record, writes: writes, idFingerprint: job.idFingerprint)
        job.didWrite = true
        end(job)
        guard job.caller != nil else {
            return bus.statistics.count(record.kind == .refusal ? .refused : nil, in: job.plugin?.tally)
        }
        answer(job, with: record, at: position, isDuplicate: false)
        for repeated in job.repeats { answer(repeated, with: record, at: position, isDuplicate: true) }
    }

    /// Throws if a follow-up could not be stored or addressed. Returns their bytes.
    private func check(_ orders: borrowing Orders, of job: Job) throws -> Int {
        var size = 0
        for send in orders.sends {
            guard let command = CommandName(send.command), TextForm.key.admits(send.key) else {
                throw PluginFault(
                    "The follow-up \(send.command.string.quoted) has a malformed name, or a key that is not "
                        + "\(TextForm.key.expectation)."
                )
            }
            guard send.name.isEmpty || TextForm.label.admits(send.name) else {
                throw PluginFault("A timer's name must be \(TextForm.label.expectation).")
            }
            guard bus.registry[command.plugin]?.isSecret(command.name) != true else {
                throw PluginFault("\(command) is secret, so it cannot be stored as a follow-up.")
            }
            if job.caller != nil, !send.isTimer, followUps.unfinished >= Limit.unfinishedFollowUps {
                throw Fault(.busy, "\(Limit.unfinishedFollowUps) follow-ups are already unfinished.")
            }
            size += send.data.text.count + send.key.count + job.request.meta.count + 128
        }
        return size
    }

    // MARK: Failing

    /// What the caller may be told of an error. The rest goes to the log.
    func fault(for error: any Error, in job: Job) -> Fault {
        switch error {
        case let fault as Fault:
            return fault
        case let error as UndecodableCommand:
            return error.cause.kind == .unknownCase ? bus.registry.unknown(job.request.command) : Fault(error.cause)
        case let error as StoreError where error.kind != .damaged:
            bus.environment.log(.error, "The store could not be read: \(error)")
            return Fault(.unavailable, "The store is not available.")
        default:
            bus.environment.log(.error, "\(job.label) failed: \(error)")
            return Fault(.internal, "The command failed. The daemon's log has the details.")
        }
    }

    private func fail(_ job: Job, after error: any Error) {
        if let timeout = error as? WorkerDesk.Timeout {
            return fail(job, timeout.fault, wasAttempt: timeout.wasHandedOut)
        }
        let fault = fault(for: error, in: job)
        fail(job, fault, wasAttempt: fault.code == .internal, detail: fault.code == .internal ? "\(error)" : "")
    }

    /// Ends a job with nothing committed. `wasAttempt` says that a follow-up's use case had its chance.
    func fail(_ job: Job, _ fault: Fault, wasAttempt: Bool = false, detail: String = "") {
        if let attempt = job.attempt {
            followUps.fail(attempt, fault, wasAttempt: wasAttempt || fault.code == .internal, detail: detail, at: time)
            bus.statistics.count(fault.code, in: job.plugin?.tally ?? bus.statistics.unattributed)
        }
        end(job)
        guard job.caller != nil else { return }
        for each in [job] + job.repeats { outbox.fail(each, fault) }
    }

    /// Frees the job's entity and id.
    func end(_ job: Job) {
        void(job)
        schedule.remove(job)
        job.entity = Bytes()
        if let attempt = job.attempt { followUps.end(attempt) }
    }

    /// Makes sure that nothing more comes of a job's use case.
    func void(_ job: Job) {
        job.isOver = true
        guard job.isScheduled else { return }
        agenda.cancel(job.deadline.take())
        if job.isWithWorkers { desk.withdraw(job) }
        if let attempt = job.attempt { followUps.crashGuard.leave(attempt) }
        job.task.take()?.cancel()
        job.whenOver.take()?()
    }
}
