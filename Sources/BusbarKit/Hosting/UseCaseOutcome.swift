import BusbarJSON

/// An entity's state in the form that the engine keeps and workers exchange.
package struct EncodedState: Sendable {
    /// What clients see.
    package var view: Bytes
    /// The whole state, or nothing if that is the view.
    package var hidden: Bytes
    package var schemaVersion: Int

    package init(state: RawJSON, view: RawJSON?, schemaVersion: Int) {
        self.init(
            view: view?.text ?? state.text, hidden: view == nil ? Bytes() : state.text, schemaVersion: schemaVersion)
    }

    package init(view: Bytes, hidden: Bytes, schemaVersion: Int) {
        self.view = view
        self.hidden = hidden
        self.schemaVersion = schemaVersion
    }

    /// That of an entity which does not exist.
    package static var absent: EncodedState { EncodedState(view: Bytes(), hidden: Bytes(), schemaVersion: 0) }

    package var whole: RawJSON { RawJSON(trusted: hidden.isEmpty ? view : hidden) }
}

/// What a successful use case wants committed, as JSON. A Swift plugin's decision and a worker's report both become
/// one.
@usableFromInline
package struct UseCaseOutcome: Sendable {
    /// The new state, if there is one.
    package var state: EncodedState?
    package var deletes: Bool
    /// A JSON array, or nothing if there is no notice.
    package var notices: Bytes
    /// A JSON value, or nothing.
    package var result: Bytes
    package var sends: [Outgoing]
    /// The names of timers to cancel, before any in `sends` is set.
    package var cancels: [Bytes]

    @inline(__always)
    package init(
        state: EncodedState? = nil, deletes: Bool = false, notices: Bytes = Bytes(), result: Bytes = Bytes(),
        sends: [Outgoing] = [], cancels: [Bytes] = []
    ) {
        self.state = state
        self.deletes = deletes
        self.notices = notices
        self.result = result
        self.sends = sends
        self.cancels = cancels
    }
}

/// A follow-up or timer that an outcome asks for.
package struct Outgoing: Sendable {
    package var command: Bytes
    package var key: Bytes
    package var data: RawJSON
    package var delay: Duration
    /// The timer's name, or nothing.
    package var name = Bytes()
    /// The command that brings the reply back to the sender, or nothing.
    package var then = Bytes()
    /// The client whose rights decide what that reply shows.
    package var client = Bytes()
    /// JSON that comes back beside that reply, or nothing.
    package var context = Bytes()
    /// With either of these it gives up where another would be parked.
    package var attempts: Int?
    package var expires: Duration?
    /// A JSON object of strings to add to the meta that it inherits, or nothing.
    package var meta = Bytes()

    package init(command: Bytes, key: Bytes, data: RawJSON, delay: Duration = .zero) {
        self.command = command
        self.key = key
        self.data = data
        self.delay = delay
    }

    init(_ event: some Encodable, plugin: String, key: Bytes, delay: Duration, encoder: ValueEncoder) throws {
        let (name, data) = try encoder.encodeCase(event)
        let command = Buffer.build { command in
            command.append(text: plugin)
            command.append(".")
            command.append(name)
        }
        self.init(command: command, key: key, data: data, delay: delay)
    }

    /// Its whole meta, given that of the command which sends it.
    package func meta(inheriting inherited: Bytes) -> Bytes {
        guard !meta.isEmpty else { return inherited }
        let members = [inherited, meta].filter { !$0.isEmpty }.flatMap { JSON(RawJSON(trusted: $0)).members }
        return members.isEmpty ? Bytes() : JSON.object(JSON.Object(members.map { ($0.name, $0.value) })).raw.text
    }

    package var isTimer: Bool { delay > .zero || !name.isEmpty }
}
