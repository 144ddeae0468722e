import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// A command that is waiting for a worker's report.
final class WorkerTask {
    /// Whether a task may go to a worker now.
    enum Permission {
        case granted(expires: Timestamp?)
        /// It is not offered again unless its owner says so.
        case withheld
    }

    /// How the engine has a say in the tasks of its commands.
    protocol Owner: AnyObject {
        /// Asked before each hand-out.
        func clearHandOut(of command: AnyObject) -> Permission
        /// Told when the task goes to a worker, and when it comes back without a report.
        func didChangeHands(_ command: AnyObject)
        /// Asked when no worker has reported in time.
        func outwaitsWorkers(_ command: AnyObject) -> Bool
    }

    let description: TaskDescription
    /// The time that the worker was given whose report has settled it.
    private(set) var reportedTime: Timestamp?
    /// The uptime from which its wait for a first worker counts.
    let waitingSince: Int64
    private let queue: LeaseQueue<WorkerTask>
    private let deadlines: DeadlineQueue
    private var entry: LeaseQueue<WorkerTask>.Entry!
    /// Set while it is open.
    private var parties: (owner: any Owner, command: AnyObject)?
    private var waiter: ((Result<UseCaseOutcome, any Error>) -> Void)?
    /// What has settled it before anyone was waiting.
    private var earlyResult: Result<UseCaseOutcome, any Error>?
    /// The time that was given with each token. Most tasks have only one.
    private var latestTime: (token: Bytes, time: Timestamp)?
    private var earlierTimes: [(token: Bytes, time: Timestamp)] = []
    /// The uptime by which a worker must have reported. It needs an alarm only if the first lease does not end sooner.
    private var reportDue: Int64 = .max
    private var reportDeadline: DeadlineQueue.Alarm?
    /// The request that has reported on it, and waits to hear what became of that.
    private var reporter: (poll: WorkerPoll, token: Bytes)?
    /// The hand-outs before it last started over.
    private var earlierHandOuts = 0

    /// A task that has been out so often may be what ends its workers, and does not start over.
    private static let handOutLimit = 3

    /// Puts the task on offer.
    init(
        _ description: TaskDescription, of command: AnyObject, owner: any Owner, waitingSince: Int64,
        queue: LeaseQueue<WorkerTask>,
        deadlines: DeadlineQueue
    ) {
        self.description = description
        self.waitingSince = waitingSince
        self.queue = queue
        self.deadlines = deadlines
        parties = (owner, command)
        entry = queue.add(self)
    }

    var isOpen: Bool { entry.hasItem }

    /// Whether a worker has had it, and so may have begun.
    var wasHandedOut: Bool { entry.leases > 0 }

    var isLeased: Bool { entry.isLeased }

    private var handOuts: Int { earlierHandOuts + entry.leases }

    /// Hears that the entity has been repaired.
    func replaceState(with state: EncodedState?, version: Int64) {
        precondition(!wasHandedOut, "A worker has the old state.")
        description.replaceState(with: state, version: version)
    }

    /// Has the report, or whatever else ends the wait, passed on.
    func whenSettled(_ waiter: @escaping (Result<UseCaseOutcome, any Error>) -> Void) {
        if let earlyResult { waiter(earlyResult) } else { self.waiter = waiter }
    }

    /// Offers it again, if it was withheld.
    func offerAgain() { queue.offer(entry) }

    /// Appends a task that the queue has set aside to a worker's list, if its owner agrees, and returns its token.
    /// `beginLease` returns what to call when the lease is over.
    func handOut(
        to worker: Client, under settings: Settings.Workers, at time: Timestamp, in list: inout Buffer,
        beginLease: () -> () -> Void
    ) -> Bytes? {
        guard let (owner, command) = parties, case .granted(let expires) = owner.clearHandOut(of: command) else {
            return nil
        }
        let token = queue.lease(entry, for: settings.lease, whenOver: beginLease())
        let time = description.time ?? time
        if let earlier = exchange(&latestTime, with: (token, time)) { earlierTimes.append(earlier) }
        description.append(token: token, handOuts: handOuts, time: time, expires: expires, for: worker, to: &list)
        if entry.leases == 1 {
            reportDue = deadlines.moment(after: settings.timeout)
            if settings.timeout <= settings.lease { awaitReport() }
        }
        owner.didChangeHands(command)
        return token
    }

    private func awaitReport() {
        reportDeadline = reportDeadline ?? deadlines.at(reportDue) { [self] in timeOut() }
    }

    /// Fails it, or has it start over: its tokens become stale, and it waits as for a first worker.
    private func timeOut() {
        guard let (owner, command) = parties, handOuts < Self.handOutLimit, owner.outwaitsWorkers(command)
        else { return settle(.failure(ReportTimeout())) }
        earlierHandOuts = handOuts
        deadlines.cancel(reportDeadline.take())
        (latestTime, earlierTimes) = (nil, [])
        queue.remove(entry)
        entry = queue.add(self)
        owner.didChangeHands(command)
    }

    /// Undoes a hand-out that its worker never got, or has passed. Returns `false` if the token has been replaced.
    @discardableResult
    func takeBack(_ token: Bytes) -> Bool {
        guard let (owner, command) = parties, queue.undoLease(under: token) else { return false }
        latestTime = earlierTimes.popLast()
        if !wasHandedOut { deadlines.cancel(reportDeadline.take()) }
        owner.didChangeHands(command)
        return true
    }

    /// Starts its lease afresh. Returns `false` if the token has been replaced.
    func extend(_ token: Bytes, for lease: Duration, beginLease: () -> () -> Void) -> Bool {
        guard let (owner, command) = parties, latestTime?.token == token else { return false }
        awaitReport()
        defer { owner.didChangeHands(command) }
        return queue.extendLease(under: token, for: lease, whenOver: beginLease())
    }

    func leaseDidLapse() {
        guard let (owner, command) = parties else { return }
        guard deadlines.now < reportDue else { return timeOut() }
        awaitReport()
        owner.didChangeHands(command)
    }

    /// Ends the wait with a worker's report.
    func settle(_ result: borrowing Result<UseCaseOutcome, any Error>, reportedBy poll: WorkerPoll, under token: Bytes)
    {
        poll.beginReport()
        guard let given = latestTime?.token == token ? latestTime : earlierTimes.last(where: { $0.token == token })
        else {
            preconditionFailure("A task was reported on under a token that it never had.")
        }
        reporter = (poll, given.token)
        reportedTime = given.time
        settle(result)
    }

    /// Ends the wait. Any later report is stale.
    func settle(_ result: borrowing Result<UseCaseOutcome, any Error>) {
        guard parties.take() != nil else { return }
        queue.remove(entry)
        deadlines.cancel(reportDeadline.take())
        if let waiter = waiter.take() { waiter(result) } else { earlyResult = copy result }
    }

    /// Hears that the command is over, and tells the request that reported on it.
    func finish(_ ending: CommandEnding) {
        if isOpen { settle(.failure(CancellationError())) }
        if let (poll, token) = reporter.take() { poll.endReport(under: token, ending) }
    }
}

/// How a command ended, as far as a worker that reported on it needs to know.
enum CommandEnding {
    case recorded(position: Int64)
    /// It failed, and nothing was stored.
    case failed
    /// It was ended from outside, whatever its use case made of it.
    case cancelled
}

/// A worker had the task, and did not report in time.
struct ReportTimeout: Error {}
