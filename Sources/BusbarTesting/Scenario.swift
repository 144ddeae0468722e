import BusbarEngine
@_exported import BusbarKit
import FoundationEssentials
import Testing

/// One entity of one plugin, with no bus around it.
///
///     await Scenario(Counter(), given: .init(value: 1))
///         .when(.add(amount: 2))
///         .then(.init(value: 3))
///
/// A failed expectation is reported at its own line. A refusal or error that nothing expects fails every other one.
public struct Scenario<Subject: Plugin>: Sendable {
    private let plugin: Subject
    private let key: String
    private let time: Timestamp
    private let client: Bytes
    private let meta: Bytes
    private let isRehearsal: Bool
    private var version: Int
    private var commands = 0
    private var error: (any Error)?

    /// The state, or `nil` if the entity does not exist.
    public private(set) var state: Subject.State?
    /// The effects of the last `when`, in order.
    public private(set) var effects: [Subject.Effect] = []
    private var result: JSON?
    private var timers: [TimerChange<Subject.Event>] = []

    /// Without `given`, the entity does not exist. Without `time`, it is the start of 2026 in UTC. The commands get
    /// the ids `id-1`, `id-2` and so on, and their contexts have `client`, `meta` and `isRehearsal`.
    public init(
        _ plugin: Subject, given state: Subject.State? = nil, key: String = "key", time: Date? = nil,
        client: String? = nil,
        meta: [String: String] = [:], isRehearsal: Bool = false
    ) {
        self.client = Bytes(client ?? "")
        self.meta = JSON.object(JSON.Object(meta.map { ($0.key, .string($0.value)) })).raw.text
        self.isRehearsal = isRehearsal
        self.plugin = plugin
        self.state = state
        self.key = key
        self.time = time.flatMap(Timestamp.init) ?? VirtualEnvironment().time
        version = state == nil ? 0 : 1
    }

    /// Runs the events in order, up to the first that throws.
    public func when(_ events: Subject.Event...) async -> Self {
        var next = self
        next.effects = []
        next.timers = []
        next.result = nil
        next.error = nil
        do {
            for event in events { try await next.run(event) }
        } catch {
            next.error = error
        }
        return next
    }

    private mutating func run(_ event: Subject.Event) async throws {
        commands += 1
        let context = CommandContext(
            key: Bytes(key), id: Bytes("id-\(commands)"), client: client, meta: meta, time: time, version: version,
            isRehearsal: isRehearsal)
        var new = state ?? Subject.initialState
        let decision = try await plugin.transform(event, in: new, context: context)
        for effect in decision.effects { Subject.apply(effect, to: &new) }
        if decision.deletes {
            state = nil
            version = 0
        } else if !decision.effects.isEmpty {
            // As on a bus, the next command sees the state as it comes back from the store.
            state = try JSON(encoding: new).decode(Subject.State.self)
            version = version + 1
        }
        effects += decision.effects
        timers += decision.extras?.timers ?? []
        result = try decision.extras?.result.map { try JSON(encoding: $0) }
    }

    // MARK: Expectations

    /// Expects this whole state, or with `nil` that the entity does not exist.
    @discardableResult
    public func then(_ expected: Subject.State?, sourceLocation: SourceLocation = #_sourceLocation) -> Self {
        expect("state", state, expected, isSame: state == expected, at: sourceLocation)
    }

    /// Expects this chain of effects.
    @discardableResult
    public func then(effects expected: [Subject.Effect], sourceLocation: SourceLocation = #_sourceLocation) -> Self
    where Subject.Effect: Equatable {
        expect("effects", effects, expected, isSame: effects == expected, at: sourceLocation)
    }

    /// Expects these notices.
    @discardableResult
    public func then(notices expected: [Subject.Notice], sourceLocation: SourceLocation = #_sourceLocation) -> Self {
        expect("notices", encoding: effects.compactMap(Subject.announce), expected, at: sourceLocation)
    }

    /// Expects clients to see this.
    @discardableResult
    public func then(view expected: JSON, sourceLocation: SourceLocation = #_sourceLocation) -> Self {
        expect("view", encoding: state.map(Subject.present), expected, at: sourceLocation)
    }

    /// Expects the last event to have returned this.
    @discardableResult
    public func then(result expected: some Encodable, sourceLocation: SourceLocation = #_sourceLocation) -> Self {
        expect("result", encoding: result, expected, at: sourceLocation)
    }

    /// Expects these timers to have been set and cancelled.
    @discardableResult
    public func then(timers expected: [TimerChange<Subject.Event>], sourceLocation: SourceLocation = #_sourceLocation)
        -> Self
    {
        func describe(_ timer: TimerChange<Subject.Event>) -> JSON {
            [
                "name": timer.name.map(JSON.string) ?? .null,
                "event": (try? JSON(encoding: timer.firing?.event)) ?? .null,
                "after": "\(timer.firing?.delay ?? .zero)",
            ]
        }
        return expect("timers", encoding: timers.map(describe), expected.map(describe), at: sourceLocation)
    }

    /// Expects a refusal with this reason.
    @discardableResult
    public func then(refused reason: String, sourceLocation: SourceLocation = #_sourceLocation) -> Self {
        var next = self
        next.error = nil
        if (error as? Refusal)?.reason != reason {
            Issue.record(
                "Expected the refusal \(reason.quoted), but \(error.map { "got \($0)" } ?? "every event succeeded").",
                sourceLocation: sourceLocation)
        }
        return next
    }

    private func expect(
        _ subject: String, encoding actual: some Encodable, _ expected: some Encodable, at location: SourceLocation
    ) -> Self {
        let (actual, expected) = (try? JSON(encoding: actual), try? JSON(encoding: expected))
        return expect(subject, actual, expected, isSame: actual != nil && actual == expected, at: location)
    }

    private func expect(_ subject: String, _ actual: Any?, _ expected: Any?, isSame: Bool, at location: SourceLocation)
        -> Self
    {
        if let error {
            Issue.record(
                "An event threw \"\(error)\". If it should, expect that first, with then(refused:).",
                sourceLocation: location)
        } else if !isSame {
            let values = "  expected: \(expected ?? "nothing")\n  actual:   \(actual ?? "nothing")"
            Issue.record("Not the expected \(subject).\n\(values)", sourceLocation: location)
        }
        return self
    }
}
