/// The exact value of a JSON number, in a form that every spelling of it shares.
struct Numeral: Hashable {
    private var isNegative = false
    /// The significant digits, with no zero at either end. None for zero.
    private var digits: [UInt8] = []
    /// The power of ten to multiply the digits by.
    private var exponent: Int128 = 0
    /// An exponent too long for arithmetic, as written; `exponent` then holds only what is to be added to it.
    private var hugeExponent: [UInt8] = []

    /// Reads a valid JSON number.
    init(_ text: Bytes) {
        let marker = text.firstIndex { $0 | 0x20 == UInt8(ascii: "e") } ?? text.count
        var isFraction = false
        for byte in text.slice(0..<marker) {
            if byte == UInt8(ascii: ".") { isFraction = true }
            guard byte.isDigit else { continue }
            if isFraction { exponent -= 1 }
            if byte != UInt8(ascii: "0") || !digits.isEmpty { digits.append(byte - UInt8(ascii: "0")) }
        }
        while digits.last == 0 {
            digits.removeLast()
            exponent += 1
        }
        guard !digits.isEmpty else {
            exponent = 0
            return
        }
        isNegative = text[0] == UInt8(ascii: "-")
        guard marker < text.count else { return }
        let sign = text[marker + 1] == UInt8(ascii: "-") ? -1 : 1
        let written = text.slice(from: marker + 1).drop { !$0.isDigit || $0 == UInt8(ascii: "0") }
        if written.count > 36 {
            hugeExponent = [sign < 0 ? 1 : 0] + written
        } else {
            exponent += Int128(sign) * written.reduce(0) { $0 * 10 + Int128($1 - UInt8(ascii: "0")) }
        }
    }

    /// A text that only numbers of this value have.
    var canonicalText: String {
        let parts = [digits, hugeExponent].map { $0.map(String.init).joined() }
        return "\(isNegative ? "-" : "+")\(parts[0])e\(exponent)e\(parts[1])"
    }

    /// Appends the sign, the magnitude's power of ten, and its digits. A negative number's bytes are inverted.
    static func appendSortKey(of text: Bytes, to key: inout Buffer) {
        guard text.count < 100, text[0] != UInt8(ascii: "0"), text.allSatisfy(\.isDigit) else {
            return Numeral(text).appendSortKey(to: &key)
        }
        var end = text.count
        while text[end - 1] == UInt8(ascii: "0") { end -= 1 }
        key.append(SortKey.positive.rawValue)
        key.append(UInt8(128 + text.count))
        key.append(text.slice(0..<end))
        key.append(0)
    }

    private func appendSortKey(to key: inout Buffer) {
        guard !digits.isEmpty else { return key.append(SortKey.zero.rawValue) }
        let power = exponent + Int128(digits.count)
        let longPower = withUnsafeBytes(of: (UInt128(bitPattern: power) ^ 1 << 127).bigEndian, Array.init)
        var bytes: [UInt8]
        if let isTiny = hugeExponent.first.map({ $0 == 1 }) {
            let written = withUnsafeBytes(of: UInt32(hugeExponent.count).bigEndian, Array.init) + hugeExponent
            bytes = (isTiny ? [1] + written.map(~) : [255] + written) + longPower
        } else {
            bytes = abs(power) <= 100 ? [UInt8(128 + power)] : [power < 0 ? 2 : 254] + longPower
        }
        bytes += digits.map { $0 + UInt8(ascii: "0") } + [0]
        key.append((isNegative ? SortKey.negative : .positive).rawValue)
        for byte in bytes { key.append(isNegative ? ~byte : byte) }
    }

    /// The value of a valid JSON number, if it is whole and fits.
    @inline(__always)
    static func integer<Integer: FixedWidthInteger>(_ text: Bytes) -> Integer? {
        if let value = shortInteger(text) { return Integer(exactly: value) }
        return Numeral(text).wholeValue.flatMap { Integer(exactly: $0) }
    }

    /// The usual case: plain digits, too few to overflow.
    private static func shortInteger(_ text: Bytes) -> Int64? {
        guard text.count <= 18 else { return nil }
        let isNegative = text[0] == UInt8(ascii: "-")
        var value: Int64 = 0
        for offset in (isNegative ? 1 : 0)..<text.count {
            guard text[offset].isDigit else { return nil }
            value = value &* 10 &+ Int64(text[offset] &- UInt8(ascii: "0"))
        }
        return isNegative ? -value : value
    }

    private var wholeValue: Int128? {
        guard hugeExponent.isEmpty, exponent >= 0, Int128(digits.count) + exponent <= 38 else { return nil }
        let value = (digits + repeatElement(0, count: Int(exponent))).reduce(0) { $0 * 10 + Int128($1) }
        return isNegative ? -value : value
    }
}
