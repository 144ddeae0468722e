import BusbarJSON

/// What one thread needs to turn a command into a plugin's values, and those into an outcome.
@usableFromInline
package final class Coders {
    /// Where the parts of an outcome lie in `text`.
    private struct Parts {
        var (notices, view, hidden, result) = (0..<0, 0..<0, 0..<0, 0..<0)
    }

    package let decoder: ValueDecoder
    package let encoder: ValueEncoder
    /// The JSON of the outcome that is being made. Nothing may suspend between its beginning and its end.
    private var text = Buffer()
    private var parts = Parts()
    private var recycler = Recycler()

    /// Those that serve command after command should say so.
    package init(areReused: Bool = false) {
        decoder = ValueDecoder(isReused: areReused)
        encoder = ValueEncoder(isReused: areReused)
    }

    // MARK: Reading a command

    @usableFromInline
    func event<Event: Decodable>(_ type: Event.Type, of command: EncodedCommand) throws(UndecodableCommand) -> Event {
        do {
            return try decoder.decode(type, case: command.name, data: command.data, strict: true)
        } catch {
            throw UndecodableCommand(cause: error)
        }
    }

    @usableFromInline
    func state<Owner: Plugin>(of command: EncodedCommand, for owner: Owner.Type) throws(PluginFault) -> Owner.State {
        guard let stored = command.state else { return Owner.initialState }
        return try Owner.load(stored, decoder: decoder)
    }

    // MARK: Writing an outcome

    @usableFromInline
    func beginOutcome() {
        text.removeAll()
        parts = Parts()
    }

    @usableFromInline
    func add(notice: some Encodable) throws {
        text.append(text.isEmpty ? UInt8(ascii: "[") : UInt8(ascii: ","))
        try encoder.append(case: notice, to: &text)
    }

    /// Returns whether there are any.
    @usableFromInline
    func endNotices() -> Bool {
        guard !text.isEmpty else { return false }
        text.append(UInt8(ascii: "]"))
        parts.notices = 0..<text.count
        return true
    }

    @usableFromInline
    func set(view: some Encodable) throws {
        parts.view = try append(view)
        guard text.lend(parts.view, to: { $0 != "null" }) else {
            throw PluginFault("The view is null, which would read as a deletion. Wrap it in a struct.")
        }
    }

    /// Sets the whole state, where the view is not that.
    @usableFromInline
    func set(hidden: some Encodable) throws { parts.hidden = try append(hidden) }

    @usableFromInline
    func endOutcome(schemaVersion: Int, deletes: Bool) -> UseCaseOutcome {
        let whole = text.lend { recycler.copy($0) }
        let (view, hidden) = (parts.view.isEmpty ? nil : whole.slice(parts.view), whole.part(parts.hidden))
        return UseCaseOutcome(
            state: view.map { EncodedState(view: $0, hidden: hidden, schemaVersion: schemaVersion) },
            deletes: deletes, notices: whole.part(parts.notices), result: whole.part(parts.result))
    }

    @usableFromInline
    func set(result: any Encodable) throws { parts.result = try append(result) }

    @usableFromInline
    func setTimer(
        _ name: String?, _ event: some Encodable, after delay: Duration, of plugin: String, context: CommandContext,
        in outcome: inout UseCaseOutcome
    ) throws {
        var send = try Outgoing(
            event, plugin: plugin, key: context.keyBytes, delay: max(delay, .microseconds(1)), encoder: encoder)
        send.name = try Self.dropTimer(name, from: &outcome)
        outcome.sends.append(send)
    }

    @usableFromInline
    func cancelTimer(_ name: String?, in outcome: inout UseCaseOutcome) throws {
        let dropped = try Self.dropTimer(name, from: &outcome)
        outcome.cancels.append(dropped)
    }

    /// Takes back the outcome's earlier timer of that name, and returns the name.
    private static func dropTimer(_ name: String?, from outcome: inout UseCaseOutcome) throws -> Bytes {
        guard let name = name.map({ Bytes($0) }) else { return Bytes() }
        guard !name.isEmpty else { throw PluginFault("A timer's name is empty.") }
        outcome.sends.removeAll { $0.name == name }
        return name
    }

    @inline(__always)
    private func append(_ value: some Encodable) throws(JSONError) -> Range<Int> {
        let start = text.count
        try encoder.append(value, to: &text)
        return start..<text.count
    }
}

extension Bytes {
    /// An empty part holds no reference.
    @inline(__always)
    fileprivate func part(_ range: Range<Int>) -> Bytes { range.isEmpty ? Bytes() : slice(range) }
}
