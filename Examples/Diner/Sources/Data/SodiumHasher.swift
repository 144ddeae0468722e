import CSodium
import DinerDomain

/// Argon2id. It computes for tens of milliseconds, so `@concurrent` keeps it off the engine's thread.
public struct SodiumHasher: PasswordHasher {
    public init() throws {
        guard sodium_init() >= 0 else { throw DataError(description: "libsodium cannot start.") }
    }

    @concurrent
    public func hash(_ password: String) async throws -> String {
        var hash = [CChar](repeating: 0, count: crypto_pwhash_strbytes())
        let (work, memory) = (UInt64(crypto_pwhash_opslimit_interactive()), crypto_pwhash_memlimit_interactive())
        guard crypto_pwhash_str(&hash, password, UInt64(password.utf8.count), work, memory) == 0 else {
            throw DataError(description: "There is no memory to hash a password.")
        }
        return String(decoding: hash.prefix { $0 != 0 }.map { UInt8(bitPattern: $0) }, as: UTF8.self)
    }

    @concurrent
    public func matches(_ password: String, hash: String) async -> Bool {
        crypto_pwhash_str_verify(hash, password, UInt64(password.utf8.count)) == 0
    }
}
