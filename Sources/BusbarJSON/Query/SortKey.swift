/// Bytes that sort as JSON values do in a query. No key begins with another, so more may follow one.
///
/// Indexes store them, which makes them part of the store's format.
package enum SortKey: UInt8 {
    /// A missing value, `null`, an array or an object, which all sort alike.
    case other = 1
    case `false`
    case `true`
    case negative
    case zero
    case positive
    case string

    package static func of(_ value: RawJSON?) -> Bytes { Buffer.build { $0.append(sortKeyOf: value) } }

    /// The keys of all numbers, or of all strings.
    package static func range(of kind: RawJSON.Kind) -> Range<Bytes> {
        kind == .number
            ? Bytes([negative.rawValue])..<Bytes([string.rawValue])
            : Bytes([string.rawValue])..<Bytes([string.rawValue + 1])
    }
}

extension Buffer {
    package mutating func append(sortKeyOf value: RawJSON?) {
        guard let value else { return append(SortKey.other.rawValue) }
        switch value.kind {
        case .null, .array, .object:
            append(SortKey.other.rawValue)
        case .bool:
            append((value.bool == true ? SortKey.true : .false).rawValue)
        case .number:
            Numeral.appendSortKey(of: value.text, to: &self)
        case .string:
            append(SortKey.string.rawValue)
            let inside = value.text.unowned.slice(1..<value.text.count - 1)
            guard inside.endOfPlainText(from: 0) < inside.count else {
                append(inside)
                return append(0)
            }
            for byte in inside.unescaped() {
                // The zero that ends it must sort below every byte of the text.
                if byte <= 1 { append(1) }
                append(byte <= 1 ? byte + 1 : byte)
            }
            append(0)
        }
    }
}
