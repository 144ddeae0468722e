import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// Runs a batch's commands one after another on states that nobody else sees, and then appends all their records at once.
/// Nothing comes between those, so they are in one commit.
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
        execution.focus(on: index, in: runtime.context.catalog, at: runtime.commandTime)
        active.didChangeHands(execution)
        guard execution.settingsVersion != runtime.context.settingsVersion else { return }
        try clearance.review(execution)
        if let plugin = execution.plugin {
            try Batch.requireBatchable(execution.request, of: plugin, at: MemberPath("data.commands", index: index))
        }
    }

    private func keep(_ outcome: UseCaseOutcome, on entity: Entity, of batch: Batch, as execution: Execution) throws {
        let changes = try recorder.followUpChanges(after: outcome, of: execution)
        let state = outcome.state ?? (outcome.deletes ? nil : entity.state) ?? .absent
        let size =
            max(state.view.count + state.hidden.count, entity.view.count) + outcome.notices.count + outcome.result.count
            + execution.request.data.text.count + (try recorder.checkedSize(of: changes, from: execution))
        try OutcomeRecorder.requireOutcome(fits: batch.bytes + size)
        if execution.waiting != nil { execution.firstRequest?.charge(bytes: size) }
        batch.add(
            Batch.Outcome(
                time: execution.workerTask?.reportedTime ?? execution.time, earlierView: entity.view, state: state,
                isChange: outcome.isChange(of: entity), notices: outcome.notices, result: outcome.result,
                changes: changes),
            bytes: size)
        recorder.noteRoutes(of: outcome, in: execution)
    }

    private func commit(_ batch: Batch, as execution: Execution) throws {
        // All that can fail comes first: the named timers as they are before the batch, by entity and name.
        var timers: [Bytes: [Bytes: NamedTimer]] = [:]
        for (outcome, entity) in zip(batch.outcomes, batch.entityKeys) where !outcome.changes.isEmpty {
            for timer in try followUps.store.timers(named: outcome.changes.cancelledNames, of: entity) {
                timers[entity, default: [:]][timer.nameKey] = timer
            }
        }
        var transaction = ledger.begin()
        let position = transaction.position
        let changeCount = Int64(batch.outcomes.count(where: \.isChange))
        let part = BatchPart(count: Int64(batch.count), first: transaction.seq, last: transaction.seq + changeCount - 1)
            .encoded
        var head = Record(
            .batch, time: runtime.clock.time, command: batch.request.command.text, id: batch.request.id,
            client: execution.client.name)
        (head.marks, head.extra) = (.batched, part)
        if let ticket = execution.ticket { transaction.end(ticket) }
        ledger.append(head, with: transaction)

        var seqs: [Bytes: Int64] = [:]
        let steps = batch.outcomes.enumerated().map { index, outcome in
            let (step, entity) = (batch.step(index), batch.entityKeys[index])
            var transaction = ledger.begin()
            var record = Record(
                .success, time: outcome.time, seq: outcome.isChange ? transaction.seq : 0,
                prev: seqs[entity] ?? batch.seq(before: entity),
                flowPosition: position, schemaVersion: Int64(outcome.state.schemaVersion), command: step.command.text,
                key: step.key,
                id: step.id, client: execution.client.name, data: step.data.text, meta: step.meta,
                view: outcome.state.view,
                hidden: outcome.isChange ? outcome.state.hidden : Bytes(), notices: outcome.notices,
                result: outcome.result)
            (record.marks, record.extra) = (.batched, part)
            if outcome.isChange { seqs[entity] = record.seq }
            indexes.update(
                plugin: record.plugin, key: record.key, from: outcome.earlierView, to: record.view, in: &transaction)
            var transitions: [FollowUpTransition] = []
            if !outcome.changes.isEmpty {
                transitions = Self.cancel(
                    outcome.changes.cancelledNames, of: entity, among: &timers[entity, default: [:]])
                followUps.planner.add(
                    outcome.changes, of: step, on: entity, in: (batch.request.id, position), to: &transitions)
                for case .add(let timer) in transitions where !timer.name.isEmpty {
                    timers[entity]?[timer.nameKey] = NamedTimer(timer)
                }
            }
            followUps.append(record, with: transaction, transitions)
            runtime.context.catalog[step.command.plugin]?.account.tally.count(nil)
            return record
        }
        recorder.answer(execution, at: position) { reader in head.withReplies(of: steps, for: reader, isSender: true) }
    }

    /// `nil` stands for all names.
    private static func cancel(_ names: [Bytes]?, of entity: Bytes, among timers: inout [Bytes: NamedTimer])
        -> [FollowUpTransition]
    {
        let keys = names?.map { FollowUp.nameKey(owner: entity, name: $0) } ?? timers.keys.sorted()
        return keys.compactMap { timers.removeValue(forKey: $0).map(FollowUpTransition.cancel) }
    }
}
