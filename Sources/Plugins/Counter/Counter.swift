import BusbarKit

/// The built-in `counter`: a signed 64-bit number for each key.
public struct Counter: Plugin {
    /// The count.
    public struct State: Codable, Equatable, Sendable {
        /// The sum of all that was added since the last reset.
        public var value: Int64

        /// A counter that stands at this value.
        public init(value: Int64) {
            self.value = value
        }
    }

    /// `counter.add` and `counter.reset`.
    public enum Event: Codable, Equatable, Sendable {
        case add(amount: Int64)
        case reset
    }

    /// What happened to a counter. Its effects have nothing to hide, so they are its notices.
    public enum Notice: Codable, Equatable, Sendable {
        case added(amount: Int64)
        case reset
    }

    public static let name = "counter"
    public static let initialState = State(value: 0)
    public static let commands: [Command<Event>] = [
        Command(.add(amount: 1), "Adds to the counter. A negative amount subtracts."),
        Command(.reset, "Sets the counter to zero."),
    ]

    /// The plugin, for a wiring, a route or a client to name.
    public init() {}

    public func transform(_ event: Event, in state: State, context: CommandContext) throws -> Decision<Self> {
        switch event {
        case .add(let amount):
            guard !state.value.addingReportingOverflow(amount).overflow else {
                throw Refusal("overflow", "The sum does not fit in 64 bits.")
            }
            return [.added(amount: amount)]
        case .reset:
            return [.reset]
        }
    }

    public static func apply(_ effect: Notice, to state: inout State) {
        switch effect {
        case .added(let amount): state.value += amount
        case .reset: state.value = 0
        }
    }

    public static func announce(_ effect: Notice) -> Notice? { effect }
}
