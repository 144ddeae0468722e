import BusbarEngine
import BusbarJSON
import BusbarSQLite
import BusbarSystem
import BusbarZeroMQ
import Glibc

/// All of the daemon's ZeroMQ sockets, and the waiting for them.
final class Sockets {
    let publisher: Publisher
    let inputs: Inputs
    let commandsEndpoints: [String]
    let changesEndpoints: [String]

    private let node: Node
    private let log: Log
    private let rejections: Rejections
    private let commands: CommandSocket
    private let control: CommandSocket?
    private let monitor: Monitor
    private var guards: [(name: String, peers: PeerGuard)] = []
    private var poller = Poller()
    private var readers: [(item: Int, peers: PeerGuard?, read: () -> Void)] = []
    private let doorbellItem: Int
    private let commandsItem: Int
    private var lastWaitWasShort = false

    private static let shortWait = Duration.microseconds(600)

    /// `activated` has the listening sockets that the service manager passed, by name.
    init(
        _ configuration: Configuration, activated: [String: [Listener]], folder: DataFolder, node: Node, log: Log,
        doorbell: Doorbell, descriptorLimit: Int
    ) throws {
        func listeners(_ endpoints: [Endpoint], unless name: String? = nil) throws -> [Listener] {
            guard let name, let passed = activated[name] else { return endpoints.map { Listener(endpoint: $0) } }
            for listener in passed {
                try configuration.checkExposure(of: listener.endpoint, at: "The passed socket \(name)")
            }
            return passed
        }
        let rejections = Rejections(statistics: node.statistics, log: log)
        let binder = Binder(
            secretKey: configuration.secretKey, log: log, doorbell: doorbell, descriptorLimit: descriptorLimit)
        self.node = node
        self.log = log
        self.rejections = rejections
        var changesSocket = try binder.socket(.publisher, in: .changes)
        try Publisher.configure(changesSocket.socket)
        changesEndpoints = try binder.bind(&changesSocket, to: listeners(configuration.changes, unless: "changes"))
        publisher = Publisher(changesSocket)
        inputs = try Inputs(
            push: configuration.push, spool: InputSpool(path: folder.inputsPath), binder: binder, node: node,
            rejections: rejections)
        try inputs.apply(configuration.subscriptions, access: node.access)

        if configuration.control.isEmpty {
            control = nil
        } else {
            var controlSocket = try binder.socket(.router, in: .control)
            try CommandSocket.configure(controlSocket.socket)
            try binder.bind(&controlSocket, to: listeners(configuration.control))
            control = CommandSocket(controlSocket, node: node, rejections: rejections, as: .overseer)
        }
        var commandsSocket = try binder.socket(.router, in: .commands)
        try CommandSocket.configure(commandsSocket.socket)
        monitor = try Monitor(watching: commandsSocket.socket, for: [.handshakeGarbled])
        commandsEndpoints = try binder.bind(&commandsSocket, to: listeners(configuration.commands, unless: "commands"))
        commands = CommandSocket(commandsSocket, node: node, rejections: rejections)
        guard commands.guarded.peers.isInPlace else {
            throw Exit(
                .failure,
                "This libzmq does not reach its peers as Busbar expects. It needs release 4.3, built for epoll.")
        }

        doorbellItem = poller.add(descriptor: doorbell.descriptor)
        commandsItem = poller.add(commands.guarded.socket)
        supervise(commands.guarded, as: "commands")
        watch(monitor.socket) { [unowned self] in readHandshakeFailures() }
        supervise(publisher.guarded, as: "changes")
        watch(publisher.guarded.socket, peers: publisher.guarded.peers) { [unowned self] in
            if publisher.readSubscriptions() { beat() }
        }
        if let control {
            supervise(control.guarded, as: "control")
            watch(control.guarded.socket, peers: control.guarded.peers) { control.read() }
        }
    }

    var connections: Int { commands.guarded.peers.peerCount }
    var unreadBytes: Int { commands.replies.unreadBytes }
    var areRepliesCrowded: Bool { commands.replies.isCrowded() }

    /// Waits for input, and returns whether the doorbell has rung. `expectsInput` says that a commit is about to
    /// end, or that commands come one at a time.
    func wait(_ timeout: Duration, expectsInput: Bool) -> Bool {
        var timeout = min(timeout, commands.replies.retryInterval ?? timeout, control?.replies.retryInterval ?? timeout)
        if commands.guarded.peers.needsRound { timeout = .zero }
        let soon = Deadline(after: Self.shortWait)
        // Waking from sleep can take longer than a sync. So while input keeps coming that soon, the thread stays up for
        // it, and gives way to any other that has work.
        let staysUp = expectsInput && lastWaitWasShort && timeout > .zero
        if staysUp {
            repeat {
                sched_yield()
                poller.wait(.zero)
            } while !poller.isAnyReady && !soon.hasPassed
        }
        if !staysUp || !poller.isAnyReady { poller.wait(timeout) }
        if timeout > .zero { lastWaitWasShort = poller.isAnyReady && !soon.hasPassed }
        return poller.isReady(doorbellItem)
    }

    /// Reads some requests, if `wait` found any, and returns whether more may be waiting.
    func readCommands() -> Bool {
        (poller.isReady(commandsItem) || commands.guarded.peers.needsRound) && commands.read()
    }

    /// Reads all else that `wait` found.
    func readOthers() {
        for reader in readers where poller.isReady(reader.item) || reader.peers?.needsRound == true { reader.read() }
        commands.replies.flush()
        control?.replies.flush()
    }

    /// What is done each second.
    func tick() {
        beat()
        publisher.tick()
        commands.replies.tidy()
        control?.replies.tidy()
        inputs.tick()
        for (name, peers) in guards {
            for incident in peers.takeIncidents() { rejections.note(from: name, incident) }
        }
    }

    func beat() {
        if let mark = node.mark { publisher.beat(mark) }
    }

    /// Hands libzmq every reply that is left, for it to send while the sockets linger.
    func close() {
        inputs.close()
        commands.replies.flush(all: true)
    }

    private func supervise(_ guarded: GuardedSocket, as name: String) {
        guards.append((name, guarded.peers))
        if let zap = guarded.zap { watch(zap.socket) { [node] in zap.answerAll(by: node.access) } }
    }

    private func watch(_ socket: Socket, peers: PeerGuard? = nil, _ read: @escaping () -> Void) {
        readers.append((poller.add(socket), peers, read))
    }

    private func readHandshakeFailures() {
        while monitor.next() != nil {
            log.write(
                .warning,
                "Refused a peer on the commands socket: it has the wrong server key, or disagrees on using CURVE.")
        }
    }
}
