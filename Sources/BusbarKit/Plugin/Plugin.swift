@_exported import BusbarJSON

/// A named kind of entity, with its use cases.
///
/// A command is decoded into an ``Event``. ``transform(_:in:context:)`` decides on effects, ``apply(_:to:)`` folds
/// them into the entity's state, and ``announce(_:)`` turns them into public notices. All of it commits at once, or
/// not at all.
public protocol Plugin<Event, Notice>: Addressable {
    /// What comes in: an enum whose cases are the commands, with labelled values as their arguments.
    associatedtype Event
    /// What is announced: an enum whose cases are the notices.
    associatedtype Notice = Never
    /// What one entity remembers. It is stored as JSON, and a command is a change if it leaves a different value.
    associatedtype State: Codable, Equatable, Sendable
    /// A private reason to change the state. Effects are never stored, so they can be renamed at will.
    associatedtype Effect: Sendable
    /// What clients see of the state.
    associatedtype View: Encodable = State

    /// The name in front of the commands, such as `counter`: a lowercase letter, then up to 31 of `a-z0-9_-`.
    static var name: String { get }

    /// The state that an entity which does not exist is decided in.
    static var initialState: State { get }

    /// The events that clients may send, each by an example. The others arrive only by route or timer.
    static var commands: [Command<Event>] { get }

    /// Decides what an event does. It may await its environment, which holds up this entity and no other.
    ///
    /// It runs on the daemon's one engine thread, so move work that blocks or computes for long into a `@concurrent`
    /// function. It may run again after a crash; it commits once.
    ///
    /// - Throws: A ``Refusal`` to say no to the caller. Any other error is logged, and commits nothing.
    nonisolated(nonsending) func transform(_ event: Event, in state: State, context: CommandContext) async throws
        -> Decision<Self>

    /// The only writer of state.
    static func apply(_ effect: Effect, to state: inout State)

    /// The public fact that an effect stands for, if any.
    static func announce(_ effect: Effect) -> Notice?

    /// The part of the state that replies, reads and changes show.
    static func present(_ state: State) -> View

    /// The version of ``State``'s stored form: 1 at first, and one more with each change that needs a migration.
    static var schemaVersion: Int { get }

    /// Turns a state stored as `version` into one of the next version. Older states pass through each step in turn.
    static func migrate(_ old: JSON, from version: Int) throws -> JSON

    // swift-format-ignore: NoLeadingUnderscores
    /// Not API: leave it to its default.
    @_documentation(visibility: internal)
    var _useCase: _UseCase { get }
}

extension Plugin {
    public var pluginName: String { Self.name }

    public static var schemaVersion: Int { 1 }

    public static func migrate(_ old: JSON, from version: Int) throws -> JSON { old }
}

extension Plugin where Notice == Never {
    public static func announce(_ effect: Effect) -> Never? { nil }
}

extension Plugin where View == State {
    public static func present(_ state: State) -> State { state }
}
