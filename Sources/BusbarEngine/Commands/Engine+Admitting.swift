import BusbarJSON
import BusbarProtocol
import BusbarStore

/// The first part of a command's way: from the inbox, past its rights, its id and its entity's queue.
extension Engine {
    /// Puts a request in the inbox, with the fingerprints by which `lookAhead` will send for its id and its entity.
    func enqueue(_ job: Job) {
        if let plugin = job.plugin {
            job.entityFingerprint = ledger.rows.fingerprint(ofEntity: job.request.key.unowned, of: plugin.name)
            try? identify(job)
        }
        inbox.append(job)
    }

    private func identify(_ job: Job) throws(Fault) {
        let (client, id) = (try bus.client(of: job), job.request.id.unowned)
        job.idFingerprint = id.isEmpty ? nil : ledger.fingerprint(id: id, client: client.name)
        (job.client, job.clientVersion) = (client, bus.settingsVersion)
    }

    /// Deals with commands until one needs its use case.
    func nextToRun() -> (Job, Entity)? {
        while schedule.budget > 0, !outbox.isFull, let job = schedule.resumable.popFirst() ?? nextArrival() {
            schedule.budget -= 1
            lookAhead()
            guard !job.isOver else { continue }
            do {
                guard try job.isScheduled || admit(job) else { continue }
                return (job, try prepare(job))
            } catch {
                fail(job, fault(for: error, in: job))
            }
        }
        return nil
    }

    /// Ids and entities lie scattered over more memory than the processor's caches hold. Those of a later command are
    /// loaded while this one runs.
    private func lookAhead() {
        guard inbox.count > 2 else { return }
        let (id, entity) = (inbox[2].idFingerprint, inbox[2].entityFingerprint)
        if let id { ledger.expect(idFingerprint: id) }
        if let entity { ledger.rows.expect(entity) }
    }

    /// Follow-ups go first, three to one, so that flows end faster than clients can begin them.
    private func nextArrival() -> Job? {
        guard phase == .serving, followUps.hasReady else { return inbox.popFirst() }
        return (schedule.budget % 4 == 0 ? inbox.popFirst() : nil) ?? followUps.next() ?? inbox.popFirst()
    }

    /// Returns whether the job has its entity now. If not, it has been answered or is waiting.
    private func admit(_ job: Job) throws -> Bool {
        if job.caller != nil {
            if job.clientVersion != bus.settingsVersion { try identify(job) }
            guard job.plugin != nil || !job.request.command.isBusCommand else {
                try perform(BusCommand(job.request, from: job.client), for: job)
                return false
            }
            guard job.client.maySend(job.request.command) else {
                throw job.client.forbidden("send \(job.request.command)")
            }
            if try answerIfRepeated(job) { return false }
            guard job.plugin?.offers(job.request.command.name.unowned) == true else {
                throw bus.registry.unknown(job.request.command)
            }
        }
        job.entity = ledger.rows.key(ofEntity: job.request.key.unowned, of: job.request.command.plugin.unowned)
        return try !schedule.waitIfTaken(job)
    }

    /// Judges a command whose turn has come, and returns its entity.
    private func prepare(_ job: Job) throws -> Entity {
        try requireWritable()
        if let expires = job.request.expires, expires < time { throw Fault.expired(expires) }
        let entity = try ledger.rows.entity(at: job.entity, fingerprint: job.entityFingerprint)
        if let expected = job.request.expect, expected != entity.version {
            let message = "The entity's version is \(entity.version), not \(expected)."
            throw Fault(.conflict, message, ["version": JSON(entity.version)])
        }
        if let attempt = job.attempt { try followUps.begin(attempt) }
        if job.request.id.isEmpty { (job.ticket, job.request.id) = minter.mint() }
        return entity
    }
}

extension Fault {
    static func expired(_ time: Timestamp) -> Fault { Fault(.expired, "The command expired at \(time).") }
}
