import BusbarEngine
import BusbarSystem

/// Counts and logs the inputs that cannot be run and have nobody to be told so.
struct Rejections {
    let statistics: Statistics
    let log: Log

    func note(from source: String, _ reason: String, about subject: Statistics.Subject? = nil) {
        statistics.countRejection(from: source, reason, subject: subject, at: SystemClock.time)
        log.write(.warning, "Rejected an input from \(source): \(reason)")
    }
}
