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

    /// The names of the timers that it cancels or replaces, or `nil` for all.
    var cancelledNames: [Bytes]? { cancelsAll ? nil : cancels + sends.map(\.name).filter { !$0.isEmpty } }
}

/// A timer as its name finds it.
struct NamedTimer {
    let nameKey: Bytes
    let ticket: Ticket
    let isParked: Bool
    /// The row key of the entity that it is aimed at, unless that is its owner.
    let target: Bytes

    /// Reads the row of its name.
    init(nameKey: Bytes, value: Bytes, isParked: Bool) throws(StoreError) {
        self.nameKey = nameKey
        self.isParked = isParked
        ticket = try Ticket(key: value)
        target = value.slice(from: 17)
    }

    init(_ timer: FollowUp, isParked: Bool = false) {
        nameKey = timer.nameKey
        ticket = timer.ticket
        target = timer.target == timer.source ? Bytes() : timer.target
        self.isParked = isParked
    }

    var row: Bytes { ticket.key(in: .followUps) + target }

    var indexKeys: [Bytes] {
        let isSchedule = nameKey[1] != Table.entities.rawValue
        // A schedule of format 1 has no target here until it is indexed.
        guard isSchedule ? !target.isEmpty : isParked || !target.isEmpty else { return [] }
        let source = isSchedule ? Bytes() : nameKey.slice(1..<(nameKey.firstIndex(of: 0) ?? nameKey.count))
        return FollowUpIndex.keys(
            ticket: ticket, source: source, target: target.isEmpty ? source : target, isNamed: true, isParked: isParked)
    }
}

/// One thing that happens to a follow-up. The rows, the flows and the queue each follow from a list of these.
enum FollowUpTransition {
    case add(FollowUp)
    /// It was pending, and has ended.
    case finish(FollowUp)
    case cancel(NamedTimer)
    /// It has failed or crashed, and stays pending.
    case update(FollowUp)
    case park(FollowUp)
    /// With `restartsFlow`, its flow may take as many steps again.
    case unpark(FollowUp, restartsFlow: Bool)
    /// It was parked, and is dropped.
    case discard(FollowUp)
    /// Its sender has been erased, and is to hear nothing of it.
    case forgetReply(FollowUp, isParked: Bool)
    /// A schedule's parked firing makes way for a later one.
    case dropParked(Ticket, target: Bytes)
}
