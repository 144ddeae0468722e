/// A use case's "no". It reaches the caller as the error `refused`, and is stored as the command's outcome.
public struct Refusal: Error, Equatable, CustomStringConvertible {
    /// A short code that programs can test, such as `out_of_stock`.
    public let reason: String
    /// A sentence for people.
    public let message: String

    /// A refusal with a code for programs and a sentence for people.
    public init(_ reason: String, _ message: String) {
        self.reason = reason
        self.message = message
    }

    public var description: String { "\(reason): \(message)" }
}
