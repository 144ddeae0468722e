import BusbarJSON
import BusbarPostgres
import BusbarStore
import BusbarSystem
import Synchronization

/// A PostgreSQL store that several daemons name. Its thread stands by, leads when it can, and starts over after any
/// failure.
final class SharedStorage: Storage {
    private enum Order {
        case commit(Commit)
        /// The node has given the store up.
        case resign
    }

    private final class Candidate: Sendable {
        let address: DatabaseAddress
        let advertised: String
        let orders: Mailbox<Order>
        let events: Mailbox<StoreEvent>
        let log: Log
        /// The uptime before the last exchange that showed this daemon to be the leader.
        let confirmedAt = Atomic<Int64>(0)

        init(address: DatabaseAddress, advertised: String, events: Mailbox<StoreEvent>, log: Log) throws(SystemError) {
            (self.address, self.advertised, self.events, self.log) = (address, advertised, events, log)
            orders = Mailbox(doorbell: try Doorbell())
        }

        func run() -> Never {
            var warned: Set<String> = []
            while true {
                do { try stand(warned: &warned) } catch { events.post(.lost(error)) }
                SystemClock.sleep(.milliseconds(250))
            }
        }

        /// One connection's life. Inlined into the endless loop above, it hangs the optimiser of Swift 6.3.
        @inline(never)
        private func stand(warned: inout Set<String>) throws(StoreError) {
            let writer = try PostgresWriter(address)
            for warning in try writer.unsafeSettings() where warned.insert(warning).inserted {
                log.write(.warning, warning)
            }
            try standBy(with: writer)
            let (reader, lineage) = (try PostgresReader(address), try writer.lineage())
            try confirming { () throws(StoreError) in try writer.confirmLead() }
            events.post(.leading(reader: reader, lineage: lineage))
            lead(with: consume writer)
        }

        private func standBy(with writer: PostgresWriter) throws(StoreError) {
            while try !writer.tryToLead(advertising: advertised) {
                let (leader, row, head) = try writer.observeLeader()
                events.post(
                    .following(leader: leader, store: (try? row.map(Identity.init))?.store ?? Bytes(), head: head))
                SystemClock.sleep(.milliseconds(250))
            }
        }

        /// Returns once the node has given the store up, so that no order of this term can reach the next.
        private func lead(with leader: consuming PostgresWriter) {
            var writer: PostgresWriter? = consume leader
            while true {
                let received = orders.wait(.seconds(1))
                if received.contains(where: { if case .resign = $0 { true } else { false } }) { return }
                guard let current = writer else { continue }
                do throws(StoreError) {
                    if case .commit(let commit) = received.first {
                        try confirming { () throws(StoreError) in try current.commit(commit) }
                        events.post(.committed(nil))
                    } else {
                        try confirming { () throws(StoreError) in try current.confirmLead() }
                    }
                } catch {
                    events.post(received.isEmpty ? .lost(error) : .committed(error))
                    writer = nil
                }
            }
        }

        private func confirming(_ exchange: () throws(StoreError) -> Void) throws(StoreError) {
            let began = SystemClock.uptime
            try exchange()
            confirmedAt.store(began, ordering: .relaxed)
        }
    }

    let name: String
    let bytesOnDisk: Int64? = nil
    /// The reader that the node leads with.
    weak var reader: PostgresReader?
    private let candidate: Candidate

    init(_ address: DatabaseAddress, advertising endpoint: String, events: Mailbox<StoreEvent>, log: Log)
        throws(SystemError)
    {
        let candidate = try Candidate(address: address, advertised: endpoint, events: events, log: log)
        name = "\(address), schema \(address.schema)"
        self.candidate = candidate
        startThread(named: "store") { candidate.run() }
    }

    /// A leader that was frozen or cut off may have been replaced, and what it remembers would then be stale.
    var hasLapsed: Bool {
        let silence = Duration.microseconds(SystemClock.uptime - candidate.confirmedAt.load(ordering: .relaxed))
        return reader?.isBroken == true || silence > PostgresWriter.lease - .seconds(1)
    }

    func commit(_ commit: Commit, isAlone: Bool) -> StoreEvent? {
        candidate.orders.post(.commit(commit))
        return nil
    }

    func resign() -> Bool {
        candidate.orders.post(.resign)
        return true
    }

    /// The lead passes on when the process ends, and its connection with it.
    func close(log: Log) {}
}
