/// Checks text against RFC 8259, including its UTF-8, and builds nothing.
package struct Scanner {
    private let text: Bytes
    private let depthLimit: Int
    private var offset: Int
    /// The deepest nesting met so far.
    package private(set) var deepest = 0
    package private(set) var hasMetEscapes = false

    /// Scans `text` without a leading byte order mark and trailing white space or NUL bytes.
    package init(_ text: Bytes, depthLimit: Int) {
        var end = text.count
        while end > 0, text[end - 1] == 0 || text[end - 1].isJSONSpace { end -= 1 }
        self.text = text.slice(0..<end)
        self.depthLimit = depthLimit
        self.offset = text.word(at: 0) & 0xFF_FFFF == 0xBF_BBEF ? 3 : 0
    }

    /// The one value that the text holds.
    package mutating func document() throws(JSONError) -> RawJSON {
        RawJSON(trusted: text.slice(try document { _, _ in }))
    }

    /// Where the one value lies. If it is an object, `member` hears where each of its members does, as `Children` would
    /// say, as soon as that one has proved valid.
    package mutating func document(member: (_ name: Range<Int>, _ value: Range<Int>) -> Void) throws(JSONError)
        -> Range<Int>
    {
        skipSpace()
        let start = offset
        if current == UInt8(ascii: "{") { try object(depth: 1, member: member) } else { try value(depth: 0) }
        let end = offset
        skipSpace()
        guard offset == text.count else { throw failure("expected the end of the text") }
        return start..<end
    }

    @inline(__always)
    private var current: UInt8 { offset < text.count ? text.start[offset] : 0 }

    @inline(__always)
    private mutating func skipSpace() {
        while _slowPath(current.isJSONSpace) { offset &+= 1 }
    }

    @inline(__always)
    private mutating func take(_ character: Unicode.Scalar) -> Bool {
        guard current == UInt8(ascii: character) else { return false }
        offset &+= 1
        return true
    }

    private mutating func value(depth: Int) throws(JSONError) {
        switch current {
        case UInt8(ascii: "\""): try string()
        case UInt8(ascii: "{"): try object(depth: depth + 1) { _, _ in }
        case UInt8(ascii: "["): try array(depth: depth + 1)
        case UInt8(ascii: "t"): try word("true")
        case UInt8(ascii: "f"): try word("false")
        case UInt8(ascii: "n"): try word("null")
        case UInt8(ascii: "-"), UInt8(ascii: "0")...UInt8(ascii: "9"): try number()
        default: throw failure("expected a value")
        }
    }

    @inline(__always)
    private mutating func open(depth: Int) throws(JSONError) {
        guard depth <= depthLimit else { throw tooDeep() }
        deepest = max(deepest, depth)
        offset &+= 1
        skipSpace()
    }

    @inline(__always)
    private mutating func object(depth: Int, member: (Range<Int>, Range<Int>) -> Void) throws(JSONError) {
        try open(depth: depth)
        if take("}") { return }
        repeat {
            skipSpace()
            guard current == UInt8(ascii: "\"") else { throw failure("expected a member's name in double quotes") }
            let quote = offset
            try string()
            let name = quote &+ 1..<offset &- 1
            skipSpace()
            guard take(":") else { throw failure("expected a colon") }
            skipSpace()
            let start = offset
            if current == UInt8(ascii: "\"") { try string() } else { try value(depth: depth) }
            member(name, start..<offset)
            skipSpace()
        } while take(",")
        guard take("}") else { throw failure("expected a comma or a closing brace") }
    }

    private mutating func array(depth: Int) throws(JSONError) {
        try open(depth: depth)
        if take("]") { return }
        repeat {
            skipSpace()
            try value(depth: depth)
            skipSpace()
        } while take(",")
        guard take("]") else { throw failure("expected a comma or a closing bracket") }
    }

    private mutating func word(_ word: Bytes) throws(JSONError) {
        guard text.slice(from: offset).hasPrefix(word) else { throw failure("expected a value") }
        offset &+= word.count
    }

    private mutating func number() throws(JSONError) {
        _ = take("-")
        if !take("0") { try digits() }
        if take(".") { try digits() }
        if take("e") || take("E") {
            _ = take("+") || take("-")
            try digits()
        }
    }

    private mutating func digits() throws(JSONError) {
        guard current.isDigit else { throw failure("expected a digit") }
        while current.isDigit { offset &+= 1 }
    }

    @inline(__always)
    private mutating func string() throws(JSONError) {
        offset = text.endOfPlainText(from: offset &+ 1)
        if !take("\"") { try restOfString() }
    }

    private mutating func restOfString() throws(JSONError) {
        while true {
            offset = text.endOfPlainText(from: offset)
            switch current {
            case UInt8(ascii: "\""):
                offset &+= 1
                return
            case UInt8(ascii: "\\"): try escape()
            case 0x80...: try multibyteCharacter()
            default:
                throw failure(offset < text.count ? "a control character must be escaped" : "expected a closing quote")
            }
        }
    }

    private mutating func escape() throws(JSONError) {
        hasMetEscapes = true
        offset &+= 1
        guard take("u") else {
            guard Bytes(literal: "\"\\/bfnrt").contains(current) else { throw failure("unknown escape") }
            offset &+= 1
            return
        }
        let unit = try codeUnit()
        if UTF16.isLeadSurrogate(unit), take("\\"), take("u"), UTF16.isTrailSurrogate(try codeUnit()) { return }
        guard !UTF16.isSurrogate(unit) else { throw failure("a surrogate lacks its other half") }
    }

    private mutating func codeUnit() throws(JSONError) -> UInt16 {
        guard let unit = text.codeUnit(at: offset) else { throw failure("expected four hexadecimal digits") }
        offset &+= 4
        return unit
    }

    private mutating func multibyteCharacter() throws(JSONError) {
        guard let length = text.lengthOfMultibyteCharacter(at: offset) else { throw failure("the text is not UTF-8") }
        offset &+= length
    }

    @inline(never)
    private func tooDeep() -> JSONError {
        JSONError(.tooDeep, "The JSON nests deeper than \(depthLimit) levels at byte \(offset).")
    }

    @inline(never)
    private func failure(_ reason: StaticString) -> JSONError {
        guard (["NaN", "Infinity"] as [Bytes]).contains(where: text.slice(from: offset).hasPrefix) else {
            return JSONError(.syntax, "Invalid JSON at byte \(offset): \(reason).")
        }
        return JSONError(.nonFinite, "Invalid JSON at byte \(offset): JSON has no NaN and no Infinity.")
    }
}
