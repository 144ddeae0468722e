import BusbarEngine
import BusbarJSON
import BusbarSystem
import BusbarZeroMQ
import Glibc

/// All of the daemon's ZeroMQ sockets, and the waiting for them.
final class Sockets {
    let publisher: Publisher
    let commandsEndpoints: [String]
    let changesEndpoints: [String]
    private(set) var connections = 0

    private let node: Node
    private let log: Log
    private let binder: Binder
    private let commands: CommandSocket
    private let control: CommandSocket?
    private let inlets: [Inlet]
    private let monitor: Monitor
    /// Declared last of the sockets, so that it closes last.
    private let gatekeeper: Gatekeeper
    private var poller = Poller()
    private var readers: [(item: Int, read: () -> Void)] = []
    private var inletItems: [Int] = []
    private let doorbellItem: Int
    private var commandsItem = 0
    /// Whether the last wait was brief.
    private var isBrisk = false

    private static let briefWait = Duration.microseconds(600)

    /// `activated` has the listening sockets that the service manager passed, by name.
    init(_ configuration: Configuration, activated: [String: [Listener]], node: Node, log: Log, doorbell: Doorbell)
        throws
    {
        let context = try Context()
        let rejections = Rejections(statistics: node.statistics, log: log)
        let binder = Binder(context: context, secretKey: configuration.secretKey)
        func listeners(_ endpoints: [Endpoint], unless name: String? = nil) throws -> [Listener] {
            guard let name, let passed = activated[name] else { return endpoints.map { Listener(endpoint: $0) } }
            for listener in passed {
                try configuration.checkExposure(of: listener.endpoint, at: "The passed socket \(name)")
            }
            return passed
        }
        (self.node, self.log, self.binder) = (node, log, binder)
        gatekeeper = try Gatekeeper(context: context, log: log)
        publisher = try Publisher(binder.socket(.publisher, door: .changes))
        changesEndpoints = try binder.bind(publisher.socket, to: listeners(configuration.changes, unless: "changes"))

        var inlets: [Inlet] = []
        if !configuration.push.isEmpty {
            inlets.append(
                try Inlet(binder.socket(.pull, door: .push), subscription: nil, node: node, rejections: rejections))
            try binder.bind(inlets[0].socket, to: listeners(configuration.push))
        }
        for subscription in configuration.subscriptions {
            let socket =
                try subscription.binds ? binder.socket(.subscriber, door: .subscribe) : Socket(.subscriber, in: context)
            inlets.append(try Inlet(socket, subscription: subscription, node: node, rejections: rejections))
            if subscription.binds { try binder.bind(socket, to: listeners([subscription.endpoint])) }
        }
        self.inlets = inlets

        control =
            configuration.control.isEmpty
            ? nil
            : try CommandSocket(
                binder.socket(.router, door: .control), node: node, rejections: rejections, as: .overseer)
        if let control { try binder.bind(control.socket, to: listeners(configuration.control)) }
        commands = try CommandSocket(binder.socket(.router, door: .commands), node: node, rejections: rejections)
        monitor = try Monitor(watching: commands.socket, for: [.accepted, .disconnected, .handshakeGarbled])
        commandsEndpoints = try binder.bind(commands.socket, to: listeners(configuration.commands, unless: "commands"))

        doorbellItem = poller.add(descriptor: doorbell.descriptor)
        watch(gatekeeper.socket) { [unowned self] in gatekeeper.answerAll(by: node.access) }
        watch(monitor.socket) { [unowned self] in readConnectionEvents() }
        watch(publisher.socket) { [unowned self] in if publisher.readSubscriptions() { beat() } }
        if let control { watch(control.socket) { control.read() } }
        commandsItem = poller.add(commands.socket)
        for inlet in inlets {
            inletItems.append(watch(inlet.socket, inlet.read))
            if let monitor = inlet.monitor { watch(monitor.socket, inlet.watchConnection) }
        }
    }

    var unreadBytes: Int { commands.replies.unreadBytes }

    /// Waits for input, and returns whether the doorbell has rung. `expectsInput` says that a commit is about to
    /// end, or that commands come one at a time.
    func wait(_ timeout: Duration, expectsInput: Bool) -> Bool {
        // A sender that gets no reply cannot be told `busy`. Left unread, it is slowed down instead.
        for item in inletItems { poller.setListening(!node.isBacklogged, to: item) }
        let timeout = min(timeout, commands.replies.retryInterval ?? timeout, control?.replies.retryInterval ?? timeout)
        let soon = Deadline(after: Self.briefWait)
        // Waking from sleep can take longer than a sync. So while input keeps coming that soon, the thread stays up for
        // it, and gives way to any other that has work.
        let staysUp = expectsInput && isBrisk && timeout > .zero
        if staysUp {
            repeat {
                sched_yield()
                poller.wait(.zero)
            } while !poller.isAnyReady && !soon.hasPassed
        }
        if !staysUp || !poller.isAnyReady { poller.wait(timeout) }
        if timeout > .zero { isBrisk = poller.isAnyReady && !soon.hasPassed }
        return poller.isReady(doorbellItem)
    }

    /// Reads some requests, if `wait` found any, and returns whether more may be waiting.
    func readCommands() -> Bool { poller.isReady(commandsItem) && commands.read() }

    /// Reads all else that `wait` found.
    func readOthers() {
        for reader in readers where poller.isReady(reader.item) { reader.read() }
        commands.replies.flush()
        control?.replies.flush()
    }

    /// What is done each second.
    func tick() {
        beat()
        commands.replies.tidy()
        control?.replies.tidy()
        for inlet in inlets { inlet.watchConnection() }
    }

    func beat() {
        if let head = node.head { publisher.beat(store: head.store, head: head.seq) }
    }

    /// Hands libzmq every reply that is left, for it to send while the sockets linger.
    func flush() {
        commands.replies.flush(all: true)
    }

    @discardableResult
    private func watch(_ socket: Socket, _ read: @escaping () -> Void) -> Int {
        readers.append((poller.add(socket), read))
        return readers[readers.count - 1].item
    }

    private func readConnectionEvents() {
        while let event = monitor.next() {
            switch event {
            case .accepted: connections += 1
            case .disconnected: connections -= 1
            default:
                log.write(
                    .warning,
                    "Refused a peer on the commands socket: it has the wrong server key, or disagrees on using CURVE.")
            }
        }
    }
}
