/// An immutable run of bytes that compares and hashes byte for byte.
///
/// Keys, ids and JSON text travel as `Bytes`, because `String` equates different spellings of one character, and
/// ZeroMQ and the stores do not. A slice shares its parent's storage; `detached()` lets the parent go.
///
/// The pointer is safe to share between threads: `owner` keeps it alive, and nothing writes through it.
@usableFromInline
package struct Bytes: @unchecked Sendable {
    @usableFromInline let owner: AnyObject?
    @usableFromInline let start: UnsafePointer<UInt8>
    @usableFromInline package let count: Int

    @inlinable
    init(owner: AnyObject?, start: UnsafePointer<UInt8>, count: Int) {
        self.owner = owner
        self.start = start
        self.count = count
    }

    @inlinable
    package init() {
        self.init(literal: "")
    }

    @inlinable
    package init(literal: StaticString) {
        self.init(owner: nil, start: literal.utf8Start, count: literal.utf8CodeUnitCount)
    }

    @usableFromInline
    package init(copying source: UnsafeRawBufferPointer) {
        guard let base = source.baseAddress, !source.isEmpty else {
            self.init()
            return
        }
        let (storage, start) = Self.allocate(source.count)
        UnsafeMutableRawPointer(start).copyMemory(from: base, byteCount: source.count)
        self.init(owner: storage, start: start, count: source.count)
    }

    @inline(__always)
    static func allocate(_ count: Int) -> (Storage, UnsafeMutablePointer<UInt8>) {
        let storage = unsafeDowncast(Storage.create(minimumCapacity: count) { _ in }, to: Storage.self)
        return (storage, storage.withUnsafeMutablePointerToElements { $0 })
    }

    /// A class of its own has its metadata ready made, where `ManagedBuffer` itself would look it up.
    final class Storage: ManagedBuffer<Void, UInt8> {}

    /// Lends memory that someone else owns, without a copy. The loan must not outlive the call.
    @inlinable @inline(__always)
    package static func lend<Result>(_ memory: UnsafeRawBufferPointer, to body: (Bytes) -> Result) -> Result {
        guard let start = memory.baseAddress?.assumingMemoryBound(to: UInt8.self) else { return body(Bytes()) }
        return body(Bytes(owner: nil, start: start, count: memory.count))
    }

    package init(_ text: String) {
        var text = text
        self = text.withUTF8 { Bytes(copying: UnsafeRawBufferPointer($0)) }
    }

    package init(_ array: [UInt8]) {
        self = array.withUnsafeBytes { Bytes(copying: $0) }
    }

    /// The bytes as text, with anything that is not UTF-8 replaced.
    package var string: String {
        withUnsafeBytes { String(decoding: $0, as: UTF8.self) }
    }

    @inlinable
    package func withUnsafeBytes<Result, Failure>(
        _ body: (UnsafeRawBufferPointer) throws(Failure) -> Result
    ) throws(Failure) -> Result {
        defer { withExtendedLifetime(owner) {} }
        return try body(UnsafeRawBufferPointer(start: start, count: count))
    }

    /// The bytes in `range`, numbered from zero again.
    @inlinable @inline(__always)
    package func slice(_ range: Range<Int>) -> Bytes {
        precondition(range.lowerBound >= 0 && range.upperBound <= count)
        return Bytes(owner: owner, start: start + range.lowerBound, count: range.upperBound &- range.lowerBound)
    }

    @inlinable
    package func slice(from offset: Int) -> Bytes {
        slice(offset..<count)
    }

    /// The same bytes without their owner, whose slices cost no reference counting. Someone must keep the owner alive.
    @inlinable package var unowned: Bytes { Bytes(owner: nil, start: start, count: count) }

    /// The eight bytes from `offset` on, the first lowest, with zeros for those past the end.
    @inlinable @inline(__always)
    package func word(at offset: Int) -> UInt64 {
        let (first, rest) = (UnsafeRawPointer(start) + offset, count &- offset)
        func load<Part: FixedWidthInteger & BitwiseCopyable>(_ type: Part.Type, at place: Int) -> UInt64 {
            UInt64(first.loadUnaligned(fromByteOffset: place, as: type).littleEndian) &<< (8 &* place)
        }
        if _fastPath(rest >= 8) { return load(UInt64.self, at: 0) }
        // These loads overlap, which is quicker than a loop.
        if rest >= 4 { return load(UInt32.self, at: 0) | load(UInt32.self, at: rest &- 4) }
        guard rest > 0 else { return 0 }
        return load(UInt8.self, at: 0) | load(UInt8.self, at: rest >> 1) | load(UInt8.self, at: rest &- 1)
    }

    /// A copy that does not keep a larger buffer alive.
    package func detached() -> Bytes {
        withUnsafeBytes { Bytes(copying: $0) }
    }

    @inlinable
    package func hasPrefix(_ prefix: Bytes) -> Bool {
        count >= prefix.count && slice(0..<prefix.count) == prefix
    }

    package static func + (left: Bytes, right: Bytes) -> Bytes {
        Buffer.build {
            $0.append(left)
            $0.append(right)
        }
    }
}

extension Bytes: RandomAccessCollection {
    @inlinable package var startIndex: Int { 0 }
    @inlinable package var endIndex: Int { count }

    @inlinable
    package subscript(index: Int) -> UInt8 {
        precondition(UInt(bitPattern: index) < UInt(bitPattern: count))
        return start[index]
    }
}

extension Bytes: Hashable, Comparable {
    @inlinable @inline(__always)
    package static func == (left: Bytes, right: Bytes) -> Bool {
        guard left.count == right.count else { return false }
        return left.count <= 8
            ? left.word(at: 0) == right.word(at: 0) : compare(left.start, right.start, count: left.count) == 0
    }

    @inlinable
    package static func < (left: Bytes, right: Bytes) -> Bool { left.compare(with: right) < 0 }

    /// Below zero if these sort first, and zero if they are equal.
    @inlinable @inline(__always)
    package func compare(with other: Bytes) -> Int {
        let order = Self.compare(start, other.start, count: Swift.min(count, other.count))
        return order == 0 ? count &- other.count : order
    }

    @inlinable
    package func hash(into hasher: inout Hasher) {
        withUnsafeBytes { hasher.combine(bytes: $0) }
    }

    // swift-format-ignore: NoLeadingUnderscores
    /// What dictionaries and sets ask for. It takes a sixth of the time of `Hasher`.
    @usableFromInline
    package func _rawHashValue(seed: Int) -> Int {
        var hash = Self.secret &+ UInt64(truncatingIfNeeded: seed)
        var offset = 0
        func mix(_ word: UInt64) {
            let product = (hash ^ word).multipliedFullWidth(by: Self.secret)
            hash = product.high ^ product.low
        }
        while offset < count {
            mix(word(at: offset))
            offset &+= 8
        }
        mix(UInt64(truncatingIfNeeded: count))
        return Int(truncatingIfNeeded: hash)
    }

    /// Each process has its own, so that nobody can choose keys that collide.
    private static let secret = UInt64(truncatingIfNeeded: 0.hashValue) | 0x8000_0000_0000_0001

    /// Orders two runs of equal length as `memcmp` does. Most are too short to be worth the call.
    @inlinable
    package static func compare(_ left: UnsafeRawPointer, _ right: UnsafeRawPointer, count: Int) -> Int {
        var offset = 0
        while offset &+ 8 <= count,
            left.loadUnaligned(fromByteOffset: offset, as: UInt64.self)
                == right.loadUnaligned(fromByteOffset: offset, as: UInt64.self)
        {
            offset &+= 8
        }
        while offset < count {
            let one = left.load(fromByteOffset: offset, as: UInt8.self)
            let other = right.load(fromByteOffset: offset, as: UInt8.self)
            if one != other { return Int(one) &- Int(other) }
            offset &+= 1
        }
        return 0
    }
}

extension Bytes: ExpressibleByStringLiteral, CustomStringConvertible {
    @inlinable
    package init(stringLiteral literal: StaticString) {
        self.init(literal: literal)
    }

    @usableFromInline package var description: String { string }
}
