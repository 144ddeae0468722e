import BusbarJSON
import BusbarSystem
import Glibc

/// A second bus, with a link to the one under test. Commands go home through it, and its copy is held against the home.
final class Centre: Peer {
    private let soak: SoakContext
    private var process: pid_t = 0
    private var wasKilled = false
    private var generation = 0
    private lazy var requests = Insister(soak, connection: connect())
    private lazy var reader = connect()
    private var isReading = false
    private var pause = Deadline(after: .zero)
    private var place: Int64 = 0
    private var acknowledged: Int64 = 0
    private var copy = FeedDigest()

    init(_ soak: SoakContext) throws {
        self.soak = soak
        let settings = """
            data_dir = "data-centre"
            [listen]
            commands = "ipc://commands-centre"
            changes = "ipc://changes-centre"
            [[link]]
            name = "home"
            connect = \(JSON.array(soak.cluster.commandsEndpoints.map(JSON.string)))
            plugin = "counter"
            as = "far"
            prefix = "\(Checker.linkedPrefix)"
            under = ""
            """
        try File("\(soak.cluster.folder)/centre.toml", flags: O_WRONLY | O_CREAT, mode: 0o600).write(settings)
        try start()
    }

    deinit {
        Glibc.kill(process, SIGKILL)
        waitpid(process, nil, 0)
    }

    var isIdle: Bool { requests.isIdle }
    var hasCaughtUp: Bool { copy.count >= soak.checker.linked.count }

    func kill() {
        Glibc.kill(process, SIGKILL)
        wasKilled = true
    }

    func step() throws -> Bool {
        if waitpid(process, nil, WNOHANG) == process {
            if !exchange(&wasKilled, with: false) { soak.checker.note(.conduct, "the linked bus ended by itself") }
            try start()
        }
        let didSend = try requests.step(name: "far") { _ in
            [
                "command": "far.add", "key": "\(Checker.linkedPrefix)\(soak.random.number(below: 10))",
                "data": ["amount": 1],
            ]
        } onSuccess: { _, _ in
            acknowledged += 1
        }
        return try read() || didSend
    }

    /// Call it once all is quiet.
    func finish() {
        let home = soak.checker.linked
        if copy != home {
            soak.checker.note(.feed, "the link's \(copy.count) copies are not the home's \(home.count) changes")
        }
        guard acknowledged != home.count else { return }
        soak.checker.note(
            acknowledged < home.count ? .doubled : .lost,
            "\(acknowledged) commands through the link made \(home.count) changes")
    }

    private func read() throws -> Bool {
        if try reader.refresh(isWaiting: isReading) { isReading = false }
        if !isReading, pause.hasPassed {
            reader.send(bus: "changes", ["after": JSON(place), "limit": 2000, "wait_ms": 200])
            isReading = true
        }
        guard let reply = reader.receive() else { return false }
        (isReading, pause) = (false, Deadline(after: .milliseconds(20)))
        for change in (reply["result"]?["changes"] ?? .null).elements {
            place = change["seq"]?.integer ?? place
            copy.add(
                seq: change["origin"]?["seq"]?.integer ?? 0, key: change["key"]?.string ?? Bytes(),
                state: change["state"] ?? .null)
        }
        return true
    }

    private func connect() -> Connection {
        Connection(soak) { [unowned self] in ("ipc://\(soak.cluster.folder)/commands-centre", generation) }
    }

    private func start() throws {
        let folder = soak.cluster.folder
        process = try spawn(
            "/proc/self/exe", ["busbar", "serve", "--config", "\(folder)/centre.toml"], log: folder + "/log")
        generation += 1
    }
}
