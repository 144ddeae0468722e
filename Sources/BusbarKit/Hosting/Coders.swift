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
        func part(_ range: Range<Int>) -> Bytes { range.isEmpty ? Bytes() : whole.slice(range) }
        return UseCaseOutcome(
            state: parts.view.isEmpty
                ? nil : EncodedState(view: part(parts.view), hidden: part(parts.hidden), schemaVersion: schemaVersion),
            deletes: deletes, notices: part(parts.notices), result: part(parts.result))
    }

    @usableFromInline
    func endOutcome<Owner>(with extras: Decision<Owner>.Extras, deletes: Bool, context: CommandContext) throws
        -> UseCaseOutcome
    {
        if let result = extras.result { parts.result = try append(result) }
        var outcome = endOutcome(schemaVersion: Owner.schemaVersion, deletes: deletes)
        for timer in extras.timers {
            let name = Bytes(timer.name ?? "")
            guard timer.name == nil || !name.isEmpty else { throw PluginFault("A timer's name is empty.") }
            if !name.isEmpty { outcome.sends.removeAll { $0.name == name } }
            guard let (event, delay) = timer.firing else {
                outcome.cancels.append(name)
                continue
            }
            var send = try Outgoing(
                event, plugin: Owner.name, key: context.keyBytes, delay: max(delay, .microseconds(1)), encoder: encoder)
            send.name = name
            outcome.sends.append(send)
        }
        return outcome
    }

    @inline(__always)
    private func append(_ value: some Encodable) throws(JSONError) -> Range<Int> {
        let start = text.count
        try encoder.append(value, to: &text)
        return start..<text.count
    }
}
