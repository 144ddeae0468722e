import BusbarJSON

/// A command as a plugin is given it, still in JSON.
@usableFromInline
package struct EncodedCommand {
    let name: Bytes
    let data: RawJSON
    /// `nil` if the entity does not exist.
    let state: EncodedState?

    package init(name: Bytes, data: RawJSON, state: EncodedState?) {
        self.name = name
        self.data = data
        self.state = state
    }
}

// swift-format-ignore: NoLeadingUnderscores
/// Not API: a plugin's use cases with their types erased.
@_documentation(visibility: internal)
public struct _UseCase: Sendable {
    @usableFromInline
    package typealias Run = @Sendable (EncodedCommand, CommandContext, Coders) async throws -> UseCaseOutcome

    package let run: Run

    @usableFromInline
    init(run: @escaping Run) {
        self.run = run
    }
}

/// This much is compiled anew in each plugin's module, for its own types. Left generic, it would search the runtime's
/// metadata at every step, and could inline none of the plugin's functions.
extension Plugin {
    // swift-format-ignore: NoLeadingUnderscores
    @_documentation(visibility: internal)
    @inlinable public var _useCase: _UseCase {
        _UseCase { command, context, coders in
            let event = try coders.event(Event.self, of: command)
            let state = try coders.state(of: command, for: Self.self)
            let decision = try await transform(event, in: state, context: context)
            return try Self.outcome(on: decision, in: state, context: context, coders: coders)
        }
    }

    @inlinable
    static func outcome(on decision: Decision<Self>, in old: State, context: CommandContext, coders: Coders) throws
        -> UseCaseOutcome
    {
        var state = old
        coders.beginOutcome()
        for effect in decision.effects {
            apply(effect, to: &state)
            if let notice = announce(effect) { try coders.add(notice: notice) }
        }
        let hasNotices = coders.endNotices()
        if !decision.deletes, !decision.effects.isEmpty, hasNotices || !context.exists || state != old {
            let view = present(state)
            try coders.set(view: view)
            let showsAll = View.self == State.self && unsafeBitCast(view, to: State.self) == state
            if !showsAll { try coders.set(hidden: state) }
        }
        guard let extras = decision.extras else {
            return coders.endOutcome(schemaVersion: schemaVersion, deletes: decision.deletes)
        }
        if let result = extras.result { try coders.set(result: result) }
        var outcome = coders.endOutcome(schemaVersion: schemaVersion, deletes: decision.deletes)
        for timer in extras.timers {
            if let (event, delay) = timer.firing {
                try coders.setTimer(timer.name, event, after: delay, of: name, context: context, in: &outcome)
            } else {
                try coders.cancelTimer(timer.name, in: &outcome)
            }
        }
        return outcome
    }
}
