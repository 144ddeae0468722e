import BusbarStore

/// Marks the commands and follow-ups that were running when the last process ended.
struct LastCrash {
    private let runtime: EngineRuntime
    private let followUps: FollowUps
    private let commands: CommandCrashGuard
    /// Of the marks' record, until that is durable.
    private var position: Int64?

    init(runtime: EngineRuntime, followUps: FollowUps, commands: CommandCrashGuard) {
        self.runtime = runtime
        self.followUps = followUps
        self.commands = commands
    }

    /// Nothing may run meanwhile, or another crash would lose the count.
    var isBeingRecorded: Bool { position != nil }

    mutating func record() {
        guard let suspects = runtime.context.environment.crashNotes?.suspects, !suspects.isEmpty else { return }
        var tickets = Set<Ticket>()
        var hashes = Set<UInt64>()
        for suspect in suspects {
            switch suspect {
            case .followUp(let ticket): tickets.insert(ticket)
            case .command(let hash): hashes.insert(hash)
            }
        }
        followUps.countCrashes(of: tickets)
        commands.countCrashes(of: hashes)
        position = runtime.ledger.journal.end.position
        didCommit()
    }

    mutating func didCommit() {
        guard let position, position <= runtime.ledger.journal.synced.position else { return }
        runtime.context.environment.crashNotes?.forgetSuspects()
        self.position = nil
    }
}
