/// One end of a route: a ``Plugin``, or a ``WorkerPlugin`` that stands for one served from outside.
public protocol Addressable<Event, Notice>: Sendable {
    /// What comes in: an enum whose cases are the commands, with labelled values as their arguments.
    associatedtype Event: Codable, Sendable
    /// What is announced: an enum whose cases are the notices.
    associatedtype Notice: Codable, Sendable = Never

    /// The plugin's name on the wire.
    var pluginName: String { get }
}

/// The Swift types of a plugin that workers serve or links copy, so that routes can lead to and from it.
///
/// The configuration must declare it as `[workers.NAME]`, or as a `[[link]]`. A notice that `Notice` has no case for is
/// not routed.
public struct WorkerPlugin<Event: Codable & Sendable, Notice: Codable & Sendable>: Addressable {
    public let pluginName: String

    /// The plugin that the configuration declares under that name.
    public init(_ name: String) {
        pluginName = name
    }
}

/// A follow-up that a route makes: an event for one entity of the route's target.
public struct Send<Event: Sendable>: Sendable {
    package let event: Event
    package let key: String
    package let delay: Duration
    package let attempts: Int?
    package let expires: Duration?
    package let meta: [String: String]

    /// With `attempts` or `expires` it is never parked. It gives up instead, which `routeRefusals` hears of as a
    /// refusal with the reason `gave_up`.
    ///
    /// - Parameters:
    ///   - delay: Makes it a timer, which starts a flow of its own.
    ///   - attempts: How often to try it, from 1 to 1,000,000.
    ///   - expires: How long after it is due it may still be started.
    ///   - meta: Is added to the meta that it inherits.
    public init(
        _ event: Event, to key: String, after delay: Duration = .zero, attempts: Int? = nil, expires: Duration? = nil,
        meta: [String: String] = [:]
    ) {
        self.event = event
        self.key = key
        self.delay = delay
        self.attempts = attempts
        self.expires = expires
        self.meta = meta
    }
}
