/// One end of a route: a ``Plugin``, or a ``WorkerPlugin`` that stands for one served from outside.
public protocol Addressable<Event, Notice>: Sendable {
    /// What comes in: an enum whose cases are the commands, with labelled values as their arguments.
    associatedtype Event: Codable, Sendable
    /// What is announced: an enum whose cases are the notices.
    associatedtype Notice: Codable, Sendable = Never

    /// The plugin's name on the wire.
    var pluginName: String { get }
}

/// The Swift types of a plugin that workers serve, so that routes can lead to and from it.
///
/// The configuration must declare it as `[workers.NAME]`. A notice that `Notice` has no case for is not routed.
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

    /// With a delay it is a timer, and starts a flow of its own.
    public init(_ event: Event, to key: String, after delay: Duration = .zero) {
        self.event = event
        self.key = key
        self.delay = delay
    }
}
