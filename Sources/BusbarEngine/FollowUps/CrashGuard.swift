import BusbarProtocol
import BusbarStore

/// Finds the follow-up that keeps crashing the process, without blaming those that merely ran beside it.
///
/// Whatever is running at a crash gets a mark. One that is a mark short of being parked runs with no other follow-up,
/// so the last mark can only be its own.
struct CrashGuard {
    private let notes: (any CrashNotes)?
    private var running = 0
    private var loner: Attempt?
    private var suspects = Queue<Job>()

    init(notes: (any CrashNotes)?) {
        self.notes = notes
    }

    /// Whether follow-ups that are under no suspicion may start.
    var admitsOthers: Bool { loner == nil && suspects.isEmpty }

    var hasSuspectReady: Bool { loner == nil && !suspects.isEmpty && running == 0 }

    /// Keeps the job for later and returns `true`, if it must run alone.
    mutating func detains(_ job: Job) -> Bool {
        guard job.attempt?.followUp.crashes == Int64(Limit.crashes - 1) else { return false }
        suspects.append(job)
        return true
    }

    mutating func nextSuspect() -> Job? {
        guard hasSuspectReady, let job = suspects.popFirst() else { return nil }
        if !job.isOver { loner = job.attempt }
        return job
    }

    /// Notes that a plugin's code is about to run for this attempt.
    mutating func enter(_ attempt: Attempt) {
        guard !attempt.isGuarded else { return }
        attempt.isGuarded = true
        attempt.note = notes?.note(attempt.followUp.ticket)
        running += 1
    }

    mutating func leave(_ attempt: Attempt) {
        if loner === attempt { loner = nil }
        guard attempt.isGuarded else { return }
        attempt.isGuarded = false
        if let note = attempt.note.take() { notes?.erase(note) }
        running -= 1
    }
}
