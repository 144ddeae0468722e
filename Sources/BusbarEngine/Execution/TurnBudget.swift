/// How much of the thread one turn's commands may take before the sockets and the store get their share.
struct TurnBudget {
    private let began: Int64
    private var started = 0
    private var followUps = 0
    private(set) var isSpent = false

    private static let commandLimit = 1024
    /// Follow-ups come by the thousand without anyone asking, and a client's command waits for several turns.
    private static let followUpLimit = 256
    private static let microseconds: Int64 = 2000
    /// Reading the clock costs too much to do after every small command, and a run of quick ones is better not cut
    /// short. So they are timed in runs, and each is allowed this much.
    private static let smallCommands = (run: 16, microseconds: Int64(250))
    /// A command whose data and state together are past this is timed alone.
    static let largeBytes = 4096

    init(began: Int64) {
        self.began = began
    }

    /// Whether it is clients' turn to go before follow-ups. Those go first three times in four, so that flows end
    /// faster than clients can begin them.
    var favoursClients: Bool { started % 4 == 0 }

    /// Counts a request or follow-up that is about to be looked at.
    @inline(__always)
    mutating func count(uptime: () -> Int64) {
        started += 1
        guard started % Self.smallCommands.run == 0 else { return }
        let allowed = Self.microseconds + Int64(started) * Self.smallCommands.microseconds
        if started >= Self.commandLimit || uptime() - began > allowed { isSpent = true }
    }

    /// Hears that what was counted last is a follow-up.
    mutating func noteFollowUp() {
        followUps += 1
        if followUps >= Self.followUpLimit { isSpent = true }
    }

    /// Hears that something which may have been costly is done. If it was very costly, returns until when its sender
    /// should sit out. Another's command takes several turns to be read, run, committed and answered, and would
    /// otherwise wait for one such request in each.
    mutating func check(uptime: Int64) -> Int64? {
        let spent = uptime - began
        if spent > Self.microseconds { isSpent = true }
        return spent > 4 * Self.microseconds ? uptime + spent / 4 : nil
    }
}
