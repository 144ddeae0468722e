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
    }

    var isDueAgain: Bool { if case .pausing(let end) = stage { end.hasPassed } else { false } }

    var isOverdue: Bool {
        guard case .out = stage else { return call.deadline.hasPassed }
        return call.deadline.moved(by: Self.grace).hasPassed
    }

    /// The error to end with, if it is the whole truth. One that says "not run" is that only if every attempt got one.
    var conclusiveError: BusError? {
        if lastError?.code == .unknownOutcome { return lastError }
        if case .out = stage { return nil }
        return mayHaveRun ? nil : lastError
    }

    /// Returns the text to send, unless the call's time is over.
    mutating func beginAttempt() -> Bytes? {
        guard !call.deadline.hasPassed else { return nil }
        let now = SystemClock.uptime
        let first = firstSent ?? now
        firstSent = first
        stage = .out
        return call.request.text(deadline: call.deadline, age: mayHaveRun ? .microseconds(now - first) : nil)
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
            return BusError(call.deadline.hasPassed ? .noAnswer : .expired, message, id: call.id)
        }
        guard call.deadline.hasPassed else { return error }
        let message = "The daemon is up, but the command did not begin in time, and never will. It may have no worker."
        return BusError(.noAnswer, message, id: call.id)
    }
}
