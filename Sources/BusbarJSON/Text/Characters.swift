private import Glibc

extension UInt8 {
    @inlinable package var isDigit: Bool { self &- UInt8(ascii: "0") < 10 }

    @inlinable package var isJSONSpace: Bool {
        self <= 0x20 && (self == 0x20 || self == 0x0A || self == 0x0D || self == 0x09)
    }
}

extension UInt64 {
    /// The byte eight times over, for looking at eight bytes of text at once.
    @inlinable @inline(__always)
    static func each(_ byte: UInt64) -> UInt64 { byte &* 0x0101_0101_0101_0101 }
}

extension Bytes {
    /// The offset of the first quote, backslash, control character or non-ASCII byte from `offset` on, else `count`.
    @inlinable @inline(__always)
    func endOfPlainText(from offset: Int) -> Int {
        var offset = offset
        while true {
            // Each term sets the top bit of the first byte of its kind. The zeros past the end are control characters.
            let word = word(at: offset)
            let quotes = (word ^ .each(0x22)) &- .each(1)
            let backslashes = (word ^ .each(0x5C)) &- .each(1)
            let found = (quotes | backslashes | (word &- .each(0x20)) | word) & .each(0x80)
            if found != 0 { return offset &+ found.trailingZeroBitCount >> 3 }
            offset &+= 8
        }
    }

    /// The value of the four hexadecimal digits at `offset`.
    func codeUnit(at offset: Int) -> UInt16? {
        guard offset + 4 <= count else { return nil }
        var unit: UInt16 = 0
        for byte in slice(offset..<offset + 4) {
            let letter = (byte | 0x20) &- UInt8(ascii: "a")
            guard byte.isDigit || letter < 6 else { return nil }
            unit = unit << 4 | UInt16(byte.isDigit ? byte - UInt8(ascii: "0") : letter + 10)
        }
        return unit
    }

    /// The length of the well-formed UTF-8 sequence of two bytes or more at `offset`.
    func lengthOfMultibyteCharacter(at offset: Int) -> Int? {
        var parser = UTF8.ForwardParser()
        var rest = unowned.slice(from: offset).makeIterator()
        guard case .valid(let character) = parser.parseScalar(from: &rest), character.count > 1 else { return nil }
        return character.count
    }

    /// Kept out of line, since Glibc is not for other modules to see.
    @inline(never) var hasBackslash: Bool { memchr(start, Int32(UInt8(ascii: "\\")), count) != nil }

    package var isUTF8: Bool { withUnsafeBytes { String(validating: $0, as: UTF8.self) != nil } }

    /// Whether the bytes are UTF-8 with none of U+0000–001F and U+007F–009F.
    package var isTextWithoutControls: Bool {
        var offset = 0
        while offset &+ 8 <= count, case let word = word(at: offset),
            ((word &- .each(0x20)) | (word &+ .each(1)) | word) & .each(0x80) == 0
        {
            offset &+= 8
        }
        while offset < count {
            let byte = self[offset]
            if byte &- 0x20 < 0x5F {
                offset &+= 1
            } else if let length = lengthOfMultibyteCharacter(at: offset), byte != 0xC2 || self[offset + 1] >= 0xA0 {
                offset &+= length
            } else {
                return false
            }
        }
        return true
    }

    /// The text that the inside of a valid JSON string stands for.
    @inlinable @inline(__always)
    package func unescaped() -> Bytes {
        endOfPlainText(from: 0) == count ? self : withEscapesReplaced()
    }

    @usableFromInline
    func withEscapesReplaced() -> Bytes {
        var offset = endOfPlainText(from: 0)
        while offset < count, self[offset] != UInt8(ascii: "\\") { offset = endOfPlainText(from: offset + 1) }
        guard offset < count else { return self }
        var result = Buffer(capacity: count)
        result.append(slice(0..<offset))
        while offset < count {
            guard self[offset] == UInt8(ascii: "\\") else {
                result.append(self[offset])
                offset += 1
                continue
            }
            offset += 2
            switch self[offset - 1] {
            case UInt8(ascii: "b"): result.append(0x08)
            case UInt8(ascii: "f"): result.append(0x0C)
            case UInt8(ascii: "n"): result.append(0x0A)
            case UInt8(ascii: "r"): result.append(0x0D)
            case UInt8(ascii: "t"): result.append(0x09)
            case UInt8(ascii: "u"): UTF8.encode(escapedScalar(at: &offset)) { result.append($0) }
            case let byte: result.append(byte)
            }
        }
        return result.bytes()
    }

    private func escapedScalar(at offset: inout Int) -> Unicode.Scalar {
        var value = UInt32(codeUnit(at: offset) ?? 0xFFFD)
        offset += 4
        if value & 0xFC00 == 0xD800, let trail = codeUnit(at: offset + 2) {
            value = 0x10000 + (value & 0x3FF) << 10 + UInt32(trail & 0x3FF)
            offset += 6
        }
        return Unicode.Scalar(value) ?? "\u{FFFD}"
    }
}
