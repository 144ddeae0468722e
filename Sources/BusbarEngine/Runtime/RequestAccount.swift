import BusbarProtocol

/// A limit on the memory that unanswered requests may hold.
final class MemoryBudget {
    private let limit: Int
    private(set) var bytes = 0
    /// How many requests hold a part of it.
    private(set) var requests = 0

    init(limit: Int) {
        self.limit = limit
    }

    func hasRoom(for extra: Int) -> Bool { bytes &+ extra <= limit }

    func add(bytes extra: Int, requests more: Int = 0) {
        bytes &+= extra
        requests &+= more
        assert(bytes >= 0 && requests >= 0, "More was given back than was taken.")
    }
}

/// Where the requests for one plugin, or for the bus itself, are charged and counted. It outlasts reloads.
final class RequestAccount {
    let tally: Statistics.Tally
    private let own: MemoryBudget
    private let shared: MemoryBudget
    /// Set if the time to each reply is measured.
    private let statistics: Statistics?

    /// The room that inputs without a reply leave for the requests of clients, which cannot be paused.
    static let keptFromInputs = Limit.waitingBytes / 4

    init(tally: Statistics.Tally, limit: Int, within shared: MemoryBudget, timedBy statistics: Statistics?) {
        self.tally = tally
        self.own = MemoryBudget(limit: limit)
        self.shared = shared
        self.statistics = statistics
    }

    func hasRoom(for bytes: Int) -> Bool { own.hasRoom(for: bytes) && shared.hasRoom(for: bytes) }

    func add(bytes: Int, requests: Int = 0) {
        own.add(bytes: bytes)
        shared.add(bytes: bytes, requests: requests)
    }

    /// Counts the reply to a request that held so many bytes.
    func close(bytes: Int, error: ErrorCode?, microseconds: Int64) {
        add(bytes: -bytes, requests: -1)
        tally.count(error)
        statistics?.timeCommand(microseconds: max(microseconds, 0))
    }
}

/// The accounts of a node.
final class RequestAccounts {
    let busCommands: RequestAccount
    /// Batches wait as plugins' commands do, and must not take the room that workers need to ask for them.
    let batches: RequestAccount
    /// For requests that name no plugin that exists.
    let unattributed: RequestAccount

    private let statistics: Statistics
    private let pluginBudget = MemoryBudget(limit: Limit.waitingBytes)
    private let busBudget = MemoryBudget(limit: Limit.waitingBusBytes)
    private var plugins: [String: RequestAccount] = [:]

    init(statistics: Statistics) {
        self.statistics = statistics
        busCommands = RequestAccount(
            tally: statistics.busCommands, limit: Limit.waitingBusBytes, within: busBudget, timedBy: nil)
        batches = RequestAccount(
            tally: statistics.busCommands, limit: Limit.waitingBytes / 2, within: pluginBudget, timedBy: statistics)
        unattributed = RequestAccount(
            tally: statistics.unattributed, limit: Limit.waitingBytes / 2, within: pluginBudget, timedBy: statistics)
    }

    var bytes: Int { pluginBudget.bytes + busBudget.bytes }
    var unanswered: Int { pluginBudget.requests + busBudget.requests }

    /// One plugin may hold half of what all may.
    func account(of plugin: String) -> RequestAccount {
        if let known = plugins[plugin] { return known }
        let account = RequestAccount(
            tally: statistics.tally(for: plugin), limit: Limit.waitingBytes / 2, within: pluginBudget,
            timedBy: statistics)
        plugins[plugin] = account
        return account
    }
}
