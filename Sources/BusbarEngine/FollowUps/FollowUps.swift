import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// Keeps the unfinished follow-ups and timers, and hands each to the engine when it may run.
///
/// A follow-up is a row that its cause's record writes and its own record removes, which is why it takes effect exactly
/// once. This file decides when one runs; `FollowUps+Rows.swift` has the changes to those rows.
final class FollowUps {
    /// How a follow-up enters the lanes.
    enum Entry {
        case atTheEnd
        /// It was parked, and has kept its place.
        case asFirst
        /// It was discarded, and only makes way.
        case passLane
    }

    let bus: Bus
    let ledger: Ledger
    let agenda: Agenda
    let minter: Minter
    var lanes = Lanes()
    var flows = Flows()
    var timers: Timers
    var crashGuard: CrashGuard
    /// The undelayed follow-ups that are yet to finish, parked ones aside.
    var pending: Int64 = 0
    var parked: Int64 = 0
    /// The parked ones that are no timers.
    var parkedInFlows: Int64 = 0
    /// The timers that have been loaded, so that cancelling one can stop it.
    var runningTimers: [Ticket: Job] = [:]
    /// Told of the job of a timer that was cancelled.
    var onCancel: (Job) -> Void = { _ in }

    /// Those that may start once the journal is durable up to a position.
    private var unsynced = Queue<(position: Int64, waiting: Waiting, entry: Entry)>()
    private var dueTimers = 0
    private var recordedCounts: (timers: Int64, parked: Int64) = (0, 0)
    private var crashesCountedAt: Int64?

    private static let countsKey = Table.meta.key("counts")
    /// Past this many that are due and cannot run, further timers stay on disk.
    private static let dueTimerLimit = 500_000

    init(bus: Bus, ledger: Ledger, agenda: Agenda, minter: Minter, progress: () -> Void) throws(StoreError) {
        (self.bus, self.ledger, self.agenda, self.minter) = (bus, ledger, agenda, minter)
        timers = Timers(rows: ledger.rows)
        crashGuard = CrashGuard(notes: bus.environment.crashNotes)
        if let counts = try ledger.rows.value(at: Self.countsKey) {
            var reader = BinaryReader(counts)
            recordedCounts = (try reader.number(), try reader.number())
            (timers.count, parked) = recordedCounts
        }
        for table in [Table.parked, .followUps] {
            try ledger.rows.scanFollowUps(table.range.lowerBound..<Ticket.firstTimer.key(in: table)) { followUp in
                flows.recover(followUp, isParked: table == .parked)
                let waiting = waiting(for: followUp)
                if table == .parked { lanes.block(for: waiting) } else { lanes.add(waiting) }
                if table == .parked { parkedInFlows += 1 } else { pending += 1 }
                progress()
                return true
            }
        }
    }

    var unfinished: Int64 { pending + parkedInFlows }

    var hasReady: Bool {
        crashesCountedAt == nil && (crashGuard.admitsOthers ? lanes.hasReady : crashGuard.hasSuspectReady)
    }

    // MARK: Releasing

    func waiting(for followUp: FollowUp) -> Waiting {
        let plugin = followUp.plugin
        let target = ledger.hash(plugin) &* 31 &+ ledger.hash(followUp.key)
        let lane = followUp.ticket.isTimer ? 0 : (ledger.hash(followUp.source) &* 31 &+ target) | 1
        let berth = lanes.berth(of: bus.registry[plugin] == nil ? Bytes() : plugin)
        return Waiting(ticket: followUp.ticket, lane: lane, target: target, berth: berth)
    }

    /// Lets a follow-up go once the next record, which has its row, is durable.
    func release(_ followUp: FollowUp, _ entry: Entry = .atTheEnd, at time: Timestamp) {
        let ticket = followUp.ticket
        if ticket.isTimer, timers.willFind(ticket) { return }
        let waiting = waiting(for: followUp)
        if ticket.isTimer { dueTimers += 1 }
        guard ticket.due > time.milliseconds else {
            return unsynced.append((ledger.journal.end.position + 1, waiting, entry))
        }
        // The clock has stepped back, behind the search for due timers.
        agenda.after(Timestamp(milliseconds: ticket.due) - time) { [unowned self] in
            unsynced.append((ledger.journal.end.position, waiting, .atTheEnd))
            releaseSynced()
        }
    }

    /// Lets those behind a discarded follow-up go, once the last record is durable.
    func passLane(of followUp: FollowUp) {
        unsynced.append((ledger.journal.end.position, waiting(for: followUp), .passLane))
    }

    func releaseDue(at time: Timestamp) {
        do {
            guard dueTimers < Self.dueTimerLimit else { return timers.postpone(from: time) }
            for timer in try timers.takeDue(at: time) {
                unsynced.append((ledger.journal.end.position, waiting(for: timer), .atTheEnd))
                dueTimers += 1
            }
            releaseSynced()
        } catch {
            bus.environment.log(.error, "The timers could not be read: \(error)")
            timers.postpone(from: time)
        }
    }

    func releaseSynced() {
        let synced = ledger.journal.synced.position
        while let first = unsynced.first, first.position <= synced {
            unsynced.popFirst()
            switch first.entry {
            case .atTheEnd: lanes.add(first.waiting)
            case .asFirst: lanes.resume(first.waiting)
            case .passLane: lanes.leaveLane(first.waiting)
            }
        }
        if let position = crashesCountedAt, position <= synced {
            bus.environment.crashNotes?.forgetSuspects()
            crashesCountedAt = nil
        }
    }

    // MARK: Running

    /// Loads the next follow-up that may run.
    func next() -> Job? {
        while hasReady {
            if let suspect = crashGuard.nextSuspect() { return suspect }
            guard let waiting = lanes.next() else { return nil }
            do {
                guard let followUp = try ledger.rows.followUp(waiting.ticket, in: .followUps) else {
                    leave(waiting, holdingLane: false)
                    continue
                }
                let attempt = Attempt(followUp, waiting: waiting)
                waiting.berth.running += 1
                charge(followUp.data.count + followUp.meta.count, to: attempt)
                let job = job(for: attempt)
                if !crashGuard.detains(job) { return job }
            } catch {
                bus.environment.log(.error, "A follow-up could not be read: \(error)")
                leave(waiting, holdingLane: true)
                tryAgain(waiting, after: bus.settings.retry.longest)
            }
        }
        return nil
    }

    private func job(for attempt: Attempt) -> Job {
        let followUp = attempt.followUp
        var request = Request(
            command: CommandName(trusted: followUp.command), key: followUp.key, data: RawJSON(trusted: followUp.data))
        (request.id, request.meta) = (followUp.id, followUp.meta)
        let job = Job(request, for: bus.registry[followUp.plugin], caller: nil, arrival: agenda.now)
        (job.ticket, job.attempt) = (followUp.ticket, attempt)
        if followUp.ticket.isTimer { runningTimers[followUp.ticket] = job }
        return job
    }

    /// Throws if a follow-up whose turn has come is to be parked instead.
    func begin(_ attempt: Attempt) throws(Fault) {
        let followUp = attempt.followUp
        let command = CommandName(trusted: followUp.command)
        guard followUp.crashes < Limit.crashes else {
            throw Fault(.internal, "The daemon crashed \(followUp.crashes) times while it ran this command.")
        }
        guard followUp.step <= Limit.flowSteps else {
            throw Fault(
                .tooLarge, "This is step \(followUp.step), and the limit of a flow is \(Limit.flowSteps) steps.")
        }
        guard let plugin = bus.registry[command.plugin] else { throw bus.registry.unknown(command) }
        if followUp.isSchedule {
            let client = bus.settings.access.client(named: followUp.client)
            guard client.maySend(command) else { throw client.forbidden("send \(command)") }
            guard plugin.offers(command.name) else { throw bus.registry.unknown(command) }
        }
        crashGuard.enter(attempt)
    }

    func charge(_ bytes: Int, to attempt: Attempt) {
        attempt.charge += bytes
        attempt.waiting.berth.bytes += bytes
    }

    /// Frees what an attempt held, however it ended.
    func end(_ attempt: Attempt) {
        crashGuard.leave(attempt)
        charge(-attempt.charge, to: attempt)
        attempt.waiting.berth.running -= 1
        if attempt.waiting.ticket.isTimer { runningTimers[attempt.waiting.ticket] = nil }
        leave(attempt.waiting, holdingLane: attempt.holdsLane)
    }

    private func leave(_ waiting: Waiting, holdingLane: Bool) {
        lanes.leaveTarget(waiting)
        if !holdingLane { lanes.leaveLane(waiting) }
        if waiting.ticket.isTimer { dueTimers -= 1 }
    }

    func tryAgain(_ waiting: Waiting, after pause: Duration) {
        if waiting.ticket.isTimer { dueTimers += 1 }
        agenda.after(pause) { [unowned self] in lanes.resume(waiting) }
    }

    // MARK: Bookkeeping

    /// Marks the follow-ups that were running when the last process ended. None runs until the marks are durable.
    func countCrashes(at time: Timestamp) {
        var writes: [RowWrite] = []
        for ticket in Set(bus.environment.crashNotes?.suspects ?? []).sorted() {
            guard var followUp = try? ledger.rows.followUp(ticket, in: .followUps) else { continue }
            followUp.crashes += 1
            writes.append(.put(ticket.key(in: .followUps), followUp.row))
        }
        if !writes.isEmpty { ledger.write(writes, at: time) }
        crashesCountedAt = ledger.journal.end.position
        releaseSynced()
    }

    /// Stores the counts with the batch that changed them, so that recovery need not count a million timers.
    func recordCounts(at time: Timestamp) {
        guard recordedCounts != (timers.count, parked) else { return }
        recordedCounts = (timers.count, parked)
        let row = Buffer.build { row in
            row.append(number: timers.count)
            row.append(number: parked)
        }
        ledger.write([.put(Self.countsKey, row)], at: time)
    }
}
