import BusbarJSON
import BusbarPostgres
import BusbarStore
import BusbarSystem
import Synchronization

/// The thread of a PostgreSQL store. It stands by, leads when it can, and starts over after any failure.
final class Candidate: Sendable {
    enum Order {
        case commit(Commit)
        /// The node has given the store up.
        case resign
        /// The daemon is stopping, and waits for the doorbell.
        case stop(Doorbell)
    }

    /// What it remembers from one connection to the next.
    private struct Observations {
        var wasStandby = false
        var hasSeenStore = false
        var wasReplicated = false
    }

    let orders: Mailbox<Order>
    private let address: DatabaseAddress
    private let advertised: String
    private let objectionIfEmpty: String?
    private let events: Mailbox<StoreEvent>
    private let log: Log
    /// The uptime before the last exchange that showed this daemon to be the leader.
    private let confirmedAt = Atomic<Int64>(0)
    private let warned = Mutex<Set<String>>([])

    /// A leader answers reads from memory for this long after it last confirmed its lead, and the next leader waits
    /// that out before it commits.
    static let trustedTime = Duration.seconds(1)
    private static let pause = Duration.milliseconds(250)

    init(address: DatabaseAddress, advertised: String, objectionIfEmpty: String?, events: Mailbox<StoreEvent>, log: Log)
        throws(SystemError)
    {
        self.address = address
        self.advertised = advertised
        self.objectionIfEmpty = objectionIfEmpty
        self.events = events
        self.log = log
        orders = Mailbox(doorbell: try Doorbell())
    }

    var timeSinceConfirmed: Duration { .microseconds(SystemClock.uptime - confirmedAt.load(ordering: .relaxed)) }

    func run() -> Never {
        var seen = Observations()
        while true {
            do { try stand(&seen) } catch { events.post(.lost(error)) }
            SystemClock.sleep(Self.pause)
        }
    }

    /// One connection's life. Inlined into the endless loop above, it hangs the optimiser of Swift 6.3.
    @inline(never)
    private func stand(_ seen: inout Observations) throws(StoreError) {
        let objection =
            seen.hasSeenStore ? "The store has gone from \(address). Restore it, or check store.url." : objectionIfEmpty
        let writer = try PostgresWriter(address, objectionIfEmpty: objection, onWarning: warn)
        seen.hasSeenStore = true
        try writer.unsafeSettings().forEach(warn)
        // When the database comes back, the last leader gets there first, since it may hold inputs that it has read.
        if seen.wasStandby { SystemClock.sleep(Self.pause * 2) }
        while try !writer.tryToLead(advertising: advertised) {
            seen.wasStandby = true
            seen.wasReplicated = try writer.isReplicated()
            let (leader, row, head) = try writer.observeLeader()
            let identity = try? row.map(Identity.init)
            events.post(
                .following(leader: leader, bus: identity?.bus ?? Bytes(), store: identity?.store ?? Bytes(), head: head)
            )
            SystemClock.sleep(Self.pause)
        }
        seen.wasStandby = false
        let predecessorIsDone = Deadline(after: writer.hasUnresignedPredecessor ? Self.trustedTime * 1.05 : .zero)
        let reader = try PostgresReader(address, onWarning: warn)
        try Migration.run(on: reader, through: writer, progress: log.noteMigration)
        var provenance = Provenance(lineage: try writer.lineage(), isReplicated: try writer.isReplicated())
        provenance.objectionIfEmpty = objectionIfEmpty
        provenance.wasSeenReplicated = exchange(&seen.wasReplicated, with: false)
        provenance.databaseClockOffset = try writer.clockMilliseconds() - SystemClock.uptime / 1000
        try confirming { () throws(StoreError) in try writer.confirmLead() }
        // Recovery goes on meanwhile. The node answers nothing before its first commit.
        events.post(.leading(reader: reader, provenance: provenance))
        SystemClock.sleep(predecessorIsDone.remaining)
        lead(with: consume writer, isReplicated: provenance.isReplicated)
    }

    /// Returns once the node has given the store up, so that no order of this term can reach the next.
    private func lead(with leader: consuming PostgresWriter, isReplicated: Bool) {
        var writer: PostgresWriter? = consume leader
        var nextAudit = Deadline(after: .seconds(5))
        while true {
            var commit: Commit?
            for order in orders.wait(Self.pause) {
                switch order {
                case .commit(let next): commit = next
                case .resign: return
                case .stop(let done):
                    try? writer.take()?.resign()
                    done.ring()
                }
            }
            guard let current = writer else { continue }
            do throws(StoreError) {
                try confirming { () throws(StoreError) in
                    if let commit { try current.commit(commit) } else { try current.confirmLead() }
                }
                if commit.take() != nil { events.post(.committed(nil)) }
                guard nextAudit.hasPassed else { continue }
                nextAudit = Deadline(after: .seconds(5))
                try current.unsafeSettings().forEach(warn)
                // A term records that its commits waited for a replica, so it ends when they no longer do.
                if isReplicated, try !current.isReplicated() {
                    throw StoreError(.unavailable, "Commits no longer wait for a replica, so a new term begins.")
                }
            } catch {
                events.post(commit == nil ? .lost(error) : .committed(error))
                writer = nil
            }
        }
    }

    private func confirming(_ exchange: () throws(StoreError) -> Void) throws(StoreError) {
        let began = SystemClock.uptime
        try exchange()
        confirmedAt.store(began, ordering: .relaxed)
    }

    /// Logs each warning once, whatever numbers are in it.
    private func warn(_ warning: String) {
        let isNew = warned.withLock { $0.count < 1000 && $0.insert(warning.filter { !$0.isNumber }).inserted }
        if isNew { log.write(.warning, warning) }
    }
}
