import BusbarJSON
import BusbarPostgres
import BusbarStore
import BusbarSystem

/// A PostgreSQL store that several daemons name.
final class SharedStorage: Storage {
    let name: String
    let bytesOnDisk: Int64? = nil
    /// The reader that the node leads with.
    weak var reader: PostgresReader?
    private let candidate: Candidate

    init(
        _ address: DatabaseAddress, advertising endpoint: String, objectionIfEmpty: String?,
        events: Mailbox<StoreEvent>, log: Log
    )
        throws(SystemError)
    {
        let candidate = try Candidate(
            address: address, advertised: endpoint, objectionIfEmpty: objectionIfEmpty, events: events, log: log)
        name = "\(address), schema \(address.schema)"
        self.candidate = candidate
        startThread(named: "store") { candidate.run() }
    }

    /// A leader that was frozen or cut off for this long is about to be replaced.
    var hasLapsed: Bool {
        reader?.isBroken == true || candidate.timeSinceConfirmed > PostgresWriter.silenceLimit - .seconds(1)
    }

    var isLeadCertain: Bool { candidate.timeSinceConfirmed < Candidate.trustedTime }

    func commit(_ commit: Commit, isAlone: Bool) -> StoreEvent? {
        candidate.orders.post(.commit(commit))
        return nil
    }

    func resign() -> Bool {
        candidate.orders.post(.resign)
        return true
    }

    /// The lead would pass on anyway when the process ends. Saying so spares the next leader its wait.
    func close(log: Log) {
        guard reader != nil, let done = try? Doorbell() else { return }
        candidate.orders.post(.stop(done))
        done.wait(.milliseconds(500))
    }
}
