import BusbarJSON
import BusbarSystem

/// A worker for the plugin `bank`. Now and then it passes a task, or extends one before it reports.
final class BankWorker: Peer {
    /// Makes it vanish with the next tasks that it gets.
    var vanishes = false
    /// While it is stopped it asks for nothing, and what it has asked for goes nowhere.
    var isStopped: Bool

    private let soak: SoakContext
    private let connection: Connection
    private let name: String
    private let release: Int
    private var isWaiting = false
    private var pause = Deadline(after: .zero)
    /// The tasks whose leases it has just extended.
    private var extended: [JSON] = []

    /// Only those of the first release run from the start.
    init(_ soak: SoakContext, name: String, release: Int) {
        self.soak = soak
        self.name = name
        self.release = release
        connection = Connection(soak)
        isStopped = release > 0
    }

    func step() throws -> Bool {
        if try connection.refresh(isWaiting: isWaiting, force: isStopped && isWaiting) { isWaiting = false }
        guard !isStopped else { return false }
        var done: [JSON] = []
        if isWaiting {
            guard let reply = connection.receive() else { return false }
            isWaiting = false
            if !reply.isSuccess { pause = Deadline(after: .milliseconds(50)) }
            let result = reply["result"].map(JSON.init)
            let tasks = result?["tasks"]?.array ?? []
            if result?["superseded"] == true && !tasks.isEmpty || result?["rejected"]?.array?.isEmpty == false {
                soak.checker.note(.conduct, "the worker \(name) got \(reply.text)")
            }
            if !tasks.isEmpty, exchange(&vanishes, with: false) {
                return try connection.refresh(isWaiting: false, force: true)
            }
            done = exchange(&extended, with: []).map(Bank.report) + tasks.map(firstReport)
        }
        guard pause.hasPassed else { return false }
        let query: JSON = [
            "plugin": "bank", "worker": .string(name), "release": JSON(release), "limit": 200,
            "wait_ms": extended.isEmpty ? 1000 : 0, "done": .array(done),
        ]
        connection.send(bus: "work", query)
        isWaiting = true
        return true
    }

    private func firstReport(on task: JSON) -> JSON {
        switch soak.random.number(below: 50) {
        case 0:
            return ["task": task["task"] ?? .null, "pass": true]
        case 1:
            extended.append(task)
            return ["task": task["task"] ?? .null, "extend": true]
        default:
            return Bank.report(on: task)
        }
    }
}
