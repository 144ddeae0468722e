import BusbarKit

/// The built-in `kv`: any JSON value for each key, which can expire.
public struct KV: Plugin {
    /// The value.
    public struct State: Codable, Equatable, Sendable {
        /// What was set, with any patches since.
        public var value: JSON

        /// An entry with this value.
        public init(value: JSON) {
            self.value = value
        }
    }

    /// `kv.set`, `kv.patch` and `kv.delete`, and the private `expire` that the ttl's timer sends.
    public enum Event: Codable, Equatable, Sendable {
        case set(value: JSON, ttl: Milliseconds? = nil)
        case patch(patch: JSON)
        case delete
        case expire

        enum SetCodingKeys: String, CodingKey {
            case value
            case ttl = "ttl_ms"
        }
    }

    /// Why a value changes.
    public enum Effect: Equatable, Sendable {
        case stored(JSON)
        case expired
    }

    /// The one thing that a change's state does not tell: that the ttl deleted the value.
    public enum Notice: Codable, Equatable, Sendable {
        case expired
    }

    public static let name = "kv"
    public static let initialState = State(value: .null)
    public static let commands: [Command<Event>] = [
        Command(.set(value: "on", ttl: 60_000), "Stores a value, which expires after ttl_ms if that is given."),
        Command(.patch(patch: ["mode": "eco"]), "Merges an RFC 7396 patch into the value, and keeps its ttl."),
        Command(.delete, "Deletes the value."),
    ]

    /// The plugin, for a wiring, a route or a client to name.
    public init() {}

    public func transform(_ event: Event, in state: State, context: CommandContext) -> Decision<Self> {
        switch event {
        case .set(let value, let ttl?): Decision([.stored(value)], timers: [.set("ttl", .expire, after: ttl.duration)])
        case .set(let value, nil): Decision([.stored(value)], timers: [.cancel("ttl")])
        case .patch(let patch): [.stored(state.value.merging(patch))]
        case .delete: Decision(delete: true)
        case .expire: Decision(context.exists ? [.expired] : [], delete: true)
        }
    }

    public static func apply(_ effect: Effect, to state: inout State) {
        if case .stored(let value) = effect { state.value = value }
    }

    public static func announce(_ effect: Effect) -> Notice? {
        if case .expired = effect { .expired } else { nil }
    }
}
