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
package struct UndecodableCommand: Error {
    package let cause: JSONError
}

/// A plugin cannot go on for a reason that its author or operator must mend.
package struct PluginFault: Error, CustomStringConvertible {
    package let description: String

    package init(_ description: String) {
        self.description = description
    }
}

/// A Swift plugin with its types erased: JSON in, JSON out. The engine and the Swift worker both run plugins through
/// it.
package protocol PluginHost: AnyObject, Sendable {
    var end: Route.End { get }
    var commands: [CommandDescription] { get }

    /// Throws if the command would not decode.
    func check(_ name: Bytes, data: RawJSON, coders: Coders) throws(UndecodableCommand)

    /// Runs one command. `state` is `nil` if the entity does not exist.
    func run(_ name: Bytes, data: RawJSON, state: EncodedState?, context: CommandContext, coders: Coders) async throws
        -> Verdict
}

extension Plugin {
    /// Throws if the plugin's declarations contradict each other.
    package func host() throws(PluginFault) -> any PluginHost {
        try TypedHost(plugin: self)
    }
}
