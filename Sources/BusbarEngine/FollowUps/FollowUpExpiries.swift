import BusbarStore

/// Tells when the follow-ups that are waiting in memory expire, a few at a time.
final class FollowUpExpiries {
    private let runtime: EngineRuntime
    private var alarms: [Ticket: DeadlineQueue.Alarm] = [:]
    private var expired = Queue<Ticket>()
    private var onExpiry: (Ticket) -> Void = { _ in }

    private static let mostAtOnce = 256

    init(runtime: EngineRuntime) {
        self.runtime = runtime
    }

    /// `action` is called only while records may be appended.
    func whenExpired(_ action: @escaping (Ticket) -> Void) { onExpiry = action }

    func watch(_ followUp: FollowUp) {
        guard let moment = runtime.expiry(of: followUp) else { return }
        let ticket = followUp.ticket
        forget(ticket)
        alarms[ticket] = runtime.deadlines.at(moment) { [unowned self] in
            alarms[ticket] = nil
            expired.append(ticket)
            if expired.count == 1 { report(after: .zero) }
        }
    }

    func forget(_ ticket: Ticket) {
        if !alarms.isEmpty { runtime.deadlines.cancel(alarms.removeValue(forKey: ticket)) }
    }

    private func report(after pause: Duration) {
        runtime.deadlines.after(pause) { [unowned self] in
            guard runtime.phase == .serving else { return report(after: .milliseconds(100)) }
            for _ in 0..<Self.mostAtOnce {
                guard let ticket = expired.popFirst() else { return }
                onExpiry(ticket)
            }
            if !expired.isEmpty { report(after: .zero) }
        }
    }
}

extension EngineRuntime {
    /// The first uptime at which the follow-up has expired, if it ever does.
    func expiry(of followUp: FollowUp) -> Int64? {
        !followUp.canExpire ? nil : deadlines.now + max((followUp.expiry + 1) * 1000 - clock.steady.microseconds, 0)
    }
}
