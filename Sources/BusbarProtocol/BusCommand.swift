import BusbarJSON

/// The commands of the plugin name `bus`. All that anyone needs to know of one without running it is in `traits`.
package enum BusCommand: Int, CaseIterable, Sendable {
    case ping, describe, stats, reload
    case get, put, erase, list, find, count, history, inspect, changes, forget, status, trace
    case schedule, unschedule, timers, pending, parked, retry, discard, work, consume, batch

    /// What a command does to the store.
    package enum Effect: Sendable {
        /// Running it again does no harm.
        case reads
        case writes
        /// It writes, and its outcome is stored under its id.
        case storesOutcome
    }

    /// Who may send a command. Its arguments may call for further rights.
    package enum Right: Sendable {
        case anyClient
        case admin
    }

    package struct Traits: Sendable {
        /// The names that its `data` may have.
        package var arguments: [Bytes] = []
        package var right = Right.anyClient
        package var effect = Effect.reads
        /// Whether it needs no store, so that a standby answers it. Its result shows nothing of any entity.
        package var onStandby = false
        /// Whether the HTTP port serves it, as `/api/NAME`.
        package var overHTTP = false
    }

    package var traits: Traits { Self.table[rawValue].traits }

    /// Without `bus.`.
    package var name: String { Self.table[rawValue].name.string }

    /// Whether a request for a bus command is for this one.
    package func isNamed(by command: CommandName) -> Bool { Self.table[rawValue].name.unowned == command.name.unowned }

    /// Worked out once, since every request asks several times.
    private static let table = allCases.map { (command: $0, name: Bytes("\($0)"), traits: $0.ownTraits) }

    private var ownTraits: Traits {
        switch self {
        case .ping, .describe: Traits(onStandby: true, overHTTP: true)
        case .stats, .reload: Traits(right: .admin, onStandby: true)
        case .get: Traits(arguments: ["plugin", "key", "raw", "at"], overHTTP: true)
        case .erase: Traits(arguments: ["plugin", "key"], effect: .storesOutcome)
        case .put:
            Traits(arguments: ["plugin", "key", "state", "view", "state_version", "expect"], effect: .storesOutcome)
        case .list: Traits(arguments: ["plugin", "prefix", "after", "limit", "limit_bytes"], overHTTP: true)
        case .find:
            Traits(arguments: ["plugin", "prefix", "where", "order", "descending", "after", "limit"], overHTTP: true)
        case .count: Traits(arguments: ["plugin", "prefix", "where", "by"], overHTTP: true)
        case .history: Traits(arguments: ["plugin", "key", "before", "limit", "all", "since", "until"], overHTTP: true)
        case .inspect: Traits(arguments: ["plugin", "key"], right: .admin, overHTTP: true)
        case .changes:
            Traits(
                arguments: [
                    "after", "since", "sparse", "consumer", "topic", "store", "term", "readable", "limit",
                    "limit_bytes",
                    "wait_ms", "raw",
                ],
                overHTTP: true)
        case .forget: Traits(arguments: ["consumer", "client", "group", "link"], effect: .writes)
        case .status, .trace: Traits(arguments: ["id", "client"], overHTTP: true)
        case .schedule:
            Traits(
                arguments: ["name", "command", "key", "data", "at", "after_ms", "every_ms", "cron", "zone"],
                effect: .storesOutcome)
        case .unschedule: Traits(arguments: ["name", "client"], effect: .storesOutcome)
        case .timers, .pending, .parked: Traits(arguments: ["after", "limit"], right: .admin, overHTTP: true)
        case .retry, .discard: Traits(arguments: ["id"], right: .admin, effect: .storesOutcome)
        case .work:
            Traits(arguments: ["plugin", "limit", "wait_ms", "done", "commands", "worker", "release"], effect: .writes)
        case .consume:
            Traits(arguments: ["group", "topic", "start", "limit", "wait_ms", "lease_ms", "done"], effect: .writes)
        case .batch: Traits(arguments: ["commands"], effect: .storesOutcome)
        }
    }

    /// Throws if there is no such command.
    package init(_ command: CommandName) throws(Fault) {
        guard command.isBusCommand,
            let known = Self.table.firstIndex(where: { $0.name.unowned == command.name.unowned })
        else {
            let hint = command.description.suggestion(among: Self.allCases.map { "bus.\($0)" })
            throw Fault(.unknownCommand, "There is no command \"\(command)\".\(hint)")
        }
        self = Self.table[known].command
    }
}
