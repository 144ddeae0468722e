import BusbarJSON

/// An event that clients may send. The example's case gives the command its name, and its labels name the arguments.
public struct Command<Event: Sendable>: Sendable {
    package let example: Event
    package let summary: String
    package let isSecret: Bool
    package let schema: JSON?

    /// - Parameters:
    ///   - example: Any valid event of the case.
    ///   - summary: One sentence for `bus.describe`.
    ///   - secret: Keeps the arguments out of the journal, the history, the log and middleware. A secret command
    ///     cannot be scheduled or be a follow-up, since those are stored, and a repeat of its id is matched by
    ///     command and key alone.
    ///   - schema: The arguments' JSON Schema, where the one derived from the type says too little.
    public init(_ example: Event, _ summary: String, secret: Bool = false, schema: JSON? = nil) {
        self.example = example
        self.summary = summary
        self.isSecret = secret
        self.schema = schema
    }
}
