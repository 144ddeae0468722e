import BusbarJSON

/// Wraps every plugin command, whether a client, a route or a timer sent it, and whether Swift or a worker serves it.
///
/// Call `next` to run the use case; it throws what the use case throws. Throw a ``Refusal``, before or after, to
/// refuse the command. Nothing is committed until the middleware returns, and like a use case it may run again.
public typealias Middleware =
    nonisolated(nonsending) @Sendable (
        _ command: Invocation, _ next: nonisolated(nonsending) () async throws -> Void
    ) async throws -> Void

/// A command on its way through ``Middleware``.
public struct Invocation: Sendable {
    private let commandBytes: Bytes
    private let arguments: RawJSON?

    /// The key, id, client, time and the rest.
    public let context: CommandContext
    /// Whether a route, a worker or an entity's timer sent it, rather than a client or a client's schedule.
    public let isFollowUp: Bool

    package init(command: Bytes, data: RawJSON?, context: CommandContext, isFollowUp: Bool) {
        self.commandBytes = command
        self.arguments = data
        self.context = context
        self.isFollowUp = isFollowUp
    }

    /// The full name, such as `counter.add`.
    public var name: String { commandBytes.string }

    /// The arguments as sent and not yet checked, or `nil` if the command is secret.
    public var data: JSON? { arguments.map(JSON.init) }
}
