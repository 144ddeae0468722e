import BusbarCron
import BusbarJSON
import BusbarStore

/// When a repeating schedule fires after the firing that it has. All times are milliseconds on the schedule's own
/// clock.
struct Recurrence {
    private enum Rule {
        case interval(Int64)
        case cron(Cron, lastDue: Int64)
    }

    private let rule: Rule
    private let due: Int64

    private static let day: Int64 = 86_400_000

    /// Fails if it does not repeat, or its zone is not in this machine's database.
    init?(of schedule: FollowUp) {
        due = schedule.ticket.due
        if schedule.everyMilliseconds > 0 {
            rule = .interval(schedule.everyMilliseconds)
        } else if !schedule.cron.isEmpty, let cron = Cron(expression: schedule.cron, zone: schedule.zone) {
            rule = .cron(cron, lastDue: schedule.lastDue)
        } else {
            return nil
        }
    }

    /// The first firing after `now`, so that those which were missed are skipped.
    func next(now: Int64) -> Int64? {
        switch rule {
        case .interval(let interval): due + (max(now - due, 0) / interval + 1) * interval
        case .cron(let cron, _): cron.next(from: max(now, due) + 1)
        }
    }

    /// The firing to go on with after the clock has been set back.
    func resumed(now: Int64) -> Int64 {
        switch rule {
        case .interval(let interval):
            // It leaves the wait nearest to one interval, so a quick schedule does not stop, and a daily one does not
            // fire twice for a step of an hour.
            return due - (max(due - now - interval, 0) + interval / 2) / interval * interval
        case .cron(let cron, let lastDue):
            // A clock that was far ahead has skipped firings which are yet to come. None up to the last fires again.
            return cron.next(from: max(now, lastDue) + 1).flatMap { due - $0 > Self.day ? $0 : nil } ?? due
        }
    }
}
