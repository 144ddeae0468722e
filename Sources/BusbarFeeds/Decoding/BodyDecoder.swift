import BusbarJSON
import BusbarProtocol
import FoundationEssentials

package enum Format: String, CaseIterable, Sendable {
    case json, msgpack, cbor
    case text, hex, base64

    /// Whether a body has parts. Otherwise it becomes one string.
    package var isStructured: Bool { self == .json || self == .msgpack || self == .cbor }
}

/// What becomes of NaN and the infinities.
package enum NonFinite: String, CaseIterable, Sendable {
    case reject
    case null

    static var fault: Fault {
        Fault(
            .badJSON,
            #"The body has NaN or an infinity, which JSON cannot hold. Set non_finite = "null" to read them as null."#)
    }
}

/// How a feed's bodies are written.
package struct BodyEncoding: Equatable, Sendable {
    package let compression: Compression?
    package let format: Format
    package let nonFinite: NonFinite

    package init(compression: Compression? = nil, format: Format = .json, nonFinite: NonFinite = .reject) {
        self.compression = compression
        self.format = format
        self.nonFinite = nonFinite
    }

    var isPlainJSON: Bool { compression == nil && format == .json }
}

/// Unpacks and decodes bodies into JSON.
package struct BodyDecoder {
    private let encoding: BodyEncoding
    private let depthLimit: Int
    private let inflater: Inflater?

    package init(_ encoding: BodyEncoding, depthLimit: Int = Limit.nesting) {
        self.encoding = encoding
        self.depthLimit = depthLimit
        inflater = encoding.compression.map(Inflater.init)
    }

    package func decode(_ body: Bytes) throws(Fault) -> RawJSON {
        // Binary numbers can be longer than their JSON.
        let limit = encoding.format == .msgpack || encoding.format == .cbor ? Limit.frameBytes : Limit.bodyBytes
        let plain = try inflater?.unpack(body, limit: limit) ?? body
        switch encoding.format {
        case .json:
            return try json(plain)
        case .msgpack:
            return try Transcoder.json(
                from: MessagePackReader(plain), depthLimit: depthLimit, nonFinite: encoding.nonFinite)
        case .cbor:
            return try Transcoder.json(from: CBORReader(plain), depthLimit: depthLimit, nonFinite: encoding.nonFinite)
        case .text, .hex, .base64:
            try Self.requireFit(plain.count)
            let text = try string(plain)
            try Self.requireFit(text.count)
            return RawJSON(trusted: text)
        }
    }

    static func requireFit(_ bytes: Int) throws(Fault) {
        guard bytes > Limit.bodyBytes else { return }
        throw Fault(.tooLarge, "As JSON, the body has more than the limit of \(Limit.bodyBytes) bytes.")
    }

    private func string(_ body: Bytes) throws(Fault) -> Bytes {
        guard encoding.format != .text || body.isUTF8 else {
            throw Fault(.badRequest, #"The body is not UTF-8. Any bytes can be read with format = "hex" or "base64"."#)
        }
        return Buffer.build { text in
            switch encoding.format {
            case .hex: text.append(quoted: Buffer.build { hex in body.forEach { hex.append(hex: $0) } })
            case .base64: text.append(quoted: Data(body).base64EncodedString())
            default: text.append(quoted: body)
            }
        }
    }

    private func json(_ body: Bytes) throws(Fault) -> RawJSON {
        try Self.requireFit(body.count)
        do { return try RawJSON(validating: body, depthLimit: depthLimit) } catch {
            guard error.kind == .nonFinite else { throw Fault(error) }
            guard encoding.nonFinite == .null else { throw NonFinite.fault }
        }
        do { return try RawJSON(validating: Self.withNulls(body), depthLimit: depthLimit) } catch { throw Fault(error) }
    }

    /// The text with `null` for each NaN and infinity outside its strings.
    private static func withNulls(_ text: Bytes) -> Bytes {
        let words: [Bytes] = ["NaN", "Infinity", "-Infinity"]
        return Buffer.build { result in
            var isInString = false
            var offset = 0
            while offset < text.count {
                if !isInString, let word = words.first(where: text.slice(from: offset).hasPrefix) {
                    result.append("null")
                    offset += word.count
                    continue
                }
                if text[offset] == UInt8(ascii: "\"") { isInString.toggle() }
                let end = min(offset + (text[offset] == UInt8(ascii: "\\") ? 2 : 1), text.count)
                result.append(text.slice(offset..<end))
                offset = end
            }
        }
    }
}

// MARK: Recognising

extension BodyDecoder {
    static let pickleAdvice = "It is a Python pickle, which is never read, since reading one can run any code."

    /// Whether the body is plainly a value of this encoding, be it one that is past a limit.
    func recognises(_ body: Bytes) -> Bool {
        do {
            let kind = try decode(body).kind
            // Almost any single byte is a number in the binary formats.
            return encoding.format == .json || kind == .object || kind == .array
        } catch {
            return error.code == .tooLarge && encoding.isPlainJSON && body.kind(at: 0) != .number
        }
    }

    /// What a body that could not be decoded plainly is instead, with the setting that would read it.
    func advice(on body: Bytes) -> String? {
        let plain = (try? inflater?.unpack(body, limit: Limit.bodyBytes)) ?? body
        if let compression = Compression(recognising: plain), compression != encoding.compression {
            return #"It is \#(compression), which compression = "\#(compression)" reads."#
        }
        if Self.isPickle(plain) { return Self.pickleAdvice }
        let others = [Format.json, .msgpack, .cbor].filter { $0 != encoding.format }
        let format = others.first { BodyDecoder(BodyEncoding(format: $0, nonFinite: .null)).recognises(plain) }
        return format.map { #"It can be read with format = "\#($0)"."# }
    }

    static func isPickle(_ body: Bytes) -> Bool {
        body.count > 3 && body[0] == 0x80 && (2...5).contains(body[1]) && body.last == UInt8(ascii: ".")
    }
}
