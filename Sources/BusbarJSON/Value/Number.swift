extension JSON {
    /// A number with all the digits that it was written with.
    public struct Number: Equatable, Sendable, CustomStringConvertible {
        /// The number as written.
        public let description: String

        init(description: String) {
            self.description = description
        }

        /// A whole number.
        public init(_ value: some BinaryInteger) {
            description = String(value)
        }

        /// The number, unless it is infinite or not a number, which JSON cannot write.
        public init?(_ value: Double) {
            guard value.isFinite else { return nil }
            description = String(value)
        }

        /// The value, if it is whole and fits. `3.0` and `1e2` are whole.
        public var int: Int? { description.lend { Numeral.integer($0) } }

        /// The nearest `Double`, which is infinite for a number beyond its range.
        public var double: Double { Double(description) ?? .nan }

        public static func == (left: Number, right: Number) -> Bool {
            left.description == right.description
                || left.description.lend(to: Numeral.init) == right.description.lend(to: Numeral.init)
        }
    }
}
