import BusbarProtocol
import BusbarStore

/// Finds the follow-up that keeps crashing the process, without blaming those that merely ran beside it.
///
/// Whatever is running at a crash gets a mark. One that is a mark short of being parked runs with no other follow-up,
/// so the last mark can only be its own.
struct FollowUpCrashGuard {
    private let notes: (any CrashNotes)?
    /// The attempts that are in a plugin's code, each with the place of its note.
    private var running: [ObjectIdentifier: Int?] = [:]
    private var isolatedAttempt: Attempt?
    private var suspects = Queue<Attempt>()

    init(notes: (any CrashNotes)?) {
        self.notes = notes
    }

    /// Whether follow-ups that are under no suspicion may start.
    var admitsOthers: Bool { isolatedAttempt == nil && suspects.isEmpty }

    var hasSuspectReady: Bool { isolatedAttempt == nil && !suspects.isEmpty && running.isEmpty }

    /// Keeps the attempt for later and returns `true`, if it must run alone.
    mutating func detains(_ attempt: Attempt) -> Bool {
        guard attempt.followUp.crashes == Int64(Limit.crashes - 1) else { return false }
        suspects.append(attempt)
        return true
    }

    mutating func nextSuspect() -> Attempt? {
        guard hasSuspectReady else { return nil }
        isolatedAttempt = suspects.popFirst()
        return isolatedAttempt
    }

    /// Notes that a plugin's code is about to run for this attempt.
    mutating func enter(_ attempt: Attempt) {
        guard running.index(forKey: ObjectIdentifier(attempt)) == nil else { return }
        running.updateValue(notes?.note(.followUp(attempt.followUp.ticket)), forKey: ObjectIdentifier(attempt))
    }

    mutating func leave(_ attempt: Attempt) {
        if isolatedAttempt === attempt { isolatedAttempt = nil }
        if case let place?? = running.removeValue(forKey: ObjectIdentifier(attempt)) { notes?.erase(place) }
    }
}
