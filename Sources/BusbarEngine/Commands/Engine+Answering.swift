import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Replies that come from a record: a command's first, its repeats, and those that wait for a flow.
extension Engine {
    /// If the request's id is known, answers it with that outcome, or leaves it to be, and returns `true`.
    @inline(__always)
    func answerIfRepeated(_ job: Job) throws -> Bool {
        if let fingerprint = job.idFingerprint, schedule.hasNoIDs, !ledger.mayKnow(idFingerprint: fingerprint) {
            return false
        }
        return try answerIfKnown(job)
    }

    @inline(never)
    private func answerIfKnown(_ job: Job) throws -> Bool {
        let (id, client) = (job.request.id, job.client.name)
        guard !id.isEmpty else { return false }
        if let first = schedule.job(id: id, client: client) {
            let data = first.isSecret ? Bytes() : first.request.data.text
            try requireSame(job, command: first.request.command.text, key: first.request.key, data: data)
            first.repeats.append(job)
            return true
        }
        guard job.idFingerprint.map(ledger.mayKnow) != false,
            let (position, record) = try ledger.record(id: id, client: client)
        else { return false }
        try requireSame(job, command: record.command, key: record.key, data: record.data)
        job.repeatsSyncedOutcome = position <= ledger.journal.synced.position
        answer(job, with: record, at: position, isDuplicate: true)
        return true
    }

    /// `data` is empty where the first command's was secret.
    private func requireSame(_ job: Job, command: Bytes, key: Bytes, data: Bytes) throws(Fault) {
        let request = job.request
        let difference =
            request.command.text != command
            ? "another command"
            : request.key != key
                ? "another key"
                : !data.isEmpty && !request.data.isEquivalent(to: RawJSON(trusted: data)) ? "other data" : nil
        if let difference {
            throw Fault(.idReused, "This id was already used with \(difference). Give each command its own.")
        }
    }

    @inline(__always)
    func answer(_ job: Job, with record: borrowing Record, at position: Int64, isDuplicate: Bool) {
        if isDuplicate { bus.statistics.duplicates += 1 }
        guard !job.request.waitsForFlow else {
            return awaitFlow(Flows.Waiter(job: job, record: copy record, position: position, isDuplicate: isDuplicate))
        }
        outbox.answer(job, error: record.kind == .refusal ? .refused : nil) {
            $0.appendReply(record, for: job.client, isDuplicate: isDuplicate)
        }
    }

    private func awaitFlow(_ waiter: Flows.Waiter) {
        guard followUps.flows.addIfRunning(waiter) else { return answer(waiter) }
        bus.charge(waiter.record.view.count + waiter.record.hidden.count + waiter.record.result.count, to: waiter.job)
        waiter.job.deadline = agenda.after(Limit.flowWait) { [unowned self] in
            followUps.flows.remove(waiter)
            answer(waiter)
        }
    }

    func answerSettledFlows() {
        for waiter in followUps.flows.takeSettledWaiters() { answer(waiter) }
    }

    func answer(_ waiter: Flows.Waiter) {
        let (job, record) = (waiter.job, waiter.record)
        agenda.cancel(job.deadline.take())
        do {
            let client = (try? bus.client(of: job)) ?? .nobody
            let flow = try trace(from: .recorded(waiter.position, record), for: client)
            outbox.answer(job, error: record.kind == .refusal ? .refused : nil) {
                $0.appendReply(record, for: client, isDuplicate: waiter.isDuplicate, flow: flow)
            }
        } catch {
            outbox.fail(
                job, Fault(.unknownOutcome, "The flow could not be read. Send the command again with the same id."))
        }
    }
}
