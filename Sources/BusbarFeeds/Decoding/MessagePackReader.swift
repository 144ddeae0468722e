import BusbarJSON
import BusbarProtocol
import CBusbarMessagePack

struct MessagePackReader: TokenReader {
    static let formatName = "MessagePack"

    private(set) var rest: Bytes

    private static let timeExtension: Int8 = -1

    init(_ body: Bytes) {
        rest = body
    }

    mutating func next() throws(Fault) -> Token {
        let token = try header()
        let bits = UInt64(token.data.value.hi) << 32 | UInt64(token.data.value.lo)
        let length = Int(token.length)
        switch token.type {
        case MPACK_TOKEN_NIL: return .null
        case MPACK_TOKEN_BOOLEAN: return .bool(mpack_unpack_boolean(token) != 0)
        case MPACK_TOKEN_UINT: return .unsigned(bits)
        // libmpack calls a value signed only if it is negative, and gives its own bytes of two's complement.
        case MPACK_TOKEN_SINT: return .negative(~bits & (.max >> (64 - 8 * length)))
        case MPACK_TOKEN_FLOAT:
            return length == 4 ? .single(Float(bitPattern: token.data.value.lo)) : .double(Double(bitPattern: bits))
        case MPACK_TOKEN_ARRAY: return .array(count: length)
        case MPACK_TOKEN_MAP: return .map(count: length)
        case MPACK_TOKEN_STR: return .text(try take(length))
        case MPACK_TOKEN_BIN: return .bytes(try take(length))
        default: return try readExtension(Int8(truncatingIfNeeded: token.data.ext_type), content: try take(length))
        }
    }

    /// Reads a token, less the content of a string or extension, which `take` slices without a copy.
    private mutating func header() throws(Fault) -> mpack_token_t {
        guard !rest.isEmpty else { throw Self.cutShort }
        var state = mpack_tokbuf_t()
        var token = mpack_token_t()
        var left = rest.count
        mpack_tokbuf_init(&state)
        let status = rest.withUnsafeBytes { bytes in
            var start = bytes.baseAddress?.assumingMemoryBound(to: CChar.self)
            return Int(mpack_read(&state, &start, &left, &token))
        }
        guard status == MPACK_OK else {
            throw status == MPACK_EOF ? Self.cutShort : Self.malformed("it has a byte that begins no value")
        }
        rest = rest.slice(from: rest.count - left)
        return token
    }

    private mutating func take(_ count: Int) throws(Fault) -> Bytes {
        guard count <= rest.count else { throw Self.cutShort }
        defer { rest = rest.slice(from: count) }
        return rest.slice(0..<count)
    }

    private func readExtension(_ type: Int8, content: Bytes) throws(Fault) -> Token {
        func number(_ range: Range<Int>) -> UInt64 { content.slice(range).reduce(0) { $0 << 8 | UInt64($1) } }
        guard type == Self.timeExtension else {
            throw Self.malformed("it has an extension of type \(type), which JSON cannot hold")
        }
        switch content.count {
        case 4: return try Self.time(seconds: Int64(number(0..<4)), nanoseconds: 0)
        case 8:
            return try Self.time(
                seconds: Int64(number(0..<8) & (1 << 34 - 1)), nanoseconds: UInt32(number(0..<8) >> 34))
        case 12: return try Self.time(seconds: Int64(bitPattern: number(4..<12)), nanoseconds: UInt32(number(0..<4)))
        default: throw Self.malformed("a time extension has \(content.count) bytes")
        }
    }
}
