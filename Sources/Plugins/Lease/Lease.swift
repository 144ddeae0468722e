import BusbarKit
import FoundationEssentials

/// The built-in `lease`: a lock that ends by itself, with a token that can fence a device.
public struct Lease: Plugin {
    /// Who holds the lease and until when. Both are `null` while it is free.
    public struct State: Codable, Equatable, Sendable {
        /// The name that the holder gave.
        public var holder: String?
        /// Greater at each new holding. It follows the clock, so it also grows across a restore from a backup.
        public var token: Int
        /// When it ends unless it is renewed, by the clock as it stood at the last `acquire`.
        public var until: Date?

        /// A lease, which is free unless it has a holder.
        public init(holder: String? = nil, token: Int = 0, until: Date? = nil) {
            self.holder = holder
            self.token = token
            self.until = until
        }

        public func encode(to encoder: any Encoder) throws {
            var container = encoder.container(keyedBy: CodingKeys.self)
            try container.encode(holder, forKey: .holder)
            try container.encode(token, forKey: .token)
            try container.encode(until, forKey: .until)
        }

        /// Compared as bytes, like keys: to `String`, two spellings of one name are the same holder.
        fileprivate func isHeld(by name: String) -> Bool { holder?.utf8.elementsEqual(name.utf8) ?? false }
    }

    /// `lease.acquire` and `lease.release`, and the private `expire` that the term's timer sends.
    public enum Event: Codable, Equatable, Sendable {
        case acquire(holder: String, ttl: Milliseconds)
        case release(holder: String)
        case expire

        enum AcquireCodingKeys: String, CodingKey {
            case holder
            case ttl = "ttl_ms"
        }
    }

    /// Why a lease changes.
    public enum Effect: Equatable, Sendable {
        case granted(holder: String, token: Int, until: Date)
        case released
        case expired
    }

    /// What happened to a lease. A renewal is `acquired` too.
    public enum Notice: Codable, Equatable, Sendable {
        case acquired
        case released
        case expired
    }

    public static let name = "lease"
    public static let initialState = State()
    public static let commands: [Command<Event>] = [
        Command(.acquire(holder: "robot-1", ttl: 30_000), "Takes the lease for ttl_ms, or renews it for its holder."),
        Command(.release(holder: "robot-1"), "Gives the lease up."),
    ]

    /// The plugin, for a wiring, a route or a client to name.
    public init() {}

    public func transform(_ event: Event, in state: State, context: CommandContext) throws -> Decision<Self> {
        // The timer ends a term, since it is measured and runs before any later command. `until` is only shown.
        switch event {
        case .acquire(let holder, let ttl):
            let renews = state.isHeld(by: holder)
            guard renews || state.holder == nil else {
                throw Refusal("held", "Someone else holds the lease.")
            }
            let token = renews ? state.token : max(state.token + 1, Int(context.time.timeIntervalSince1970 * 1e6))
            let granted = Effect.granted(holder: holder, token: token, until: context.time + Double(ttl.count) / 1000)
            return Decision([granted], timers: [.set("term", .expire, after: ttl.duration)])
        case .release(let holder):
            guard state.isHeld(by: holder) else {
                throw Refusal("not_holder", "You do not hold the lease.")
            }
            return Decision([.released], timers: [.cancel("term")])
        case .expire:
            return state.holder == nil ? [] : [.expired]
        }
    }

    public static func apply(_ effect: Effect, to state: inout State) {
        switch effect {
        case .granted(let holder, let token, let until): state = State(holder: holder, token: token, until: until)
        case .released, .expired: state = State(token: state.token)
        }
    }

    public static func announce(_ effect: Effect) -> Notice? {
        switch effect {
        case .granted: .acquired
        case .released: .released
        case .expired: .expired
        }
    }
}
