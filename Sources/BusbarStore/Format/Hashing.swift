import BusbarJSON
import CBusbarSodium
import CBusbarXXHash

/// SipHash under a store's secret key, so that no client can choose keys or ids that collide.
package struct KeyedHash: Sendable {
    let key: Bytes

    package static let keyBytes = 16

    package func callAsFunction(_ bytes: Bytes) -> UInt64 {
        var digest: UInt64 = 0
        withUnsafeMutableBytes(of: &digest) { digest in
            bytes.withUnsafeBytes { input in
                key.withUnsafeBytes { key in
                    _ = crypto_shorthash(
                        digest.baseAddress!.assumingMemoryBound(to: UInt8.self),
                        input.baseAddress!.assumingMemoryBound(to: UInt8.self), UInt64(input.count),
                        key.baseAddress!.assumingMemoryBound(to: UInt8.self))
                }
            }
        }
        return digest.littleEndian
    }
}

extension Buffer {
    /// Appends 128 bits of BLAKE2b, in hexadecimal.
    package mutating func append(digestOf bytes: Bytes) {
        withUnsafeTemporaryAllocation(of: UInt8.self, capacity: 16) { digest in
            bytes.withUnsafeBytes {
                _ = crypto_generichash(digest.baseAddress!, 16, $0.baseAddress, UInt64($0.count), nil, 0)
            }
            append(atMost: 33) { text in
                text.withMemoryRebound(to: CChar.self, capacity: 33) {
                    _ = sodium_bin2hex($0, 33, digest.baseAddress, 16)
                }
                return 32
            }
        }
    }
}

extension Bytes {
    /// XXH3, which finds damage and makes no claim against malice.
    package func checksum(seed: UInt64 = 0) -> UInt64 {
        withUnsafeBytes { XXH3_64bits_withSeed($0.baseAddress, $0.count, seed) }
    }
}

extension Buffer {
    /// Appends a row's value as it is stored: with four bytes of checksum over its key and value at the end.
    mutating func append(checksumming value: Bytes, at key: Bytes) {
        append(value)
        append(bigEndian: value.checksum(seed: key.checksum()), width: 4)
    }
}

extension Row {
    init(checksumming value: Bytes, at key: Bytes) {
        var sealed = Buffer(capacity: value.count + 4)
        sealed.append(checksumming: value, at: key)
        self.init(key: key, value: sealed.bytes())
    }

    package var isSound: Bool { (try? checkedValue()) != nil }

    /// The value without its checksum.
    package func checkedValue() throws(StoreError) -> Bytes {
        if value.count >= 4 {
            let content = value.slice(0..<value.count - 4)
            let stored = value.word(at: content.count).byteSwapped >> 32
            if stored == content.checksum(seed: key.checksum()) & 0xFFFF_FFFF { return content }
        }
        throw StoreError(.damaged, "\(Table.describe(key)) does not match its checksum.")
    }
}
