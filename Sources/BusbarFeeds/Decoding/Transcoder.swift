import BusbarJSON
import BusbarProtocol
import FoundationEssentials

/// Writes a reader's tokens as JSON, and stops as soon as that is too large or too deep.
struct Transcoder<Reader: TokenReader>: ~Copyable {
    private var reader: Reader
    private let depthLimit: Int
    private let nonFinite: NonFinite
    private var json = Buffer()

    static func json(from reader: Reader, depthLimit: Int, nonFinite: NonFinite) throws(Fault) -> RawJSON {
        var transcoder = Transcoder(reader: reader, depthLimit: depthLimit, nonFinite: nonFinite)
        try transcoder.write(try transcoder.reader.next(), depth: 0)
        if case let left = transcoder.reader.rest.count, left > 0 {
            throw Reader.malformed("\(left == 1 ? "a byte is" : "\(left) bytes are") left over after its value")
        }
        return RawJSON(trusted: transcoder.json.bytes())
    }

    private init(reader: Reader, depthLimit: Int, nonFinite: NonFinite) {
        self.reader = reader
        self.depthLimit = depthLimit
        self.nonFinite = nonFinite
    }

    private mutating func write(_ token: Token, depth: Int) throws(Fault) {
        switch token {
        case .null: json.append("null")
        case .bool(let value): json.append(value ? "true" : "false")
        case .unsigned(let value): json.append(decimal: value, width: 1)
        case .negative(let below): json.append(text: String(-1 - Int128(below)))
        case .digits(let digits): json.append(digits)
        case .single(let value): try write(real: value)
        case .double(let value): try write(real: value)
        case .time(let text): json.append(quoted: text)
        case .text(let text):
            try requireRoom(for: text.count)
            guard text.isTextWithoutControls || text.isUTF8 else {
                throw Reader.malformed("a string or key is not UTF-8")
            }
            json.append(quoted: text)
        case .bytes(let bytes):
            try requireRoom(for: bytes.count)
            json.append(quoted: Data(bytes).base64EncodedString())
        case .array(let count): try writeArray(count: count, depth: depth + 1)
        case .map(let count): try writeMap(count: count, depth: depth + 1)
        case .end: throw Reader.malformed("it has a break where a value should be")
        }
        try requireRoom(for: 0)
    }

    private mutating func write(real: some BinaryFloatingPoint & CustomStringConvertible) throws(Fault) {
        guard real.isFinite || nonFinite == .null else { throw NonFinite.fault }
        json.append(text: real.isFinite ? real.description : "null")
    }

    private mutating func writeArray(count: Int?, depth: Int) throws(Fault) {
        try open("[", depth: depth)
        var left = count
        while let token = try nextEntry(left: &left) {
            json.element()
            try write(token, depth: depth)
        }
        json.append("]")
    }

    private mutating func writeMap(count: Int?, depth: Int) throws(Fault) {
        let start = json.count
        try open("{", depth: depth)
        var left = count
        var hasConvertedKey = false
        while let key = try nextEntry(left: &left) {
            if json.count > start + 1 { json.append(",") }
            if try write(key: key) { hasConvertedKey = true }
            json.append(":")
            try write(try reader.next(), depth: depth)
        }
        json.append("}")
        guard hasConvertedKey, json.lend(start..<json.count, to: { RawJSON(trusted: $0).repeatedName != nil }) else {
            return
        }
        throw Reader.malformed("two keys of a map would be the same text")
    }

    /// Returns whether it was of another kind than text.
    private mutating func write(key: Token) throws(Fault) -> Bool {
        switch key {
        case .text:
            try write(key, depth: 0)
            return false
        case .bytes(let bytes):
            try write(.text(bytes), depth: 0)
        case .unsigned, .negative, .digits:
            json.append("\"")
            try write(key, depth: 0)
            json.append("\"")
        default:
            throw Reader.malformed("a map has a key that is neither a string nor an integer")
        }
        return true
    }

    private mutating func nextEntry(left: inout Int?) throws(Fault) -> Token? {
        guard left != 0 else { return nil }
        let token = try reader.next()
        if case .end = token, left == nil { return nil }
        left? -= 1
        return token
    }

    private mutating func open(_ bracket: Bytes, depth: Int) throws(Fault) {
        guard depth <= depthLimit else {
            throw Fault(.tooLarge, "The body nests deeper than the limit of \(depthLimit) levels.")
        }
        json.append(bracket)
    }

    private func requireRoom(for bytes: Int) throws(Fault) { try BodyDecoder.requireFit(json.count + bytes) }
}
