import BusbarJSON
import BusbarStore

/// What the store's thread tells the engine's.
///
/// A reader is handed over, never shared: the store's thread does not touch it again.
enum StoreEvent: @unchecked Sendable {
    case leading(reader: any StoreReader, provenance: Provenance)
    case committed(StoreError?)
    /// Another daemon leads.
    case following(leader: String, bus: Bytes, store: Bytes, head: Int64)
    /// The store has failed or cannot be reached, or this daemon's lead has ended.
    case lost(StoreError)
}

/// A store behind a thread of its own, so that the next batch can run while the last one syncs.
protocol Storage: AnyObject {
    /// For the log.
    var name: String { get }
    /// The bytes that its files take, where that is known.
    var bytesOnDisk: Int64? { get }
    /// Whether the daemon must stop acting as the leader, without waiting to be told.
    var hasLapsed: Bool { get }
    /// Whether no other daemon can have committed yet.
    var isLeadCertain: Bool { get }

    /// Starts a commit, whose end comes as an event. Or, if a change of threads would cost more than it gains, makes
    /// the commit at once and returns that event.
    func commit(_ commit: Commit, isAlone: Bool) -> StoreEvent?

    /// Hears that the node has given up the store. Returns whether it will be offered again.
    func resign() -> Bool

    /// Tidies up for a clean stop. No commit is under way.
    func close(log: Log) throws(StoreError)
}

extension Log {
    func noteMigration(to format: Int64) { write(.info, "Migrating the store to format \(format).") }
}
