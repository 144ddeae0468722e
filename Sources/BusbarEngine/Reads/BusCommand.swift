import BusbarJSON
import BusbarProtocol

/// The commands of the plugin name `bus`.
enum BusCommand: String, CaseIterable {
    case ping, describe, get, list, changes, forget, history, status, trace
    case schedule, unschedule, timers, parked, retry, discard, work, stats, reload

    /// Throws if there is no such command, or if it is for admins and the client is none.
    init(_ request: Request, from client: Client) throws(Fault) {
        guard let command = Self(rawValue: request.command.name.string) else {
            let hint = request.command.description.suggestion(among: Self.allCases.map { "bus.\($0)" })
            throw Fault(.unknownCommand, "There is no command \"\(request.command)\".\(hint)")
        }
        guard client.isAdmin || ![.timers, .parked, .retry, .discard, .stats, .reload].contains(command) else {
            throw client.forbidden("use \(request.command), which is for admins")
        }
        self = command
    }

    /// The names that its `data` may have.
    var arguments: [Bytes] {
        switch self {
        case .ping, .describe, .stats, .reload: []
        case .get: ["plugin", "key"]
        case .list: ["plugin", "prefix", "after", "limit"]
        case .changes: ["after", "consumer", "topic", "store", "limit", "wait_ms"]
        case .forget: ["consumer"]
        case .history: ["plugin", "key", "before", "limit"]
        case .status, .trace: ["id", "client"]
        case .schedule: ["name", "command", "key", "data", "at", "after_ms", "every_ms"]
        case .unschedule: ["name", "client"]
        case .timers, .parked: ["after", "limit"]
        case .retry, .discard: ["id"]
        case .work: ["plugin", "limit", "wait_ms", "done", "commands"]
        }
    }

    var storesItsOutcome: Bool { [.schedule, .unschedule, .retry, .discard].contains(self) }
}
