import BusbarJSON
import CBusbarZeroMQ

/// A CURVE key, public or secret.
package struct CurveKey: Hashable, Sendable {
    /// The 40 characters of its Z85 form.
    package let text: String

    package static let expectation = "a CURVE key: 40 characters of Z85, as keygen writes"

    package init?(_ text: String) {
        var bytes = [UInt8](repeating: 0, count: 32)
        guard text.utf8.count == 40, text.utf8.allSatisfy({ $0 > 0x20 && $0 < 0x7F }),
            zmq_z85_decode(&bytes, text) != nil
        else { return nil }
        self.text = text
    }

    package init?(binary: Bytes) {
        guard binary.count == 32 else { return nil }
        self.init(written: { _ = zmq_z85_encode($0, Array(binary), 32) })
    }

    private init(written write: (UnsafeMutablePointer<CChar>) -> Void) {
        var characters = [CChar](repeating: 0, count: 41)
        write(&characters)
        text = String(decoding: characters.prefix(40).map { UInt8(bitPattern: $0) }, as: UTF8.self)
    }

    /// Reads a key file: the key on a line of its own, or a certificate as CZMQ and pyzmq write them.
    package init?(secretFile contents: String) {
        let lines = contents.split(whereSeparator: \.isNewline).map { $0.split(whereSeparator: \.isWhitespace) }
        let bare = lines.first { $0.count == 1 && $0[0].utf8.count == 40 }?[0]
        let certified = lines.first { $0.count == 3 && $0[0] == "secret-key" }?[2].dropFirst().dropLast()
        self.init(String(certified ?? bare ?? ""))
    }

    package static func newSecret() -> CurveKey {
        var unused = [CChar](repeating: 0, count: 41)
        return CurveKey(written: {
            precondition(zmq_curve_keypair(&unused, $0) == 0, "libzmq was built without CURVE.")
        })
    }

    /// The public key of this secret one.
    package var publicKey: CurveKey { CurveKey(written: { _ = zmq_curve_public($0, text) }) }
}

extension Socket {
    /// A client's socket for a daemon's endpoint, with no limit on its queues. It is not connected yet.
    package convenience init(
        dealerFor endpoint: String, curve: (server: CurveKey, secret: CurveKey)?, in context: Context
    )
        throws(ZeroMQError)
    {
        try self.init(.dealer, in: context)
        try set(.sendHighWaterMark, 0)
        try set(.receiveHighWaterMark, 0)
        // A daemon's ipc endpoints go by the user, and are never under CURVE.
        if let curve, !endpoint.hasPrefix("ipc://") { try encrypt(to: curve.server, as: curve.secret) }
    }

    /// Has the next connections encrypted, and made only to the server with that key.
    package func encrypt(to server: CurveKey, as secret: CurveKey) throws(ZeroMQError) {
        try set(.curveServerKey, bytes: Bytes(server.text))
        try set(.curvePublicKey, bytes: Bytes(secret.publicKey.text))
        try set(.curveSecretKey, bytes: Bytes(secret.text))
    }
}
