import BusbarEngine
import BusbarJSON
import BusbarProtocol
import BusbarSQLite
import BusbarStore
import BusbarSystem

/// The shell around the engine: one thread that reads the sockets, gives the node its turn, and passes commits to the
/// store. It answers signals and the service manager.
package final class Daemon {
    private enum Stage {
        case serving
        /// It has been told to stop, and first stores what has been pushed to it.
        case finishingInputs(until: Deadline)
        case stopping
    }

    let log: Log
    package let crashNotes: (any CrashNotes)?
    package let secretDigest: SecretDigest
    package let boot = SystemClock.boot
    package var entropy: any RandomNumberGenerator = SystemRandomNumberGenerator()

    // These three refer to the daemon or to each other, so they are set once it is whole.
    private(set) var node: Node!
    private(set) var sockets: Sockets!
    private(set) var leadership: Leadership!

    let descriptorLimit = raiseDescriptorLimit()
    let startTime = SystemClock.time
    private let checked: CheckedConfiguration
    private let doorbell: Doorbell
    private let storeEvents: Mailbox<StoreEvent>
    private var manager: ServiceManager
    private let http: HTTPChannel?
    private var stage = Stage.serving
    private var announcedStatus: String?
    private var httpIsBusyUntil = Deadline(after: .zero)

    /// While it is, this thread neither stays up for input, since the HTTP thread has a better use for the core, nor
    /// waits for a sync, since more commands are on their way.
    private var isHTTPBusy: Bool { http != nil && !httpIsBusyUntil.hasPassed }

    /// Takes the data folder, opens the store and binds the sockets.
    package init(_ checked: CheckedConfiguration) throws {
        let configuration = checked.configuration
        let doorbell = try Doorbell()
        self.checked = checked
        self.doorbell = doorbell
        storeEvents = Mailbox(doorbell: doorbell)
        http = try configuration.http.map { _ in
            try HTTPChannel(ringing: doorbell, access: configuration.settings.access)
        }
        Signals.install(ringing: doorbell)
        let activated = try ServiceManager.activatedSockets()
        let log = try Log()
        self.log = log
        log.setLevel(configuration.logLevel)
        manager = try ServiceManager()
        let folder = try DataFolder(configuration.dataFolder)
        let local =
            configuration.database == nil ? try LocalStorage(folder: folder, events: storeEvents, log: log) : nil
        crashNotes = Self.attempt(
            { try CrashFile(path: folder.crashNotesPath) }, log,
            "A command that crashes the daemon will not be stopped.")
        let key = Self.attempt(folder.digestKey, log, "Secret commands cannot be repeated after a restart.")
        secretDigest = SecretDigest(key: key ?? SecretDigest.newKey())

        node = Node(registry: checked.registry, settings: configuration.settings, environment: self) { doorbell.ring() }
        sockets = try Sockets(
            configuration, activated: activated, folder: folder, node: node, log: log, doorbell: doorbell,
            descriptorLimit: descriptorLimit)
        if let http, let settings = configuration.http {
            try HTTPServer.start(settings, channel: http, descriptorLimit: descriptorLimit)
        }
        let storage: any Storage = try local ?? sharedStorage(beside: folder)
        leadership = Leadership(node: node, storage: storage, folder: folder, log: log)
        apply(configuration)
        let listening = [
            "commands on \(sockets.commandsEndpoints.joined(separator: ", "))",
            "changes on \(sockets.changesEndpoints.joined(separator: ", "))",
            configuration.http.map { "dashboard on \(HTTPServer.url(of: $0.endpoint))" },
        ]
        log.write(.info, "Busbar \(Version.release): " + listening.compactMap(\.self).joined(separator: "; "))
    }

    /// Makes something that the daemon can do without, as it must on a full disk.
    private static func attempt<Value>(_ make: () throws -> Value, _ log: Log, _ consequence: String) -> Value? {
        do { return try make() } catch {
            log.write(.warning, "\(error) \(consequence)")
            return nil
        }
    }

    private func sharedStorage(beside folder: DataFolder) throws -> SharedStorage {
        guard let database = checked.configuration.database else {
            preconditionFailure("The store is the folder's own.")
        }
        guard !folder.hasStore || folder.isMigrated else {
            throw Exit(
                .failure,
                "store.url is set, and \(folder.databasePath) has a store too. Move that with migrate, or use another "
                    + "data_dir to serve the database without it.")
        }
        return try SharedStorage(
            database, advertising: checked.configuration.advertise ?? sockets.commandsEndpoints[0],
            objectionIfEmpty: folder.objectionToEmptyDatabase, events: storeEvents, log: log)
    }

    /// Serves until it is told to stop.
    package func run() throws {
        defer { close() }
        var nextTick = Deadline(after: .zero)
        var nextFeeding = Deadline(after: .zero)
        while true {
            var idle = manager.watchdogInterval == nil ? nextTick.remaining : min(nextTick, nextFeeding).remaining
            if case .finishingInputs = stage { idle = .milliseconds(5) }
            if sockets.inputs.resume() { idle = .zero }
            let hasRung = sockets.wait(
                min(node.rest() ?? idle, idle), expectsInput: leadership.expectsInput && !isHTTPBusy)
            node.wakeUp()
            if try leadership.giveUpIfLapsed() { announceStatus() }
            if hasRung { try answerDoorbell() }
            if Signals.isStopWanted { advanceStop() }
            sockets.readOthers()
            try serveCommands()
            if case .stopping = stage, node.isSettled { return try finish() }

            if nextTick.hasPassed {
                nextTick = Deadline(after: .seconds(1))
                sockets.tick()
                log.reportSuppressed()
                announceStatus()
            }
            if let interval = manager.watchdogInterval, nextFeeding.hasPassed {
                // This thread has just been through the sockets and the engine, which leaves the store to vouch for.
                nextFeeding = Deadline(after: interval)
                if !leadership.isStalled { manager.feedWatchdog() }
            }
        }
    }

    /// Works through the requests in small batches, without the system calls of a poll between them.
    private func serveCommands() throws {
        let limit = Deadline(after: .milliseconds(20))
        for _ in 0..<6 {
            let isMoreWaiting = sockets.readCommands()
            node.turn()
            let isAlone = !isMoreWaiting && !node.hasWork && !isHTTPBusy
            if let event = leadership.commit(isAlone: isAlone) { try handle(event) }
            guard isMoreWaiting, !limit.hasPassed else { return }
            for event in storeEvents.takeAll() { try handle(event) }
        }
    }

    private func answerDoorbell() throws {
        doorbell.reset()
        for event in storeEvents.takeAll() { try handle(event) }
        answerHTTP()
        if Signals.takeReloadRequest() { _ = try? reload() }
    }

    private func answerHTTP() {
        let queries = http?.queries.takeAll() ?? []
        if queries.count > 1 { httpIsBusyUntil = Deadline(after: .milliseconds(5)) }
        for query in queries { query.run(on: self) }
    }

    private func handle(_ event: StoreEvent) throws {
        let couldCommit = node.canCommit
        if case .leading = event { manager.status("Recovering") }
        try leadership.handle(event) { manager.recoveryProgressed() }
        switch event {
        case .committed where node.canCommit == couldCommit && announcedStatus != nil: return
        case .committed:
            if node.canCommit { sockets.inputs.setLeading(true) }
            sockets.beat()
        case .following: sockets.inputs.setLeading(false)
        case .leading, .lost: break
        }
        announceStatus()
    }

    private func announceStatus() {
        guard case .serving = stage, let (level, status) = status, status != announcedStatus else { return }
        log.write(level, status, always: true)
        manager.status(status)
        if exchange(&announcedStatus, with: status) == nil { manager.ready() }
    }

    private var status: (LogLevel, String)? {
        switch leadership.role {
        case .leader where node.isLeading:
            (.info, "Serving \(node.canCommit ? "" : "only reads from ")\(leadership.storage.name).")
        case .standby(let leader): (.info, "Standing by for the leader at \(leader).")
        case .storeless(let error): (.error, "Waiting for the database. \(error)")
        case .starting, .leader: nil
        }
    }

    // MARK: Stopping

    private func advanceStop() {
        if case .serving = stage {
            manager.stopping()
            sockets.inputs.finish()
            stage = .finishingInputs(until: Deadline(after: .milliseconds(1500)))
        }
        guard case .finishingInputs(let limit) = stage, limit.hasPassed || sockets.inputs.haveSettled else { return }
        stage = .stopping
        node.stop()
    }

    private func finish() throws {
        sockets.inputs.fillSpool()
        do throws(StoreError) { try leadership.storage.close(log: log) } catch {
            throw Exit(.syncFailed, "\(error) The next start will finish moving the log into the store.")
        }
        log.write(.info, "Stopped.", always: true)
    }

    /// Lets the sockets send what they hold, for as long as they linger.
    private func close() {
        node.standBy(because: Fault(.unavailable, "The daemon is stopping."))
        answerHTTP()
        sockets.close()
        http?.finish()
        manager.flush()
        log.flush()
        sockets = nil
    }

    // MARK: Settings

    private func apply(_ configuration: Configuration) {
        var settings = configuration.settings
        settings.changesEndpoints = sockets.changesEndpoints
        settings.disabledPlugins = checked.configuration.settings.disabledPlugins
        settings.tuning = checked.configuration.settings.tuning
        node.apply(settings)
        sockets.publisher.enforce(settings.access)
        http?.enforce(settings.access)
        log.setLevel(configuration.logLevel)
    }
}

extension Daemon: Environment {
    package var time: Timestamp { SystemClock.time }
    package var uptime: Int64 { SystemClock.uptime }
    package var hasSubscribers: Bool { sockets.publisher.hasSubscribers }
    package var isLeadCertain: Bool { leadership.storage.isLeadCertain }
    package var areRepliesCrowded: Bool { sockets.areRepliesCrowded }

    package var subscriptionStats: JSON { sockets.inputs.stats }

    package func publish(topic: Bytes, change: Bytes) { sockets.publisher.publish(topic: topic, change: change) }

    package func makeLine(for link: Settings.Link) throws -> any LinkLine {
        try SocketLine(link, ringing: doorbell, descriptorLimit: descriptorLimit)
    }

    package func log(_ level: LogLevel, _ message: String) { log.write(level, message) }

    package func reload() throws(Fault) -> JSON {
        let needsRestart: [String]
        do {
            let new = try checked.reread(under: node.access)
            guard case .serving = stage else { throw Exit(.failure, "The daemon is stopping.") }
            try sockets.inputs.apply(new.configuration.subscriptions, access: new.configuration.settings.access)
            apply(new.configuration)
            needsRestart = new.needsRestart
        } catch {
            log.write(.error, "The configuration is not reloaded, and the old settings stay. \(error)")
            throw Fault(.badData, "\(error)")
        }
        log.write(.info, "Reloaded the configuration.")
        if !needsRestart.isEmpty {
            log.write(.warning, "These settings change only at a restart: \(needsRestart.joined(separator: ", ")).")
        }
        return ["needs_restart": .array(needsRestart.map(JSON.string))]
    }
}
