import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// Runs a batch's commands one after another on states that nobody else sees, and then appends all their records at
/// once. Nothing comes between those, so they are in one commit. All have the time at which the batch began, so that
/// the past shows no part of one either.
struct BatchRunner {
    let runtime: EngineRuntime
    let followUps: FollowUps
    let indexes: Indexes
    let clearance: Clearance
    let active: ActiveCommands
    let runner: UseCaseRunner
    let recorder: OutcomeRecorder

    private var ledger: Ledger { runtime.ledger }

    func run(_ batch: Batch, as execution: Execution) async {
        do {
            for index in 0..<batch.count {
                try begin(index, of: batch, as: execution)
                let entity = try batch.nextEntity(from: ledger.rows)
                let outcome = try await runner.run(execution, on: entity)
                guard !execution.isOver else { return }
                try keep(outcome, on: entity, of: batch, as: execution)
            }
            try commit(batch, as: execution)
        } catch {
            recorder.conclude(execution, after: error)
        }
    }

    private func begin(_ index: Int, of batch: Batch, as execution: Execution) throws(Fault) {
        execution.focus(on: index, in: runtime.context.catalog)
        active.didChangeHands(execution)
        guard execution.settingsVersion != runtime.context.settingsVersion else { return }
        try clearance.review(execution)
        if let plugin = execution.plugin {
            try Batch.requireBatchable(execution.request, of: plugin, at: MemberPath("data.commands", index: index))
        }
    }

    private func keep(_ outcome: borrowing UseCaseOutcome, on entity: Entity, of batch: Batch, as execution: Execution)
        throws
    {
        let changes = try recorder.followUpChanges(after: outcome, of: execution)
        let state = outcome.state ?? (outcome.deletes ? nil : entity.state) ?? .absent
        let size =
            max(state.view.count + state.hidden.count, entity.view.count) + outcome.notices.count + outcome.result.count
            + execution.request.data.text.count + (try recorder.checkedSize(of: changes, from: execution))
        try OutcomeRecorder.requireOutcome(fits: batch.bytes + size)
        if execution.waiting != nil { execution.firstRequest?.charge(bytes: size) }
        batch.add(
            Batch.Outcome(
                earlier: entity, state: state,
                isChange: outcome.isChange(of: entity), notices: outcome.notices, result: outcome.result,
                changes: changes),
            bytes: size)
        recorder.noteRoutes(of: outcome, in: execution)
    }

    private func commit(_ batch: Batch, as execution: Execution) throws {
        // All that can fail comes first: the named timers as they are before the batch, by entity and name.
        var timers: [Bytes: [Bytes: NamedTimer]] = [:]
        var changeCount: Int64 = 0
        for index in 0..<batch.count {
            if batch.outcomes[index].isChange { changeCount += 1 }
            guard !batch.outcomes[index].changes.isEmpty, case let entity = batch.entityKeys[index] else { continue }
            for timer in try followUps.store.timers(named: batch.outcomes[index].changes.cancelledNames, of: entity) {
                timers[entity, default: [:]][timer.nameKey] = timer
            }
        }
        var transaction = ledger.begin()
        let position = transaction.position
        let part = BatchPart(count: Int64(batch.count), first: transaction.seq, last: transaction.seq + changeCount - 1)
            .encoded
        var head = Record(
            .batch, time: execution.time, command: batch.request.command.text.unowned, id: batch.request.id.unowned,
            client: execution.client.name.unowned)
        (head.marks, head.extra) = (.batched, part.unowned)
        if let ticket = execution.ticket { transaction.end(ticket) }
        ledger.append(head, with: transaction)

        let reader = execution.firstRequest.flatMap { try? runtime.context.client(of: $0.caller) } ?? .nobody
        let result = Buffer.build { result in
            result.append(Record.stepReplies.start)
            for index in 0..<batch.count {
                var record = Record(
                    .success, time: head.time, seq: batch.outcomes[index].isChange ? ledger.begin().seq : 0,
                    flowPosition: position, client: head.client)
                (record.marks, record.extra) = (.batched, head.extra)
                batch.complete(&record, of: index)
                append(record, as: index, of: batch, at: position, timers: &timers)
                record.appendStepReply(for: reader, isSender: true, to: &result)
            }
            result.append(Record.stepReplies.end)
        }
        head.result = result
        recorder.answer(execution, with: head, at: position, for: reader)
        withExtendedLifetime((batch, part)) {}
    }

    private func append(
        _ record: borrowing Record, as index: Int, of batch: Batch, at position: Int64,
        timers: inout [Bytes: [Bytes: NamedTimer]]
    ) {
        var transaction = ledger.begin()
        runtime.context.catalog[record.plugin]?.account.tally.count(nil)
        if !indexes.isEmpty {
            indexes.update(
                plugin: record.plugin, key: record.key, from: batch.outcomes[index].earlier.view, to: record.view,
                in: &transaction)
        }
        guard !batch.outcomes[index].changes.isEmpty else { return ledger.append(record, with: transaction) }
        let (changes, entity) = (batch.outcomes[index].changes, batch.entityKeys[index])
        var transitions = Self.cancel(changes.cancelledNames, of: entity, among: &timers[entity, default: [:]])
        followUps.planner.add(
            changes, of: batch.steps[index], on: entity, in: (batch.request.id, position), to: &transitions)
        for case .add(let timer) in transitions where !timer.name.isEmpty {
            timers[entity]?[timer.nameKey] = NamedTimer(timer)
        }
        followUps.append(record, with: transaction, transitions)
    }

    /// `nil` stands for all names.
    private static func cancel(_ names: [Bytes]?, of entity: Bytes, among timers: inout [Bytes: NamedTimer])
        -> [FollowUpTransition]
    {
        let keys = names?.map { FollowUp.nameKey(owner: entity, name: $0) } ?? timers.keys.sorted()
        return keys.compactMap { timers.removeValue(forKey: $0).map(FollowUpTransition.cancel) }
    }
}
