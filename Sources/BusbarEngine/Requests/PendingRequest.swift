import BusbarJSON
import BusbarProtocol

/// A request from its arrival to its reply. Every reply leaves through it, which is how it keeps two promises: the
/// request is answered once, and no error but `unknown_outcome` is sent for one that may have stored something.
final class PendingRequest {
    private enum State {
        case open
        /// It has caused or repeats a record, the earliest of which has this position.
        case stored(position: Int64)
        case answered
    }

    private final class Replay {
        let request: Request

        init(_ request: Request) {
            self.request = request
        }
    }

    let caller: any Caller
    /// The uptime at which it came.
    let arrival: Int64
    let expiry: Expiry?
    let waitsForFlow: Bool
    /// The id that an error carries, if there is one.
    private(set) var id: Bytes
    /// Set while it has been passed to another bus, which may act on it.
    var isAway = false
    private let account: RequestAccount
    /// The bytes that it counts for against the limits on waiting.
    private var charge: Int
    private var state = State.open
    private var replay: Replay?

    /// What a request costs in memory besides its text.
    static let overhead = 768

    @inline(__always)
    init(_ request: borrowing Request, from caller: any Caller, arrival: Int64, account: RequestAccount) {
        self.caller = caller
        self.arrival = arrival
        self.account = account
        expiry = Expiry(at: request.expires, after: request.expiresMilliseconds, arrival: arrival)
        waitsForFlow = request.waitsForFlow
        id = request.id
        charge = request.size + Self.overhead
        account.add(bytes: charge, requests: 1)
    }

    /// Whether the memory that it is charged for is within the limits.
    var fitsBudget: Bool { account.hasRoom(for: 0) }

    /// Whether what has been charged since requests were let in, such as their states, has gone well past the limits.
    var isOverdrawn: Bool { !account.hasRoom(for: -Limit.waitingBytes / 8) }

    /// Whether so much is waiting that inputs without a reply are paused, or soon will be.
    var isCrowded: Bool { !account.hasRoom(for: RequestAccount.keptFromInputs + Limit.waitingBytes / 16) }

    var isStored: Bool { if case .stored = state { true } else { false } }

    /// The request, if it only reads and so could be run again by another engine.
    var replayable: Request? { replay?.request }

    func allowReplay(of request: Request) { replay = Replay(request) }

    /// Gives it the id that the daemon has made for it.
    func name(_ made: Bytes) {
        if id.isEmpty { id = made }
    }

    /// Charges it for memory that is held while it waits.
    func charge(bytes: Int) {
        charge += bytes
        account.add(bytes: bytes)
    }

    /// Lets go of so many bytes of its body, for a request that is going to wait and needs only its id.
    func releaseBody(bytes: Int) {
        id = id.detached()
        charge(bytes: -bytes)
    }

    /// Notes that a record has been appended for it, or is the outcome that it repeats.
    @inline(__always)
    func noteRecord(at position: Int64) {
        switch state {
        case .open: state = .stored(position: position)
        case .stored(let earlier): state = .stored(position: min(earlier, position))
        case .answered: preconditionFailure("A record was stored for a request that had been answered.")
        }
    }

    /// Hears that no record after this position has reached the store, or ever will.
    func forgetRecords(after position: Int64) {
        if case .stored(let first) = state, first > position { state = .open }
    }

    /// The error that is true of this request, given one that is true of a request which stored nothing.
    func truthful(_ fault: Fault) -> Fault {
        guard isStored || isAway, fault.code != .unknownOutcome else { return fault }
        return Fault(.unknownOutcome, "\(fault.message) The request may have taken effect. Send it again, with its id.")
    }

    /// Sends the reply, which is lent. Returns whether it could be delivered.
    @discardableResult @inline(__always)
    func answer(_ reply: Bytes, error: ErrorCode?, at uptime: Int64) -> Bool {
        if case .answered = state { preconditionFailure("A request was answered twice.") }
        assert(!isStored || [nil, .refused, .unknownOutcome].contains(error), "The error denies a stored record.")
        state = .answered
        account.close(bytes: charge, error: error, microseconds: uptime - arrival)
        return caller.receive(reply)
    }

    /// Ends it for a newer request's sake, which is counted as no outcome.
    func supersede() {
        guard case .open = state else { preconditionFailure("A request was superseded that had an outcome.") }
        state = .answered
        account.add(bytes: -charge, requests: -1)
        _ = caller.receive(Fault.supersededReply)
    }

    func fail(_ fault: Fault, at uptime: Int64) {
        let told = truthful(fault)
        answer(told.reply(id: id), error: told.code, at: uptime)
    }
}
