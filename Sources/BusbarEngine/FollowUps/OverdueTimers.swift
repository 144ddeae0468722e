import BusbarJSON
import BusbarStore

/// The named timers that Swift plugins' entities have set for themselves, which are due and have not yet run.
///
/// Such a timer ends a ttl or a lease. It runs before any later command or read of its entity, so that what has expired
/// is neither shown nor built on, however long the queue of timers is.
struct OverdueTimers {
    /// By plugin, and then by a hash of the entity.
    private var tickets: [Bytes: [UInt64: [Ticket]]] = [:]

    var isEmpty: Bool { tickets.isEmpty }

    /// Whether a timer is of that kind, given that its plugin is Swift's. One that has failed waits for its retry.
    static func covers(_ timer: FollowUp) -> Bool {
        guard !timer.name.isEmpty, !timer.isSchedule, timer.attempts == 0, timer.crashes == 0 else { return false }
        let source = Entity.name(ofRow: timer.source)
        return source.key == timer.key && source.plugin == timer.plugin
    }

    mutating func insert(_ ticket: Ticket, plugin: Bytes, target: UInt64) {
        tickets[tickets[plugin] == nil ? plugin.detached() : plugin, default: [:]][target, default: []].append(ticket)
    }

    mutating func remove(_ ticket: Ticket, target: UInt64) {
        for plugin in Array(tickets.keys) where tickets[plugin]?[target] != nil {
            let others = take(plugin: plugin, target: target).filter { $0 != ticket }
            for other in others { insert(other, plugin: plugin, target: target) }
        }
    }

    private mutating func take(plugin: Bytes, target: UInt64) -> [Ticket] {
        guard let found = tickets[plugin]?.removeValue(forKey: target) else { return [] }
        if tickets[plugin]?.isEmpty == true { tickets[plugin] = nil }
        return found
    }

    subscript(plugin: Bytes, target: UInt64) -> [Ticket] { tickets[plugin]?[target] ?? [] }

    func contains(plugin: Bytes, dueBy moment: Int64) -> Bool {
        tickets[plugin]?.values.contains { $0.contains { $0.due <= moment } } ?? false
    }
}
