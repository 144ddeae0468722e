import BusbarJSON
import BusbarKit
import BusbarStore

/// What a command asks of timers and follow-ups.
struct FollowUpChanges {
    var sends: [Outgoing] = []
    /// The names of the entity's timers to cancel.
    var cancels: [Bytes] = []
    var cancelsAll = false

    var isEmpty: Bool { sends.isEmpty && cancels.isEmpty && !cancelsAll }
}

/// A timer as its name finds it.
struct NamedTimer {
    let nameKey: Bytes
    let ticket: Ticket
    let isParked: Bool
}

/// One thing that happens to a follow-up. The rows, the flows and the queue each follow from a list of these.
enum FollowUpTransition {
    case add(FollowUp)
    /// It has succeeded or was refused.
    case finish(FollowUp)
    case cancel(NamedTimer)
    /// It has failed or crashed, and stays pending.
    case update(FollowUp)
    case park(FollowUp)
    /// With `restartsFlow`, its flow may take as many steps again.
    case unpark(FollowUp, restartsFlow: Bool)
    case discard(FollowUp)
    /// A schedule's parked firing makes way for a later one.
    case dropParked(key: Bytes)
}
