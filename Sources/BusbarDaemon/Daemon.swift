import BusbarEngine
import BusbarJSON
import BusbarPostgres
import BusbarProtocol
import BusbarSQLite
import BusbarStore
import BusbarSystem

/// The shell around the engine: one thread that reads the sockets, gives the node its turn, and passes commits to the
/// store.
package final class Daemon {
    let log = Log()
    package let crashNotes: (any CrashNotes)?
    package var entropy: any RandomNumberGenerator = SystemRandomNumberGenerator()

    // These three refer to the daemon or to each other, so they are set once it is whole.
    private(set) var node: Node!
    private(set) var sockets: Sockets!
    private(set) var storage: (any Storage)!

    let plan: Plan
    let descriptorLimit = raiseDescriptorLimit()
    let startTime = SystemClock.time
    private let doorbell: Doorbell
    private let storeEvents: Mailbox<StoreEvent>
    private let errands: Mailbox<Errand>
    private let folder: DataFolder
    private var manager = ServiceManager()
    private var http: HTTPServer?
    private var hasStore = false
    private var hasSaidReady = false
    private var announcedStatus = ""
    /// Why there is no store, once that is known.
    private var absence: (level: LogLevel, text: String)?
    /// When the commit that is under way must have ended for the store to count as making progress.
    private var commitDeadline: Deadline?
    private var wasCommitInline = false
    /// Whether the last commit was of more than a lone command or two, so that more are likely to be on their way.
    private var wasBusy = false

    private static let loneBytes = 1024
    private static let stalledCommit = Duration.seconds(15)

    /// Takes the data folder, opens the store and binds the sockets.
    package init(_ plan: Plan) throws {
        let configuration = plan.configuration
        self.plan = plan
        log.setLevel(configuration.logLevel)
        let doorbell = try Doorbell()
        (self.doorbell, storeEvents, errands) = (doorbell, Mailbox(doorbell: doorbell), Mailbox(doorbell: doorbell))
        Signals.install(ringing: doorbell)
        let activated = try ServiceManager.activatedSockets()
        folder = try DataFolder(configuration.dataFolder)
        do {
            crashNotes = try CrashFile(path: folder.crashNotesPath)
        } catch {
            crashNotes = nil
            log.write(.warning, "\(error) A follow-up that crashes the daemon will not be parked.")
        }

        node = Node(registry: plan.registry, settings: configuration.settings, environment: self) { doorbell.ring() }
        if configuration.database == nil { storage = try LocalStorage(folder: folder, events: storeEvents) }
        sockets = try Sockets(configuration, activated: activated, node: node, log: log, doorbell: doorbell)
        http = try configuration.http.map {
            try HTTPServer(on: $0, password: configuration.httpPassword, errands: errands)
        }
        if let database = configuration.database {
            if folder.hasStore, !folder.isMigrated {
                log.write(
                    .warning,
                    "store.url is set, so \(folder.databasePath) is not served. To take its data along, use migrate.")
            }
            let advertised = configuration.advertise ?? sockets.commandsEndpoints[0]
            storage = try SharedStorage(database, advertising: advertised, events: storeEvents, log: log)
        }
        apply(configuration)
        let listening = [
            "commands on \(sockets.commandsEndpoints.joined(separator: ", "))",
            "changes on \(sockets.changesEndpoints.joined(separator: ", "))",
        ]
        log.write(
            .info,
            "Busbar \(Version.release): "
                + (listening + (http.map { ["dashboard on \($0.url)"] } ?? [])).joined(separator: "; "))
    }

    /// Serves until it is told to stop.
    package func run() throws {
        defer { close() }
        var nextTick = Deadline(after: .zero)
        var nextFeeding = Deadline(after: .zero)
        var isStopping = false
        while true {
            let idle = manager.watchdogInterval == nil ? nextTick.remaining : min(nextTick, nextFeeding).remaining
            let hasRung = sockets.wait(
                min(node.rest() ?? idle, idle), expectsInput: wasCommitInline || commitDeadline != nil)
            node.wakeUp()
            if hasStore, storage.hasLapsed {
                try lose(StoreError(.unavailable, "The database has not confirmed this daemon's lead."))
            }
            if hasRung { try answerDoorbell() }
            if !isStopping, Signals.isStopWanted {
                isStopping = true
                manager.stopping()
                node.stop()
            }
            sockets.readOthers()
            try serveCommands()
            if isStopping, node.isSettled {
                do throws(StoreError) { try storage.close(log: log) } catch {
                    throw Exit(.syncFailed, "\(error) The next start will finish moving the log into the store.")
                }
                return log.write(.info, "Stopped.", always: true)
            }

            if nextTick.hasPassed, !isStopping {
                nextTick = Deadline(after: .seconds(1))
                sockets.tick()
                log.reportSuppressed()
                announceStatus()
            }
            if let interval = manager.watchdogInterval, nextFeeding.hasPassed {
                // This thread has just been through the sockets and the engine, which leaves the store to vouch for.
                nextFeeding = Deadline(after: interval)
                if !isStoreStalled { manager.feedWatchdog() }
            }
        }
    }

    var isStoreStalled: Bool { commitDeadline?.hasPassed ?? false }

    /// Works through the requests in small helpings, without the system calls of a poll between them.
    private func serveCommands() throws {
        for _ in 0..<6 {
            let isMoreWaiting = sockets.readCommands()
            node.turn()
            try commit(isAlone: !isMoreWaiting && !node.hasWork)
            guard isMoreWaiting else { return }
            for event in storeEvents.takeAll() { try handle(event) }
        }
    }

    private func answerDoorbell() throws {
        doorbell.reset()
        for event in storeEvents.takeAll() { try handle(event) }
        for errand in errands.takeAll() { errand.run(on: self) }
        if Signals.takeReloadRequest() { _ = try? reload() }
    }

    /// Lets the sockets send what they hold, for as long as they linger.
    private func close() {
        node.standBy(because: Fault(.unavailable, "The daemon is stopping."))
        sockets.flush()
        (node, sockets) = (nil, nil)
    }

    // MARK: The store

    private func commit(isAlone: Bool) throws {
        guard let commit = node.nextCommit() else { return }
        commitDeadline = Deadline(after: Self.stalledCommit)
        let event = storage.commit(commit, isAlone: isAlone && !wasBusy)
        (wasCommitInline, wasBusy) = (event != nil, !isAlone || commit.byteCount > Self.loneBytes)
        if let event { try handle(event) }
    }

    private func handle(_ event: StoreEvent) throws {
        switch event {
        case .committed(let failure):
            guard hasStore else { return }
            commitDeadline = nil
            let couldCommit = node.canCommit
            do { try node.finishCommit(failure) } catch { return try lose(error) }
            guard node.canCommit != couldCommit || !hasSaidReady else { return }
            sockets.beat()
        case .leading(let reader, let lineage):
            (storage as? SharedStorage)?.reader = reader as? PostgresReader
            hasStore = true
            manager.status("Recovering")
            do { try node.lead(with: reader, lineage: lineage) { manager.recoveryProgressed() } } catch {
                try lose(error)
            }
            return
        case .following(let leader, let store, let head):
            absence = (.info, "Standing by for the leader at \(leader).")
            node.observe(store: store, head: head)
            node.standBy(
                because: Fault(
                    .notLeader, "This daemon is a standby.", leader.isEmpty ? [:] : ["leader": .string(leader)]))
        case .lost(let error):
            try lose(error)
        }
        announceStatus()
    }

    private func lose(_ error: StoreError) throws {
        node.standBy(because: Fault(.unavailable, "The store is not available."))
        let willReturn = !exchange(&hasStore, with: false) || storage.resign()
        commitDeadline = nil
        if [.damaged, .incompatible].contains(error.kind) { throw error }
        guard willReturn else {
            throw Exit(.syncFailed, "\(error) Stopping, so that a restart can find out what the disk holds.")
        }
        absence = (.error, "Waiting for the database. \(error)")
        announceStatus()
    }

    private func announceStatus() {
        let serving = (LogLevel.info, "Serving \(node.canCommit ? "" : "only reads from ")\(storage.name).")
        guard let (level, status) = node.isLeading ? serving : hasStore ? nil : absence, status != announcedStatus
        else { return }
        announcedStatus = status
        log.write(level, status, always: true)
        manager.status(status)
        if !exchange(&hasSaidReady, with: true) { manager.ready() }
    }

    // MARK: Settings

    private func apply(_ configuration: Configuration) {
        var settings = configuration.settings
        settings.changesEndpoints = sockets.changesEndpoints
        (settings.disabledPlugins, settings.tuning) = (
            plan.configuration.settings.disabledPlugins, plan.configuration.settings.tuning
        )
        // While the sockets are under CURVE, a file without it must not throw them open to any key.
        if settings.access.isOpen, plan.configuration.secretKey != nil { settings.access = Access(listing: []) }
        node.apply(settings)
        log.setLevel(configuration.logLevel)
    }
}

extension Daemon: Environment {
    package var time: Timestamp { SystemClock.time }
    package var uptime: Int64 { SystemClock.uptime }
    package var hasSubscribers: Bool { sockets.publisher.hasSubscribers }

    package func publish(topic: Bytes, change: Bytes) { sockets.publisher.publish(topic: topic, change: change) }

    package func log(_ level: LogLevel, _ message: String) { log.write(level, message) }

    package func reload() throws(Fault) -> JSON {
        let (configuration, needsRestart): (Configuration, [String])
        do {
            (configuration, needsRestart) = try plan.reread()
        } catch {
            log.write(.error, "The configuration is not reloaded, and the old settings stay. \(error)")
            throw Fault(.badData, error.description)
        }
        let before = node.access
        apply(configuration)
        var result: JSON = ["needs_restart": .array(needsRestart.map(JSON.string))]
        log.write(.info, "Reloaded the configuration.")
        if !needsRestart.isEmpty {
            log.write(.warning, "These settings change only at a restart: \(needsRestart.joined(separator: ", ")).")
        }
        if node.access.revokesSubscribers(of: before) {
            let warning =
                "A client has lost the right to the changes socket. If it is connected, it goes on receiving until "
                + "it disconnects or the daemon restarts."
            result["warning"] = .string(warning)
            log.write(.warning, warning)
        }
        return result
    }
}
