private import Glibc

/// A growing run of bytes with one owner, which is appended to and then copied out.
///
/// It manages its own memory because `[UInt8]` checks for sharing at every append, and this is on every command's way.
@usableFromInline
package struct Buffer: ~Copyable {
    @usableFromInline var start: UnsafeMutablePointer<UInt8>
    @usableFromInline var capacity: Int
    @usableFromInline var used = 0

    /// What an emptied buffer may keep, so that one large message does not hold its memory for good.
    private static let retainedCapacity = 1 << 20

    package init(capacity: Int = 256) {
        self.start = Self.allocate(capacity)
        self.capacity = capacity
    }

    deinit {
        Self.deallocate(start)
    }

    /// Swift's own way asks for an alignment, which takes more than twice as long.
    @inline(never)
    private static func allocate(_ count: Int) -> UnsafeMutablePointer<UInt8> {
        malloc(max(count, 1)).assumingMemoryBound(to: UInt8.self)
    }

    @inline(never)
    private static func deallocate(_ memory: UnsafeMutablePointer<UInt8>) { free(memory) }

    /// The bytes that `body` appends to an empty buffer.
    package static func build<Failure>(_ body: (inout Buffer) throws(Failure) -> Void) throws(Failure) -> Bytes {
        var buffer = Buffer()
        try body(&buffer)
        return buffer.bytes()
    }

    @inlinable package var count: Int { used }
    @inlinable package var isEmpty: Bool { used == 0 }
    @inlinable package var last: UInt8? { used == 0 ? nil : start[used &- 1] }

    /// A copy of the contents.
    @inlinable
    package func bytes() -> Bytes {
        Bytes(copying: UnsafeRawBufferPointer(start: start, count: used))
    }

    /// Lends part of the contents without a copy. The loan must not outlive the call; `detached()` makes it last.
    @inlinable @inline(__always)
    package func lend<Result, Failure>(
        _ range: Range<Int>, to body: (Bytes) throws(Failure) -> Result
    ) throws(Failure) -> Result {
        try body(Bytes(owner: nil, start: start, count: used).slice(range))
    }

    /// Lends all of the contents.
    @inlinable @inline(__always)
    package func lend<Result, Failure>(to body: (Bytes) throws(Failure) -> Result) throws(Failure) -> Result {
        try body(Bytes(owner: nil, start: start, count: used))
    }

    @inlinable @inline(__always)
    package mutating func append(_ byte: UInt8) {
        reserve(1)
        let end = start + used
        used &+= 1
        end.pointee = byte
    }

    @inlinable @inline(__always)
    package mutating func append(_ bytes: Bytes) {
        reserve(bytes.count)
        let end = UnsafeMutableRawPointer(start + used)
        used &+= bytes.count
        end.copyMemory(from: bytes.start, byteCount: bytes.count)
    }

    @inlinable
    package mutating func append(contentsOf source: UnsafeRawBufferPointer) {
        guard let base = source.baseAddress else { return }
        append(Bytes(owner: nil, start: base.assumingMemoryBound(to: UInt8.self), count: source.count))
    }

    /// Lets `write` fill some of so many bytes in place, and return how many it did.
    @inlinable @inline(__always)
    package mutating func append<Failure>(
        atMost limit: Int, _ write: (UnsafeMutablePointer<UInt8>) throws(Failure) -> Int
    ) throws(Failure) {
        reserve(limit)
        let before = used
        used = try before &+ write(start + before)
    }

    package mutating func append(text: String) {
        var text = text
        text.withUTF8 { append(contentsOf: UnsafeRawBufferPointer($0)) }
    }

    @usableFromInline
    package mutating func append(decimal value: Int64) {
        if value < 0 { append(UInt8(ascii: "-")) }
        append(decimal: value.magnitude, width: 1)
    }

    /// Appends the digits, with zeros in front to make at least `width`, which is 1 or more.
    package mutating func append(decimal value: UInt64, width: Int) {
        guard value < 100_000_000, width <= 8 else { return append(longDecimal: value, width: width) }
        // One word is split into two lanes of four digits, then four of two, then eight of one, the first lowest.
        let fours = value / 10_000 | (value % 10_000) &<< 32
        let hundreds = (fours &* 10_486) &>> 20 & 0x0000_007F_0000_007F
        let twos = hundreds | (fours &- 100 &* hundreds) &<< 16
        let tens = (twos &* 103) &>> 10 & 0x000F_000F_000F_000F
        let digits = tens | (twos &- 10 &* tens) &<< 8
        let zeros = min(digits.trailingZeroBitCount / 8, 8 &- width)
        reserve(8)
        let text = (digits | 0x3030_3030_3030_3030) &>> (8 &* zeros)
        UnsafeMutableRawPointer(start + used).storeBytes(of: text.littleEndian, as: UInt64.self)
        used &+= 8 &- zeros
    }

    @inline(never)
    private mutating func append(longDecimal value: UInt64, width: Int) {
        append(decimal: value / 100_000_000, width: max(width - 8, 1))
        append(decimal: value % 100_000_000, width: 8)
    }

    package mutating func removeLast(_ count: Int) {
        precondition((0...used).contains(count))
        used -= count
    }

    package mutating func removeAll() {
        used = 0
        if capacity > Self.retainedCapacity { reallocate(capacity: Self.retainedCapacity) }
    }

    @inlinable @inline(__always)
    mutating func reserve(_ extra: Int) {
        if _slowPath(capacity &- used < extra) { grow(by: extra) }
    }

    @usableFromInline @inline(never)
    mutating func grow(by extra: Int) {
        // A large value is mostly followed by a few closing bytes, which should not make it move again.
        reallocate(capacity: max(capacity * 2, used + extra + 64))
    }

    private mutating func reallocate(capacity newCapacity: Int) {
        let fresh = Self.allocate(newCapacity)
        fresh.update(from: start, count: used)
        Self.deallocate(start)
        start = fresh
        capacity = newCapacity
    }
}
