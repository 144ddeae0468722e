import BusbarJSON
import BusbarKit
import BusbarProtocol

/// What lasts as long as the process, whether or not it has a store to lead with.
final class Bus {
    unowned let environment: any Environment
    let registry: Registry
    let statistics = Statistics()
    let coders = Coders(areReused: true)
    let strand: Strand
    private(set) var settings: Settings
    /// Counts the settings that there have been.
    private(set) var settingsVersion = 1
    /// The uptime at the start of this turn, or at the end of the last commit.
    var uptime: Int64

    private let started: Int64
    /// All plugins' waiting commands together. Each plugin has an account of its own too.
    private let waiting = Account(limit: Limit.waitingBytes)
    private let waitingForBus = Account(limit: Limit.waitingBusBytes)

    /// What a command costs in memory besides its text.
    private static let jobOverhead = 768

    init(registry: Registry, settings: Settings, environment: any Environment, wake: @escaping @Sendable () -> Void) {
        self.registry = registry
        self.settings = settings
        self.environment = environment
        strand = Strand(wake: wake)
        started = environment.uptime
        uptime = started
        registry.apply(settings, statistics: statistics)
    }

    func apply(_ new: Settings) {
        settings = new
        settingsVersion += 1
        registry.apply(new, statistics: statistics)
    }

    // MARK: Room

    /// Whether waiting commands hold half of what one plugin's may.
    var isHalfFull: Bool { waiting.bytes >= Limit.waitingBytes / 4 }

    /// Counts a client's command against the limits on waiting, or throws `busy`.
    func admit(_ job: Job) throws(Fault) {
        let bytes = job.request.size + Self.jobOverhead
        guard let plugin = job.plugin else {
            guard waitingForBus.hasRoom(for: bytes) else { throw Fault(.busy, "Too many bus commands are waiting.") }
            return charge(bytes, to: job)
        }
        guard plugin.account.hasRoom(for: bytes), waiting.hasRoom(for: bytes) else {
            throw Fault(.busy, "Too many commands are waiting for the plugin \(plugin.name).")
        }
        charge(bytes, to: job)
    }

    func charge(_ bytes: Int, to job: Job) {
        job.charge += bytes
        job.plugin?.account.add(bytes)
        (job.plugin == nil ? waitingForBus : waiting).add(bytes)
    }

    /// Frees a request's text, for one that is going to wait and needs only its id.
    func lighten(_ job: Job) {
        let freed = job.request.data.text.count
        job.request.command = CommandName(trusted: job.request.command.text.detached())
        (job.request.key, job.request.data, job.request.id) = (Bytes(), .emptyObject, job.request.id.detached())
        charge(-freed, to: job)
    }

    // MARK: Replies

    /// Gives a job its one reply, and counts it.
    func deliver(_ reply: Bytes, to job: Job, error: ErrorCode?) {
        charge(-job.charge, to: job)
        let isBusCommand = job.plugin == nil && job.request.command.isBusCommand
        statistics.count(error, in: isBusCommand ? nil : job.plugin?.tally ?? statistics.unattributed)
        if !isBusCommand { statistics.commandTimes.add(microseconds: max(uptime - job.arrival, 0)) }
        if job.caller?.receive(reply) == false { job.ifUndelivered?() }
    }

    func deliver(_ fault: Fault, to job: Job) {
        deliver(fault.reply(id: job.request.id), to: job, error: fault.code)
    }

    /// The rights of a job's sender as they are now.
    func client(of job: Job) throws(Fault) -> Client {
        guard let client = settings.access.client(for: job.caller?.credential ?? .anonymous) else {
            throw Fault(.forbidden, "This connection is not, or is no longer, a listed client.")
        }
        return client
    }

    // MARK: What a standby can answer too

    /// The counters, with the gauges at zero. An engine fills those in.
    var stats: JSON {
        var stats = statistics.json
        for gauge in ["pending", "timers", "parked"] { stats[gauge] = 0 }
        for table in ["consumers", "consumer_lag", "workers"] { stats[table] = [:] }
        stats["role"] = "standby"
        stats["uptime_ms"] = JSON((environment.uptime - started) / 1000)
        stats["waiting_bytes"] = JSON(waiting.bytes + waitingForBus.bytes)
        return stats
    }

    /// `announced` gives the commands that a plugin's workers have described.
    func describe<Failure>(announced: (Bytes) throws(Failure) -> [CommandDescription]) throws(Failure) -> JSON {
        let plugins = try registry.plugins.map { plugin throws(Failure) -> JSON in
            var commands: [CommandDescription]
            if case .swift(let host) = plugin.service {
                commands = host.commands
            } else {
                let known = try announced(plugin.name)
                commands = plugin.offered?.map { name in known.first { $0.name == name } ?? .init(name: name) } ?? known
            }
            let described = commands.map { command -> JSON in
                var json: JSON = [
                    "name": .string(command.name.string), "summary": .string(command.summary), "schema": command.schema,
                ]
                if plugin.isSecret(command.name) { json["secret"] = true }
                return json
            }
            let server: JSON = plugin.workers == nil ? "swift" : "workers"
            return ["name": .string(plugin.name.string), "served_by": server, "commands": .array(described)]
        }
        var routes: [JSON] = []
        for route in registry.plugins.flatMap({ $0.noticeRoutes + $0.refusalRoutes }) {
            let json: JSON = [
                "from": .string(route.source.name), "to": .string(route.target.name),
                "on": .string(route.trigger.rawValue),
            ]
            if !routes.contains(json) { routes.append(json) }
        }
        return [
            "protocol": JSON(Version.wireProtocol), "version": .string(Version.release),
            "changes": .array(settings.changesEndpoints.map(JSON.string)), "plugins": .array(plugins),
            "routes": .array(routes), "limits": Limit.json,
        ]
    }
}
