import BusbarJSON

/// What `bus.describe` says of a command.
package struct CommandDescription: Sendable {
    package let name: Bytes
    package let summary: String
    package let schema: JSON
    package let isSecret: Bool

    package init(name: Bytes, summary: String = "", schema: JSON = ["type": "object"], isSecret: Bool = false) {
        self.name = name
        self.summary = summary
        self.schema = schema
        self.isSecret = isSecret
    }
}

/// A command's name or arguments do not fit the plugin's events.
@usableFromInline
package struct UndecodableCommand: Error {
    package let cause: JSONError
}

/// A plugin cannot go on for a reason that its author or operator must mend.
@usableFromInline
package struct PluginFault: Error, CustomStringConvertible {
    @usableFromInline package let description: String

    package init(_ description: String) {
        self.description = description
    }
}

/// A Swift plugin with its types erased: JSON in, JSON out. The engine and the Swift worker both run plugins through
/// it.
package final class PluginHost: Sendable {
    package let end: Route.End
    package let commands: [CommandDescription]
    /// Runs one command.
    package let run: _UseCase.Run
    /// Throws if a command would not decode.
    package let check: @Sendable (EncodedCommand, Coders) throws(UndecodableCommand) -> Void
    package let schemaVersion: Int
    /// A stored state as the plugin would store it now, with its view. Throws if the plugin cannot load it.
    package let restate: @Sendable (EncodedState) throws -> EncodedState

    /// Throws if the plugin's declarations contradict each other.
    package init<Hosted: Plugin>(_ plugin: Hosted) throws(PluginFault) {
        guard Hosted.schemaVersion >= 1 else {
            throw PluginFault("The plugin \(Hosted.name) has a schemaVersion below 1.")
        }
        do {
            commands = try Self.describe(Hosted.commands)
        } catch {
            throw PluginFault("The plugin \(Hosted.name) has a bad entry in its commands: \(error)")
        }
        end = Route.End(plugin)
        schemaVersion = Hosted.schemaVersion
        restate = { stored in
            let state = try Hosted.load(stored, decoder: ValueDecoder())
            let encoder = ValueEncoder()
            return EncodedState(
                state: try encoder.encode(state), view: try encoder.encode(Hosted.present(state)),
                schemaVersion: Hosted.schemaVersion)
        }
        run = plugin._useCase.run
        check = { command, coders throws(UndecodableCommand) in _ = try coders.event(Hosted.Event.self, of: command) }
    }

    private static func describe<Event: Codable>(_ commands: [Command<Event>]) throws -> [CommandDescription] {
        var described: [CommandDescription] = []
        for command in commands {
            let (name, data) = try ValueEncoder().encodeCase(command.example)
            _ = try ValueDecoder().decode(Event.self, case: name, data: data, strict: true)
            guard !described.contains(where: { $0.name == name }) else { throw PluginFault("\(name) is listed twice.") }
            let schema = command.schema ?? SchemaProbe.schema(of: Event.self, case: name.string, example: JSON(data))
            described.append(.init(name: name, summary: command.summary, schema: schema, isSecret: command.isSecret))
        }
        return described
    }
}
