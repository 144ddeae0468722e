import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// What lasts as long as the process, whether or not it has a store to lead with.
final class NodeContext {
    unowned let environment: any Environment
    let registry: Registry
    let statistics = Statistics()
    let accounts: RequestAccounts
    let coders = Coders(areReused: true)
    let executor: EngineExecutor
    /// The uptime at which the process started.
    let started: Int64
    var failures = FailureLog()
    /// For each plugin, those to which its workers have sent follow-ups.
    private(set) var workerRoutes: [Bytes: Set<Bytes>] = [:]
    private(set) var settings: Settings
    private(set) var catalog: PluginCatalog
    /// Counts the settings that there have been, so that a command can tell whether its checks still hold.
    private(set) var settingsVersion = 1
    /// The uptime at the last `readUptime`.
    private(set) var uptime: Int64
    /// Requests mostly come in runs from one caller.
    private var lastCaller: (any Caller)?
    private var lastClient = Client.nobody

    init(registry: Registry, settings: Settings, environment: any Environment, wake: @escaping @Sendable () -> Void) {
        self.registry = registry
        self.settings = settings
        self.environment = environment
        accounts = RequestAccounts(statistics: statistics)
        catalog = PluginCatalog(registry: registry, settings: settings, accounts: accounts)
        executor = EngineExecutor(wake: wake)
        started = environment.uptime
        uptime = started
    }

    func apply(_ new: Settings) {
        settings = new
        settingsVersion += 1
        lastCaller = nil
        catalog = PluginCatalog(registry: registry, settings: new, accounts: accounts)
    }

    func noteWorkerRoute(from source: Bytes, to target: Bytes) {
        guard workerRoutes[source]?.contains(target) != true, let plugin = catalog[target] else { return }
        workerRoutes[source.detached(), default: []].insert(plugin.name)
    }

    func readUptime() { uptime = environment.uptime }

    func log(_ level: LogLevel, _ message: String) { environment.log(level, message) }

    /// A caller's rights as they are now.
    @inline(__always)
    func client(of caller: any Caller) throws(Fault) -> Client {
        lastCaller === caller ? lastClient : try lookUp(caller)
    }

    @inline(never)
    private func lookUp(_ caller: any Caller) throws(Fault) -> Client {
        guard let client = settings.access.client(for: caller.credential) else {
            throw Fault(.forbidden, "This connection is not, or is no longer, a listed client.")
        }
        lastCaller = caller
        lastClient = client
        return client
    }

    /// Like `client`, for deciding what a reply may show.
    func reader(_ caller: any Caller) -> Client { settings.access.client(for: caller.credential) ?? .nobody }

    /// What a caller may be told of an error. The rest goes to the log, as a failure of `subject`.
    func fault(for error: any Error, in subject: @autoclosure () -> String) -> Fault {
        switch error {
        case let fault as Fault:
            return fault
        case let error as StoreError where error.kind != .damaged:
            log(.error, "The store could not be read: \(error)")
            return Fault(.unavailable, "The store is not available.")
        default:
            log(.error, "\(subject()) failed: \(error)")
            return Fault(.internal, "The command failed. The daemon's log has the details.")
        }
    }
}
