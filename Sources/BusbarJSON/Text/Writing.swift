/// Writes JSON text. The caller opens and closes brackets; `member` and `element` put in the commas.
extension Buffer {
    /// Appends UTF-8 as a JSON string.
    @usableFromInline
    package mutating func append(quoted text: Bytes) {
        append(UInt8(ascii: "\""))
        if text.endOfPlainText(from: 0) == text.count { append(text) } else { append(escaping: text) }
        append(UInt8(ascii: "\""))
    }

    @inline(never)
    private mutating func append(escaping text: Bytes) {
        var start = 0
        var offset = text.endOfPlainText(from: 0)
        while offset < text.count {
            if text[offset] < 0x80 {
                append(text.slice(start..<offset))
                append(escapeOf: text[offset])
                start = offset + 1
            }
            offset = text.endOfPlainText(from: offset + 1)
        }
        append(text.slice(from: start))
    }

    @_disfavoredOverload @inline(__always)
    package mutating func append(quoted text: String) {
        text.lend { append(quoted: $0) }
    }

    /// Starts an array's next element.
    @inlinable
    package mutating func element() {
        if last != UInt8(ascii: "[") { append(UInt8(ascii: ",")) }
    }

    /// Starts an object's next member, whose name needs no escapes.
    @inlinable @inline(__always)
    package mutating func member(_ name: StaticString) {
        if last != UInt8(ascii: "{") { append(UInt8(ascii: ",")) }
        append(UInt8(ascii: "\""))
        append(Bytes(literal: name))
        append("\":")
    }

    @inlinable @inline(__always)
    package mutating func member(_ name: StaticString, json: Bytes) {
        member(name)
        append(json)
    }

    @inlinable @inline(__always)
    package mutating func member(_ name: StaticString, string: Bytes) {
        member(name)
        append(quoted: string)
    }

    @inlinable @inline(__always)
    package mutating func member(_ name: StaticString, integer: Int64) {
        member(name)
        append(decimal: integer)
    }

    package mutating func member(_ name: StaticString, time: Timestamp) {
        member(name)
        append(UInt8(ascii: "\""))
        append(time)
        append(UInt8(ascii: "\""))
    }

    private mutating func append(escapeOf byte: UInt8) {
        switch byte {
        case UInt8(ascii: "\""): append("\\\"")
        case UInt8(ascii: "\\"): append("\\\\")
        case 0x0A: append("\\n")
        case 0x0D: append("\\r")
        case 0x09: append("\\t")
        default:
            append("\\u00")
            append(hex: byte)
        }
    }

    package mutating func append(hex byte: UInt8) {
        let digits: Bytes = "0123456789abcdef"
        append(digits[Int(byte >> 4)])
        append(digits[Int(byte & 0xF)])
    }
}

extension String {
    /// Lends the UTF-8 without a copy. The loan must not outlive the call.
    @inline(__always)
    func lend<Result>(to body: (Bytes) -> Result) -> Result {
        var text = self
        return text.withUTF8 { Bytes.lend(UnsafeRawBufferPointer($0), to: body) }
    }
}
