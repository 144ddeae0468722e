import BusbarJSON
import CBusbarSodium

/// Tells whether a secret command's data is the same as before. Its key is kept outside the store, so whoever has the
/// store cannot even try out guesses.
///
/// A digest stands in a record where the data would. It is a zero byte, which no JSON begins with; four bytes that tell
/// one key from another; and sixteen of keyed BLAKE2b.
package struct SecretDigest: Sendable {
    package enum Comparison {
        case same
        case different
        /// The stored digest was made under another key, or there is none.
        case unknown
    }

    package static let keyBytes = 32

    private let key: Bytes
    private let prefix: Bytes

    package init(key: Bytes) {
        precondition(key.count == Self.keyBytes)
        self.key = key
        prefix = Bytes([0]) + Self.hash(Bytes(), key: key).slice(0..<4)
    }

    package static func newKey() -> Bytes { Bytes((0..<keyBytes).map { _ in UInt8.random(in: 0...255) }) }

    /// The id is part of it, so that two commands with one password have different digests.
    package func callAsFunction(_ data: RawJSON, id: Bytes) -> Bytes {
        prefix + Self.hash(id + Bytes([0]) + JSON(data).canonicalText, key: key)
    }

    package func compare(_ data: RawJSON, id: Bytes, with stored: Bytes) -> Comparison {
        guard stored.hasPrefix(prefix) else { return .unknown }
        return self(data, id: id) == stored ? .same : .different
    }

    private static func hash(_ input: Bytes, key: Bytes) -> Bytes {
        var digest = [UInt8](repeating: 0, count: 16)
        crypto_generichash(&digest, 16, Array(input), UInt64(input.count), Array(key), key.count)
        return Bytes(digest)
    }
}
