import BusbarJSON
import BusbarProtocol
import CBusbarCBOR

/// Uses only libcbor's streaming decoder, since its other allocates whatever a header claims.
struct CBORReader: TokenReader {
    /// What one call of the decoder finds.
    private enum Item {
        case token(Token)
        case tag(UInt64)
        /// A string in pieces, which run until an `end`.
        case pieces(areText: Bool)
    }

    /// What the decoder's callbacks are given.
    private struct Found {
        let input: Bytes
        var item = Item.token(.null)

        static func note(_ context: UnsafeMutableRawPointer?, _ token: Token) { note(context, item: .token(token)) }

        static func note(_ context: UnsafeMutableRawPointer?, item: Item) {
            context?.assumingMemoryBound(to: Found.self).pointee.item = item
        }

        static func slice(_ context: UnsafeMutableRawPointer?, from start: UnsafePointer<UInt8>?, count: Int) -> Bytes {
            guard let input = context?.assumingMemoryBound(to: Found.self).pointee.input, let start else {
                return Bytes()
            }
            let offset = input.withUnsafeBytes { UnsafeRawPointer(start) - $0.baseAddress! }
            return input.slice(offset..<offset + count)
        }
    }

    static let formatName = "CBOR"

    private(set) var rest: Bytes

    /// Writing an integer's digits takes time by the square of its length.
    private static let integerBytes = 512
    /// The tags 6 to 20, which libcbor 0.8 refuses.
    private static let refusedTags: ClosedRange<UInt8> = 0xC6...0xD4

    private static let callbacks = cbor_callbacks(
        uint8: { Found.note($0, .unsigned(UInt64($1))) }, uint16: { Found.note($0, .unsigned(UInt64($1))) },
        uint32: { Found.note($0, .unsigned(UInt64($1))) }, uint64: { Found.note($0, .unsigned($1)) },
        negint64: { Found.note($0, .negative($1)) }, negint32: { Found.note($0, .negative(UInt64($1))) },
        negint16: { Found.note($0, .negative(UInt64($1))) }, negint8: { Found.note($0, .negative(UInt64($1))) },
        byte_string_start: { Found.note($0, item: .pieces(areText: false)) },
        byte_string: { Found.note($0, .bytes(Found.slice($0, from: $1, count: Int($2)))) },
        string: { Found.note($0, .text(Found.slice($0, from: $1, count: Int($2)))) },
        string_start: { Found.note($0, item: .pieces(areText: true)) },
        indef_array_start: { Found.note($0, .array(count: nil)) },
        array_start: { Found.note($0, .array(count: Int(clamping: UInt(truncatingIfNeeded: $1)))) },
        indef_map_start: { Found.note($0, .map(count: nil)) },
        map_start: { Found.note($0, .map(count: Int(clamping: UInt(truncatingIfNeeded: $1)))) },
        tag: { Found.note($0, item: .tag($1)) }, float2: { Found.note($0, .single($1)) },
        float4: { Found.note($0, .single($1)) }, float8: { Found.note($0, .double($1)) },
        undefined: { Found.note($0, .null) }, null: { Found.note($0, .null) }, boolean: { Found.note($0, .bool($1)) },
        indef_break: { Found.note($0, .end) })

    init(_ body: Bytes) {
        rest = body
    }

    mutating func next() throws(Fault) -> Token {
        // Only the tag next to the value can be one that means something here.
        var tag: UInt64?
        while true {
            switch try item() {
            case .tag(let number): tag = number
            case .token(let token): return try Self.apply(tag, to: token)
            case .pieces(let areText): return try Self.apply(tag, to: try joinPieces(areText: areText))
            }
        }
    }

    private mutating func item() throws(Fault) -> Item {
        guard let first = rest.first else { throw Self.cutShort }
        if Self.refusedTags.contains(first) {
            rest = rest.slice(from: 1)
            return .tag(UInt64(first & 0x1F))
        }
        var found = Found(input: rest)
        let result = rest.withUnsafeBytes { bytes in
            withUnsafePointer(to: Self.callbacks) { callbacks in
                withUnsafeMutablePointer(to: &found) {
                    cbor_stream_decode(
                        bytes.baseAddress?.assumingMemoryBound(to: UInt8.self), bytes.count, callbacks, $0)
                }
            }
        }
        guard result.status == CBOR_DECODER_FINISHED else {
            throw result.status == CBOR_DECODER_NEDATA
                ? Self.cutShort : Self.malformed("it has a byte that begins no value which JSON can hold")
        }
        rest = rest.slice(from: result.read)
        return found.item
    }

    private mutating func joinPieces(areText: Bool) throws(Fault) -> Token {
        var whole = Buffer()
        while true {
            switch (try item(), areText) {
            case (.token(.text(let piece)), true), (.token(.bytes(let piece)), false): whole.append(piece)
            case (.token(.end), _): return areText ? .text(whole.bytes()) : .bytes(whole.bytes())
            default: throw Self.malformed("a string has a piece of another kind")
            }
        }
    }

    private static func apply(_ tag: UInt64?, to token: Token) throws(Fault) -> Token {
        guard let tag else { return token }
        switch (tag, token) {
        case (0, .text(let text)): return try time(rfc3339: text)
        case (1, .unsigned(let seconds)): return try time(seconds: Int64(clamping: seconds), nanoseconds: 0)
        case (1, .negative(let below)): return try time(seconds: -1 - Int64(clamping: below), nanoseconds: 0)
        case (1, .single(let seconds)): return try time(seconds: Double(seconds))
        case (1, .double(let seconds)): return try time(seconds: seconds)
        case (2...3, .bytes(let magnitude)): return .digits(try digits(of: magnitude, isNegative: tag == 3))
        case (0...3, _), (_, .end): throw malformed("the tag \(tag) has a value of the wrong kind")
        default: return token
        }
    }

    private static func time(rfc3339 text: Bytes) throws(Fault) -> Token {
        guard let moment = Timestamp(rfc3339: text) else { throw malformed("a time is not RFC 3339") }
        let decimals = text.drop { $0 != UInt8(ascii: ".") }.dropFirst().prefix(while: \.isDigit)
        let nanoseconds = (Array(decimals) + repeatElement(UInt8(ascii: "0"), count: 9)).prefix(9).reduce(UInt32(0)) {
            $0 * 10 + UInt32($1 & 0xF)
        }
        return try time(
            seconds: (moment.microseconds - Int64(nanoseconds / 1000)) / 1_000_000, nanoseconds: nanoseconds)
    }

    private static func time(seconds: Double) throws(Fault) -> Token {
        guard seconds.isFinite else { return .double(seconds) }
        // A present-day time in a Double is exact to a microsecond only.
        let unit = seconds.ulp < 1e-9 ? 1e9 : 1e6
        let whole = seconds.rounded(.down)
        let nanoseconds = UInt32(((seconds - whole) * unit).rounded() * (1e9 / unit))
        let carried = whole + Double(nanoseconds / 1_000_000_000)
        return try time(seconds: Int64(exactly: carried) ?? .max, nanoseconds: nanoseconds % 1_000_000_000)
    }

    /// A negative integer is stored as its distance below minus one.
    private static func digits(of magnitude: Bytes, isNegative: Bool) throws(Fault) -> Bytes {
        guard magnitude.count <= integerBytes else {
            throw Fault(.tooLarge, "An integer has more than the limit of \(integerBytes) bytes.")
        }
        // Nine digits each, the lowest first.
        var groups: [UInt64] = [0]
        func multiply(by factor: UInt64, adding term: UInt64) {
            var carry = term
            for index in groups.indices {
                (carry, groups[index]) = (groups[index] * factor + carry).quotientAndRemainder(
                    dividingBy: 1_000_000_000)
            }
            if carry > 0 { groups.append(carry) }
        }
        for byte in magnitude { multiply(by: 256, adding: UInt64(byte)) }
        if isNegative { multiply(by: 1, adding: 1) }
        return Buffer.build { text in
            if isNegative { text.append("-") }
            for (index, group) in groups.reversed().enumerated() {
                text.append(decimal: group, width: index == 0 ? 1 : 9)
            }
        }
    }
}
