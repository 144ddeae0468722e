/// Text that is not JSON, or JSON that does not fit a type.
public struct JSONError: Error, Equatable, CustomStringConvertible {
    package enum Kind: Sendable {
        case syntax
        /// It has NaN or an infinity, as Python spells them.
        case nonFinite
        case tooDeep
        case mismatch
        /// The type has no case of the name that it was asked to decode.
        case unknownCase
    }

    package let kind: Kind
    /// What was wrong and where: a byte offset in text, or a path in a value.
    public let description: String

    package init(_ kind: Kind, _ description: String) {
        self.kind = kind
        self.description = description
    }
}
