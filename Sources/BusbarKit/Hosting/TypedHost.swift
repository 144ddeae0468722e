import BusbarJSON

/// Runs one plugin: decodes the event and the state, awaits the decision, and encodes what comes of it.
///
/// The compiler cannot specialise this for a plugin in another module. Each generic type that a function here names
/// then costs a search at run time, so what few commands need is kept out of line.
final class TypedHost<Hosted: Plugin>: PluginHost {
    private let plugin: Hosted
    let commands: [CommandDescription]

    var end: Route.End { Route.End(plugin) }

    init(plugin: Hosted) throws(PluginFault) {
        var commands: [CommandDescription] = []
        for command in Hosted.commands {
            do {
                let (name, data) = try ValueEncoder().encodeCase(command.example)
                _ = try ValueDecoder().decode(Hosted.Event.self, case: name, data: data, strict: true)
                guard !commands.contains(where: { $0.name == name }) else {
                    throw PluginFault("\(name) is listed twice.")
                }
                let schema =
                    command.schema ?? SchemaProbe.schema(of: Hosted.Event.self, case: name.string, example: JSON(data))
                commands.append(.init(name: name, summary: command.summary, schema: schema, isSecret: command.isSecret))
            } catch {
                throw PluginFault("The plugin \(Hosted.name) has a bad entry in its commands: \(error)")
            }
        }
        guard Hosted.schemaVersion >= 1 else {
            throw PluginFault("The plugin \(Hosted.name) has a schemaVersion below 1.")
        }
        self.plugin = plugin
        self.commands = commands
    }

    func check(_ name: Bytes, data: RawJSON, coders: Coders) throws(UndecodableCommand) {
        _ = try event(name, data: data, coders: coders)
    }

    func run(_ name: Bytes, data: RawJSON, state stored: EncodedState?, context: CommandContext, coders: Coders)
        async throws -> Verdict
    {
        let event = try event(name, data: data, coders: coders)
        let state: Hosted.State
        if let stored { state = try Hosted.load(stored, decoder: coders.decoder) } else { state = Hosted.initialState }
        let decision = try await plugin.transform(event, in: state, context: context)
        return try verdict(on: decision, in: state, context: context, coders: coders)
    }

    @inline(__always)
    private func event(_ name: Bytes, data: RawJSON, coders: Coders) throws(UndecodableCommand) -> Hosted.Event {
        do {
            return try coders.decoder.decode(Hosted.Event.self, case: name, data: data, strict: true)
        } catch {
            throw UndecodableCommand(cause: error)
        }
    }

    @inline(never)
    private func verdict(on decision: Decision<Hosted>, in old: Hosted.State, context: CommandContext, coders: Coders)
        throws -> Verdict
    {
        var state = old
        coders.verdict.removeAll()
        for effect in decision.effects {
            Hosted.apply(effect, to: &state)
            guard let notice = Hosted.announce(effect) else { continue }
            coders.verdict.append(coders.verdict.isEmpty ? UInt8(ascii: "[") : UInt8(ascii: ","))
            try coders.encoder.append(case: notice, to: &coders.verdict)
        }
        if !coders.verdict.isEmpty { coders.verdict.append(UInt8(ascii: "]")) }
        let notices = 0..<coders.verdict.count

        var (view, hidden, result) = (0..<0, 0..<0, 0..<0)
        if !decision.deletes, decision.effects.count > 0, !context.exists || !notices.isEmpty || state != old {
            (view, hidden) = try append(state, to: coders)
        }
        if let value = decision.extras?.result { result = try coders.append(value) }
        var (sends, cancels): ([Outgoing], [Bytes]) = ([], [])
        if case .some = decision.extras {
            (sends, cancels) = try timers(of: decision, context: context, coders: coders)
        }

        let text = coders.verdict.lend { coders.recycler.copy($0) }
        func part(_ range: Range<Int>) -> Bytes { range.isEmpty ? Bytes() : text.slice(range) }
        return Verdict(
            state: view.isEmpty
                ? nil : EncodedState(view: part(view), hidden: part(hidden), schemaVersion: Hosted.schemaVersion),
            deletes: decision.deletes, notices: part(notices), result: part(result), sends: sends, cancels: cancels)
    }

    /// Returns where the view lies, and the whole state if the view is not that.
    private func append(_ state: Hosted.State, to coders: Coders) throws -> (view: Range<Int>, hidden: Range<Int>) {
        let view = Hosted.present(state)
        let showsAll = Hosted.View.self == Hosted.State.self && unsafeBitCast(view, to: Hosted.State.self) == state
        let whole = try coders.append(state)
        let shown = showsAll ? whole : try coders.append(view)
        guard coders.verdict.lend(shown, to: { $0 != "null" }) else {
            throw PluginFault("The view is null, which would read as a deletion. Wrap it in a struct.")
        }
        return (shown, showsAll ? 0..<0 : whole)
    }

    @inline(never)
    private func timers(of decision: Decision<Hosted>, context: CommandContext, coders: Coders) throws -> (
        sends: [Outgoing], cancels: [Bytes]
    ) {
        var (sends, cancels): ([Outgoing], [Bytes]) = ([], [])
        for timer in decision.extras?.timers ?? [] {
            let name = Bytes(timer.name ?? "")
            guard timer.name == nil || !name.isEmpty else { throw PluginFault("A timer's name is empty.") }
            if !name.isEmpty { sends.removeAll { $0.name == name } }
            guard let (event, delay) = timer.firing else {
                cancels.append(name)
                continue
            }
            var send = try Outgoing(
                event, plugin: Hosted.name, key: context.keyBytes, delay: max(delay, .microseconds(1)),
                encoder: coders.encoder)
            send.name = name
            sends.append(send)
        }
        return (sends, cancels)
    }
}
