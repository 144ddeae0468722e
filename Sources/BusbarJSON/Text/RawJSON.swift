/// One valid JSON value, kept as its text and taken apart only as far as someone asks.
package struct RawJSON: Sendable {
    package enum Kind: String {
        case null
        case bool = "true or false"
        case number = "a number"
        case string = "a string"
        case array = "an array"
        case object = "an object"
    }

    /// The text, with no space around it.
    package let text: Bytes

    package static var null: RawJSON { RawJSON(trusted: "null") }
    package static var emptyObject: RawJSON { RawJSON(trusted: "{}") }

    /// Wraps text that has been scanned, or that our own writer made.
    package init(trusted text: Bytes) {
        self.text = text
    }

    package init(validating text: Bytes, depthLimit: Int = 256) throws(JSONError) {
        var scanner = Scanner(text, depthLimit: depthLimit)
        self = try scanner.document()
    }

    package var kind: Kind { text.kind(at: 0) }

    /// A string's text, without quotes and escapes.
    package var string: Bytes? {
        kind == .string ? text.slice(1..<text.count - 1).unescaped() : nil
    }

    package var bool: Bool? {
        kind == .bool ? text[0] == UInt8(ascii: "t") : nil
    }

    /// The number, if it is whole and fits, however it is spelled.
    package var integer: Int64? {
        kind == .number ? Numeral.integer(text) : nil
    }

    /// An object's members in the order written, repeats included.
    package var members: some Sequence<(name: Bytes, value: RawJSON)> {
        Children(text, of: .object).lazy.map { [text] in
            (text.slice($0.name).unescaped(), RawJSON(trusted: text.slice($0.value)))
        }
    }

    package var elements: some Sequence<RawJSON> {
        Children(text, of: .array).lazy.map { [text] in RawJSON(trusted: text.slice($0.value)) }
    }

    /// An object's first member of that name, unless it is `null`.
    package subscript(name: Bytes) -> RawJSON? {
        for member in members where member.name == name {
            return member.value.kind == .null ? nil : member.value
        }
        return nil
    }

    /// A name that two of an object's own members have.
    package var repeatedName: Bytes? {
        var seen = Set<Bytes>()
        return members.first { !seen.insert($0.name).inserted }?.name
    }

    /// Whether two texts stand for equal values, whatever their spacing, escapes, member order and numbers' spelling.
    package func isEquivalent(to other: RawJSON) -> Bool {
        text == other.text || JSON(self) == JSON(other)
    }

    /// The same value with no white space outside strings.
    package func compacted() -> RawJSON {
        var result = Buffer(capacity: text.count)
        var offset = 0
        while offset < text.count {
            let end = text[offset] == UInt8(ascii: "\"") ? text.endOfString(at: offset) : offset + 1
            if !text[offset].isJSONSpace { result.append(text.slice(offset..<end)) }
            offset = end
        }
        return RawJSON(trusted: result.bytes())
    }
}

/// Finds where the members of an object, or the elements of an array, lie in valid text.
struct Children: Sequence, IteratorProtocol {
    private let text: Bytes
    private let isObject: Bool
    private var offset: Int

    /// Yields nothing if the value at `start` is of another kind.
    @inline(__always)
    init(_ text: Bytes, at start: Int = 0, of kind: RawJSON.Kind) {
        self.text = text
        self.isObject = kind == .object
        self.offset = text.kind(at: start) == kind ? start + 1 : text.count
    }

    /// The inside of the name's quotes, which is empty in an array, and the value.
    @inline(__always)
    mutating func next() -> (name: Range<Int>, value: Range<Int>)? {
        while offset < text.count, text[offset].isJSONSpace || text[offset] == UInt8(ascii: ",") { offset &+= 1 }
        guard offset < text.count, text[offset] | 0x20 != UInt8(ascii: "}") else { return nil }
        var name = 0..<0
        if isObject {
            let end = text.endOfString(at: offset)
            name = offset &+ 1..<end &- 1
            offset = end
            while text[offset].isJSONSpace || text[offset] == UInt8(ascii: ":") { offset &+= 1 }
        }
        let start = offset
        offset = text.endOfValue(at: start)
        return (name, start..<offset)
    }
}

extension Bytes {
    @inline(__always)
    package func kind(at offset: Int) -> RawJSON.Kind {
        switch self[offset] {
        case UInt8(ascii: "{"): .object
        case UInt8(ascii: "["): .array
        case UInt8(ascii: "\""): .string
        case UInt8(ascii: "n"): .null
        case UInt8(ascii: "t"), UInt8(ascii: "f"): .bool
        default: .number
        }
    }

    /// The offset after the string whose opening quote is at `start`.
    fileprivate func endOfString(at start: Int) -> Int {
        var offset = start &+ 1
        while true {
            offset = endOfPlainText(from: offset)
            if self[offset] == UInt8(ascii: "\"") { return offset &+ 1 }
            offset &+= self[offset] == UInt8(ascii: "\\") ? 2 : 1
        }
    }

    fileprivate func endOfValue(at start: Int) -> Int {
        var offset = start
        var depth = 0
        while offset < count {
            switch self[offset] {
            case UInt8(ascii: "\""):
                offset = endOfString(at: offset)
                if depth == 0 { return offset }
                continue
            case UInt8(ascii: "{"), UInt8(ascii: "["):
                depth &+= 1
            case UInt8(ascii: "}"), UInt8(ascii: "]"):
                if depth <= 1 { return offset &+ depth }
                depth &-= 1
            case UInt8(ascii: ","), 0...0x20:
                if depth == 0 { return offset }
            default:
                break
            }
            offset &+= 1
        }
        return offset
    }
}
