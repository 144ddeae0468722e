import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// Turns a use case's outcome, with the follow-ups that routes make of it, into one record, and answers from that.
final class OutcomeRecorder {
    private let runtime: EngineRuntime
    private let context: NodeContext
    private let ledger: Ledger
    private let followUps: FollowUps
    private let active: ActiveCommands
    private let replies: OutcomeReplies
    private let indexes: Indexes

    init(
        runtime: EngineRuntime, followUps: FollowUps, indexes: Indexes, active: ActiveCommands, replies: OutcomeReplies
    ) {
        self.runtime = runtime
        self.followUps = followUps
        self.active = active
        self.replies = replies
        self.indexes = indexes
        context = runtime.context
        ledger = runtime.ledger
    }

    /// Concludes a command whose use case has returned.
    func conclude(_ execution: Execution, on entity: Entity, with outcome: borrowing UseCaseOutcome) {
        guard !execution.isOver else { return }
        do {
            guard let repaired = execution.waiting?.repairedEntity else {
                return try record(outcome, of: execution, on: entity)
            }
            try record(outcome, of: execution, on: repaired)
        } catch {
            active.fail(execution, after: error)
        }
    }

    /// Concludes a command whose use case has thrown.
    func conclude(_ execution: Execution, after error: any Error) {
        guard !execution.isOver else { return }
        guard let refusal = error as? Refusal else { return active.fail(execution, after: error) }
        do { try record(refusal, of: execution) } catch { active.fail(execution, after: error) }
    }

    /// Concludes a command that has succeeded on another bus. `seq` is that of the copy of the state in its reply.
    /// Routes have followed that copy's notices already.
    func conclude(_ execution: Execution, with home: HomeReply, copiedAt seq: Int64) throws {
        let view = home.state.isEmpty && home.version ?? 0 > 0 ? "null" : home.state
        var record = makeRecord(
            .success, of: execution, prev: seq, state: EncodedState(view: view, hidden: Bytes(), schemaVersion: 1),
            notices: home.notices, result: home.resultText)
        record.milliseconds = runtime.commandTime.milliseconds
        if home.isErased { record = record.blank }
        var transaction = ledger.begin()
        if home.seq != nil {
            record.marks.insert(.forwarded)
        } else if execution.ticket == nil {
            try ledger.chain(&record, toEntity: execution.entityKey, in: &transaction)
        }
        if let ticket = execution.ticket { transaction.end(ticket) }
        let position = transaction.position
        let transitions =
            execution.attempt == nil ? [] : try plan(FollowUpChanges(), after: record, of: execution, size: 0)
        followUps.append(record, with: transaction, transitions)
        active.finish(execution, at: position)
        if execution.attempt != nil { execution.plugin?.account.tally.count(nil) }
        var isDuplicate = home.isDuplicate
        execution.forEachRequest { request in
            replies.answer(
                request, with: record, at: position, isDuplicate: exchange(&isDuplicate, with: true), flow: home.flow)
        }
        withExtendedLifetime(home) {}
    }

    /// What an outcome and the routes from its notices ask for. Throws if its state is too large.
    @inline(__always)
    func followUpChanges(after outcome: borrowing UseCaseOutcome, of execution: Execution) throws -> FollowUpChanges {
        let size = max(outcome.state?.view.count ?? 0, outcome.state?.hidden.count ?? 0)
        guard size <= Limit.stateBytes else {
            throw Fault(
                .tooLarge, "The state would have \(size) bytes, and the limit of a state is \(Limit.stateBytes).")
        }
        var changes = FollowUpChanges(sends: outcome.sends, cancels: outcome.cancels, cancelsAll: outcome.deletes)
        if let routes = execution.plugin?.noticeRoutes, !routes.isEmpty, !outcome.notices.isEmpty {
            changes.sends.take(try routes.follow(notices: outcome.notices, of: execution.request.key, context.coders))
        }
        return changes
    }

    @inline(__always)
    func noteRoutes(of outcome: borrowing UseCaseOutcome, in execution: Execution) {
        guard execution.workerTask != nil else { return }
        for send in outcome.sends {
            context.noteWorkerRoute(
                from: execution.request.command.plugin, to: CommandName(trusted: send.command).plugin)
        }
    }

    private func record(_ outcome: borrowing UseCaseOutcome, of execution: Execution, on entity: borrowing Entity)
        throws
    {
        let (newState, notices, deletes) = (outcome.state, outcome.notices, outcome.deletes)
        let changes = try followUpChanges(after: outcome, of: execution)
        var transaction = ledger.begin()
        let isChange = outcome.isChange(of: entity)
        // Without a new state, only a change needs more of the old one than the reply shows.
        let unchanged = EncodedState(
            view: entity.view.unowned, hidden: isChange ? entity.hidden.unowned : Bytes(),
            schemaVersion: Int(entity.schemaVersion))
        let state = newState ?? (deletes ? .absent : unchanged)
        var record = makeRecord(
            .success, of: execution, seq: isChange ? transaction.seq : 0, prev: entity.seq, state: state,
            notices: notices, result: outcome.result)
        if !isChange, execution.ticket == nil {
            try ledger.chain(&record, toEntity: execution.entityKey, in: &transaction)
        }
        if isChange, !indexes.isEmpty {
            indexes.update(plugin: record.plugin, key: record.key, from: entity.view, to: record.view, in: &transaction)
        }
        try append(record, with: consume transaction, changes, for: execution)
        noteRoutes(of: outcome, in: execution)
    }

    private func record(_ refusal: Refusal, of execution: Execution) throws {
        var changes = FollowUpChanges()
        if execution.attempt != nil {
            let request = execution.request
            let cause = Route.Cause(key: request.key, name: request.command.name, data: request.data, refusal: refusal)
            for route in execution.plugin?.refusalRoutes ?? [] {
                changes.sends += try route.follow(cause, context.coders)
            }
        }
        let fault = Fault(.refused, refusal.message, ["reason": .string(refusal.reason)])
        let error = (execution.batch.map { fault.at(index: $0.index) } ?? fault).json.raw.text
        var record = makeRecord(.refusal, of: execution, result: error)
        if let (batch, _) = execution.batch {
            (record.id, record.marks) = (batch.request.id, .batched)
            record.extra =
                BatchPart(count: Int64(batch.count), digest: Batch.digest(of: batch.request.data, in: ledger)).encoded
        }
        var transaction = ledger.begin()
        try ledger.chain(&record, toEntity: execution.entityKey, in: &transaction)
        try append(record, with: transaction, changes, for: execution)
        if execution.batch != nil { execution.plugin?.account.tally.count(step: .refused) }
        withExtendedLifetime(error) {}
    }

    /// The record borrows its bytes from the command and the arguments, since counting references to them would cost
    /// more than storing them. It must be `detached` to be kept.
    @inline(__always)
    private func makeRecord(
        _ kind: Record.Kind, of execution: Execution, seq: Int64 = 0, prev: Int64 = 0, state: EncodedState = .absent,
        notices: Bytes = Bytes(), result: Bytes
    ) -> Record {
        let attempt = execution.attempt
        return Record(
            kind, time: execution.workerTask?.reportedTime ?? execution.time, seq: seq, prev: prev,
            flowPosition: attempt?.followUp.flowPosition ?? 0,
            schemaVersion: Int64(state.schemaVersion), command: execution.request.command.text.unowned,
            key: execution.request.key.unowned, id: execution.request.id.unowned, client: execution.client.name.unowned,
            data: execution.isSecret ? digest(of: execution) : execution.request.data.text.unowned,
            meta: execution.request.meta.unowned, cause: attempt?.followUp.cause ?? Bytes(),
            flow: attempt?.followUp.flow ?? Bytes(), view: state.view.unowned, hidden: state.hidden.unowned,
            notices: notices.unowned, result: result.unowned)
    }

    /// An id that the daemon made is never repeated, so its data need not be comparable.
    @inline(never)
    private func digest(of execution: Execution) -> Bytes {
        guard execution.ticket == nil else { return Bytes() }
        return context.environment.secretDigest(execution.request.data, id: execution.request.id)
    }

    /// Appends the record with its follow-ups, and answers. If it throws, nothing has changed.
    private func append(
        _ record: borrowing Record, with transaction: consuming Transaction, _ changes: consuming FollowUpChanges,
        for execution: Execution
    ) throws {
        let position = transaction.position
        let size =
            record.result.count + record.notices.count + record.view.count + record.hidden.count + record.data.count
        if let ticket = execution.ticket { transaction.end(ticket) }
        if execution.attempt == nil, changes.isEmpty {
            try Self.requireOutcome(fits: size)
            ledger.append(record, with: transaction, idFingerprint: execution.idFingerprint)
        } else {
            let transitions = try plan(changes, after: record, of: execution, size: size)
            followUps.append(record, with: consume transaction, transitions, idFingerprint: execution.idFingerprint)
        }
        active.finish(execution, at: position)
        guard case .client(let first) = execution.origin else {
            execution.plugin?.account.tally.count(RecordReader.error(of: record))
            return
        }
        let isCurrent = execution.settingsVersion == context.settingsVersion
        let reader = isCurrent ? execution.client : context.reader(first.caller)
        replies.answer(first, as: reader, with: record, at: position, isDuplicate: false)
        for repeated in execution.repeats {
            replies.answer(repeated, as: context.reader(repeated.caller), with: record, at: position, isDuplicate: true)
        }
    }

    /// Ends a batch whose records are appended. Its own record has the result that `reader` gets.
    func answer(_ execution: Execution, with head: borrowing Record, at position: Int64, for reader: Client) {
        active.finish(execution, at: position)
        guard let first = execution.firstRequest else { return }
        replies.answer(first, as: reader, with: head, at: position, isDuplicate: false)
        for repeated in execution.repeats {
            let other = context.reader(repeated.caller)
            var record = copy head
            record.result = Bytes()
            // The steps have not left memory, so reading them cannot fail.
            record = (try? RecordReader(ledger: ledger).answerable(record, at: position, for: other)) ?? record
            replies.answer(repeated, as: other, with: record, at: position, isDuplicate: true)
        }
    }

    /// Checks the follow-ups, with the one that takes a reply back to its sender, and plans them.
    private func plan(
        _ asked: consuming FollowUpChanges, after record: borrowing Record, of execution: Execution, size: Int
    )
        throws -> [FollowUpTransition]
    {
        var changes = asked
        let own = execution.attempt?.followUp
        let planner = followUps.planner
        if let own, let reply = planner.reply(to: own, from: record) { changes.sends.append(reply) }
        try Self.requireOutcome(fits: size + checkedSize(of: changes, from: execution))
        return try planner.outcome(of: execution.request, on: execution.entityKey, own: own, changes: changes)
    }

    /// The bytes that the follow-ups take. Throws if one may not be sent.
    func checkedSize(of changes: borrowing FollowUpChanges, from execution: Execution) throws -> Int {
        var total = 0
        for send in changes.sends {
            try followUps.planner.check(send, inheriting: execution.request.meta)
            if execution.attempt?.followUp.ticket.isTimer ?? true, !send.isTimer,
                followUps.store.unfinished >= Limit.unfinishedFollowUps
            {
                throw Fault(.busy, "\(Limit.unfinishedFollowUps) follow-ups are already unfinished.")
            }
            total +=
                send.data.text.count + send.context.count + send.key.count + execution.request.meta.count
                + send.meta.count + 128
        }
        return total
    }

    @inline(__always)
    static func requireOutcome(fits size: Int) throws(Fault) {
        guard size > Limit.outcomeBytes else { return }
        throw Fault(
            .tooLarge, "The outcome would have \(size) bytes, and the limit of an outcome is \(Limit.outcomeBytes).")
    }
}

extension UseCaseOutcome {
    @inline(__always)
    func isChange(of entity: borrowing Entity) -> Bool { state != nil || !notices.isEmpty || deletes && entity.exists }
}

extension [Outgoing] {
    /// Like `+=`, but without a copy if there are none yet.
    @inline(__always)
    fileprivate mutating func take(_ more: consuming [Outgoing]) {
        if isEmpty { self = more } else { self += more }
    }
}

extension [Route] {
    /// What the routes make of an entity's notices, which are a JSON array.
    func follow(notices: Bytes, of key: Bytes, _ coders: Coders) throws -> [Outgoing] {
        var sends: [Outgoing] = []
        for notice in RawJSON(trusted: notices).elements {
            let cause = Route.Cause(
                key: key, name: notice["name"]?.string ?? Bytes(), data: notice["data"] ?? .emptyObject)
            for index in indices { sends.take(try self[index].follow(cause, coders)) }
        }
        return sends
    }
}
