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

extension Bytes {
    /// 128 bits of BLAKE2b, in hexadecimal.
    package var digestText: Bytes {
        var digest = [UInt8](repeating: 0, count: 16)
        withUnsafeBytes { _ = crypto_generichash(&digest, 16, $0.baseAddress, UInt64($0.count), nil, 0) }
        return Buffer.build { text in for byte in digest { text.append(hex: byte) } }
    }

    /// XXH3, which finds damage and makes no claim against malice.
    package func checksum(seed: UInt64 = 0) -> UInt64 {
        withUnsafeBytes { XXH3_64bits_withSeed($0.baseAddress, $0.count, seed) }
    }
}

/// A stored row ends in four bytes of checksum over its key and value.
extension Row {
    init(checksumming value: Bytes, at key: Bytes) {
        var sealed = Buffer(capacity: value.count + 4)
        sealed.append(value)
        sealed.append(bigEndian: value.checksum(seed: key.checksum()), width: 4)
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
