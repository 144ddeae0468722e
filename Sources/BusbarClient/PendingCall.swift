import BusbarJSON
import BusbarSystem

/// What the attempts at one call have come to so far.
struct PendingCall {
    private enum Stage {
        /// It goes out as soon as there is a connection.
        case unsent
        case out
        case pausing(until: Deadline)
    }

    let call: Call
    private(set) var lastError: BusError?
    /// How many attempts have been answered with an error that invites another.
    private(set) var refusals = 0
    private var stage = Stage.unsent
    private var deadline: Deadline
    /// Whether its time has yet to begin to run, as that of a series' call does not while it is behind others.
    private var awaitsTurn: Bool
    /// Whether the latest attempt went out before then.
    private var wasSentAhead = false
    /// The uptime at the first attempt.
    private var firstSent: Int64?
    /// Whether an attempt may have taken effect.
    private var mayHaveRun = false
    /// Whether a use case may have begun on an attempt, and touched the outside world, though nothing was stored.
    private var mayHaveBegun = false

    /// How long past its deadline a call that is out waits for the daemon to say what became of it.
    private static let grace = Duration.milliseconds(250)

    init(_ call: Call) {
        self.call = call
        deadline = call.deadline
        awaitsTurn = call.turnTimeout != nil
    }

    var isOut: Bool { if case .out = stage { true } else { false } }
    var isPausing: Bool { if case .pausing(let end) = stage { !end.hasPassed } else { false } }
    var isDueAgain: Bool { if case .pausing(let end) = stage { end.hasPassed } else { false } }

    var isOverdue: Bool {
        guard !awaitsTurn else { return false }
        guard case .out = stage else { return deadline.hasPassed }
        return deadline.moved(by: Self.grace).hasPassed
    }

    /// The error to end with, if it is the whole truth. One that says "not run" is that only if every attempt got one.
    var conclusiveError: BusError? {
        if lastError?.code == .unknownOutcome { return lastError }
        if case .out = stage { return nil }
        return mayHaveRun ? nil : lastError
    }

    /// Returns the text to send, unless the call's time is over.
    mutating func beginAttempt(after earlier: String? = nil) -> Bytes? {
        if awaitsTurn, let timeout = call.turnTimeout { deadline = Deadline(after: timeout) }
        wasSentAhead = awaitsTurn
        guard !deadline.hasPassed else { return nil }
        let now = SystemClock.uptime
        let first = firstSent ?? now
        firstSent = first
        stage = .out
        return call.request.text(deadline: deadline, age: mayHaveRun ? .microseconds(now - first) : nil, after: earlier)
    }

    /// Hears that no earlier call for its entity is unanswered.
    mutating func takeTurn() {
        if exchange(&awaitsTurn, with: false), let timeout = call.turnTimeout { deadline = Deadline(after: timeout) }
    }

    /// Returns whether the error only comes of its having been sent ahead of its turn. It can then go again at once.
    mutating func takeBack(after error: BusError) -> Bool {
        guard error.code == .outOfOrder && call.request.isChainable || error.code == .expired && wasSentAhead else {
            return false
        }
        stage = .unsent
        return true
    }

    /// What to say if it is not sent again, since an earlier call of its series has yet to succeed.
    var stalledError: BusError {
        guard !mayHaveRun else {
            return BusError(.noAnswer, "The command was sent, and its outcome is not known.", id: call.id)
        }
        return BusError(.unavailable, "An earlier command has yet to succeed.", reason: BusError.stalled, id: call.id)
    }

    mutating func loseConnection() {
        guard case .out = stage else { return }
        mayHaveRun = true
        stage = .unsent
    }

    mutating func retryLater(after error: BusError) {
        if error.code == .unknownOutcome { mayHaveRun = true }
        if error.code.rawValue == "unavailable" || error.code.rawValue == "internal" { mayHaveBegun = true }
        // A later error may say "not run", although an earlier attempt has left that open.
        if lastError?.code != .unknownOutcome { lastError = error }
        refusals += 1
        stage = .pausing(until: Deadline(after: .milliseconds(Int.random(in: 15...25) << min(refusals - 1, 5))))
    }

    /// The error as the caller is to see it. An expiry that only the client's own time-out asked for is a time-out.
    func explain(_ error: BusError) -> BusError {
        guard error.code == .expired else { return error }
        if mayHaveRun || mayHaveBegun {
            let last = lastError.map { " The daemon said of it: \($0.message)" } ?? ""
            let message =
                "The command was not applied in time, and never will be. An earlier attempt may have begun.\(last)"
            return BusError(deadline.hasPassed ? .noAnswer : .expired, message, id: call.id)
        }
        guard deadline.hasPassed else { return error }
        let message = "The daemon is up, but the command did not begin in time, and never will. It may have no worker."
        return BusError(.noAnswer, message, id: call.id)
    }
}
