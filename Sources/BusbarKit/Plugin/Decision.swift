/// What a use case decided. An array literal of effects is one; the initialiser can say more.
public struct Decision<Owner: Plugin>: Sendable, ExpressibleByArrayLiteral {
    /// All but the effects, which most decisions do without.
    @usableFromInline
    package final class Extras: Sendable {
        @usableFromInline package let result: (any Encodable & Sendable)?
        @usableFromInline package let timers: [TimerChange<Owner.Event>]

        @inlinable
        init(result: (any Encodable & Sendable)?, timers: [TimerChange<Owner.Event>]) {
            self.result = result
            self.timers = timers
        }
    }

    @usableFromInline package let effects: [Owner.Effect]
    @usableFromInline package let extras: Extras?
    @usableFromInline package let deletes: Bool

    /// - Parameters:
    ///   - effects: Applied in order. Any effect creates an entity that does not exist.
    ///   - result: A value for the caller alone. It is stored with the outcome, but is no part of the change.
    ///   - timers: Timers to set or cancel, in order.
    ///   - delete: Deletes the entity, once the effects have been announced, and cancels its named timers.
    @inlinable
    public init(
        _ effects: [Owner.Effect] = [], result: (any Encodable & Sendable)? = nil,
        timers: [TimerChange<Owner.Event>] = [], delete: Bool = false
    ) {
        self.effects = effects
        self.extras = result == nil && timers.isEmpty ? nil : Extras(result: result, timers: timers)
        self.deletes = delete
    }

    @inlinable
    public init(arrayLiteral effects: Owner.Effect...) {
        self.effects = effects
        extras = nil
        deletes = false
    }
}

/// A durable timer that an entity sets or cancels. When it is due, the entity receives its event.
public struct TimerChange<Event: Sendable>: Sendable {
    @usableFromInline package let name: String?
    @usableFromInline package let firing: (event: Event, delay: Duration)?

    @inlinable
    init(name: String?, firing: (event: Event, delay: Duration)?) {
        self.name = name
        self.firing = firing
    }

    /// Sets the entity's timer of that name, in place of any earlier one.
    @inlinable
    public static func set(_ name: String, _ event: Event, after delay: Duration) -> Self {
        Self(name: name, firing: (event, delay))
    }

    /// Sets a timer that nothing can cancel, not even the entity's deletion.
    @inlinable
    public static func once(_ event: Event, after delay: Duration) -> Self {
        Self(name: nil, firing: (event, delay))
    }

    /// Cancels the entity's timer of that name, if it has one. It will not run, even if it is already due.
    @inlinable
    public static func cancel(_ name: String) -> Self {
        Self(name: name, firing: nil)
    }
}
