import BusbarJSON

/// Stored values are runs of numbers (LEB128) and fields (a length, then that many bytes).
extension Buffer {
    @inline(__always)
    package mutating func append(number: Int64) {
        append(atMost: 10) { place in
            var rest = UInt64(bitPattern: number)
            var count = 0
            while rest >= 0x80 {
                place[count] = UInt8(truncatingIfNeeded: rest) | 0x80
                count &+= 1
                rest >>= 7
            }
            place[count] = UInt8(truncatingIfNeeded: rest)
            return count &+ 1
        }
    }

    @inline(__always)
    package mutating func append(field: Bytes) {
        append(number: Int64(field.count))
        if !field.isEmpty { append(field) }
    }

    /// Appends the low `width` bytes, most significant first, so that keys sort as their numbers do.
    @inline(__always)
    package mutating func append(bigEndian value: UInt64, width: Int) {
        append(atMost: 8) { place in
            UnsafeMutableRawPointer(place).storeBytes(of: (value << (64 - 8 * width)).bigEndian, as: UInt64.self)
            return width
        }
    }
}

/// Reads what those write. Whatever the bytes, it throws rather than traps.
package struct BinaryReader {
    private let bytes: Bytes
    package private(set) var offset: Int

    /// No stored number comes near this, so sums of a few of them cannot overflow.
    private static let largestNumber: UInt64 = 1 << 50

    package init(_ bytes: Bytes, at offset: Int = 0) {
        self.bytes = bytes
        self.offset = offset
    }

    package var isAtEnd: Bool { offset >= bytes.count }

    @inline(__always)
    package mutating func number() throws(StoreError) -> Int64 {
        var value: UInt64 = 0
        var shift: UInt64 = 0
        while offset < bytes.count, shift < 56 {
            let byte = bytes[offset]
            offset &+= 1
            value |= UInt64(byte & 0x7F) &<< shift
            if byte < 0x80 {
                guard value <= Self.largestNumber else { break }
                return Int64(value)
            }
            shift &+= 7
        }
        throw Self.malformed
    }

    @inline(__always)
    package mutating func field() throws(StoreError) -> Bytes {
        let count = Int(try number())
        return count == 0 ? Bytes() : try take(count)
    }

    package mutating func skipField() throws(StoreError) {
        let count = Int(try number())
        guard count <= bytes.count &- offset else { throw Self.malformed }
        offset &+= count
    }

    @inline(__always)
    package mutating func bigEndian(width: Int) throws(StoreError) -> UInt64 {
        guard width <= bytes.count &- offset else { throw Self.malformed }
        defer { offset &+= width }
        return (offset..<offset &+ width).reduce(0) { $0 << 8 | UInt64(bytes[$1]) }
    }

    package func rest() -> Bytes { bytes.slice(from: offset) }

    @inline(__always)
    private mutating func take(_ count: Int) throws(StoreError) -> Bytes {
        guard count <= bytes.count &- offset else { throw Self.malformed }
        defer { offset &+= count }
        return bytes.slice(offset..<offset &+ count)
    }

    package static var malformed: StoreError { StoreError(.damaged, "A stored value is malformed. Run verify.") }
}
