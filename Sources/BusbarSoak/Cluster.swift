import BusbarJSON
import BusbarSystem
import Glibc

/// The daemons under test: this same executable, in a scratch folder. There are two if they share a database.
final class Cluster {
    let folder: String
    private var processes: [pid_t?]
    /// The daemon that clients talk to.
    private(set) var current = 0
    /// Goes up whenever clients should connect anew.
    private(set) var generation = 0
    private var frozen: (index: Int, until: Deadline)?
    /// When each daemon that was told to stop must have done so.
    private var stopping: [Int: Deadline] = [:]
    private var nextMove = Deadline(after: .zero)
    private let clockOffset: MappedFile

    init(options: Soak.Options) throws {
        folder = try Path.makeTemporaryFolder(in: options.parentFolder, prefix: "busbar-soak-")
        clockOffset = try MappedFile(folder + "/clock", size: 8)
        processes = options.database == nil ? [nil] : [nil, nil]
        let store = options.database.map {
            "[store]\nurl = \(JSON.string($0))\nschema = \"soak_\(UInt32.random(in: 0...UInt32.max))\""
        }
        for index in processes.indices {
            let settings = """
                data_dir = "data-\(index)"
                [listen]
                commands = "ipc://commands-\(index)"
                changes = "ipc://changes-\(index)"
                [[subscribe]]
                connect = "ipc://feed"
                frame = 1
                each = "body.readings"
                command = "counter.add"
                key = "{topic}-{item.gauge}"
                id = "{item.id}"
                pick = ["amount"]
                sequence = { frame = 2, format = "text" }
                [workers.bank]
                commands = ["transfer"]
                lease = "500ms"
                [retention]
                size = "256MiB"
                \(store ?? "")
                """
            try File("\(folder)/\(index).toml", flags: O_WRONLY | O_CREAT, mode: 0o600).write(settings)
            try start(index)
        }
    }

    deinit {
        for process in processes.compactMap(\.self) {
            kill(process, SIGKILL)
            waitpid(process, nil, 0)
        }
    }

    var commandsEndpoint: String { "ipc://\(folder)/commands-\(current)" }
    var commandsEndpoints: [String] { processes.indices.map { "ipc://\(folder)/commands-\($0)" } }
    var changesEndpoint: String { "ipc://\(folder)/changes-\(current)" }
    var usage: ProcessUsage? { processes[current].flatMap { ProcessUsage(of: $0) } }
    var bytesOnDisk: Int64 {
        ["", "-wal"].reduce(0) { $0 + Path.size(of: "\(folder)/data-\(current)/busbar.db\($1)") }
    }
    var isCalm: Bool { frozen == nil && stopping.isEmpty }

    /// Hears that the current daemon does not lead.
    func tryAnother() {
        guard nextMove.hasPassed, processes.count > 1 else { return }
        (current, generation, nextMove) = (
            (current + 1) % processes.count, generation + 1, Deadline(after: .milliseconds(100))
        )
    }

    func signal(_ number: Int32) {
        guard let process = processes[current] else { return }
        kill(process, number)
        if [SIGKILL, SIGTERM].contains(number) { stopping[current] = Deadline(after: .seconds(5)) }
    }

    /// Sets the daemons' time of day that far from the machine's.
    func setClock(ahead offset: Duration) {
        clockOffset.bytes.storeBytes(of: offset.microseconds, as: Int64.self)
    }

    func freeze(for duration: Duration) {
        signal(SIGSTOP)
        frozen = (current, Deadline(after: duration))
    }

    /// Thaws and restarts what is due. Returns a complaint if a daemon has misbehaved.
    func supervise() throws -> String? {
        if let (index, until) = frozen, until.hasPassed, let process = processes[index] {
            kill(process, SIGCONT)
            frozen = nil
        }
        for index in processes.indices {
            guard let process = processes[index] else { continue }
            var status: Int32 = 0
            guard waitpid(process, &status, WNOHANG) == process else {
                guard stopping[index]?.hasPassed == true else { continue }
                kill(process, SIGKILL)
                stopping[index] = Deadline(after: .seconds(60))
                return "a daemon took more than 5 s to stop"
            }
            let wasTold = stopping.removeValue(forKey: index) != nil
            try start(index)
            generation += 1
            if !wasTold || ![0, SIGKILL].contains(status) {
                return "a daemon ended with the wait status \(status); see \(folder)/log"
            }
        }
        return nil
    }

    private func start(_ index: Int) throws {
        processes[index] = try spawn(
            "/proc/self/exe", ["busbar", "serve", "--config", "\(folder)/\(index).toml"],
            environment: ["\(SystemClock.offsetVariable)=\(folder)/clock"], log: folder + "/log")
    }
}
