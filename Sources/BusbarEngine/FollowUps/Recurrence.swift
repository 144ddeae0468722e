/// The beat of a repeating schedule. All times are milliseconds on the schedule's own clock.
struct Recurrence {
    let interval: Int64

    /// The first beat after `now`, so that those which were missed are skipped.
    func next(after due: Int64, now: Int64) -> Int64 {
        due + (max(now - due, 0) / interval + 1) * interval
    }

    /// The beat to go on with after the clock has been set back. It leaves the wait nearest to one interval, so a
    /// quick schedule does not stop, and a daily one does not fire twice for a step of an hour.
    func resumed(due: Int64, now: Int64) -> Int64 {
        due - (max(due - now - interval, 0) + interval / 2) / interval * interval
    }
}
