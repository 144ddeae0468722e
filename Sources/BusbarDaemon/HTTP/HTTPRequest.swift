import BusbarJSON
import CBusbarHTTP
import CBusbarSodium
import FoundationEssentials

/// A request's target and headers. It reads them from libmicrohttpd, and so is good only while its exchange lasts.
struct HTTPRequest {
    let method: String
    let path: String
    let host: String?
    private let connection: OpaquePointer

    init(on connection: OpaquePointer, method: String, target: String) {
        self.connection = connection
        self.method = method
        // A target may be a whole URL, whose host then counts in place of the header's.
        if target.utf8.first != UInt8(ascii: "/"),
            let scheme = ["http://", "https://"].first(where: target.lowercased().hasPrefix)
        {
            let authority = target.dropFirst(scheme.count).prefix { $0 != "/" }
            host = String(authority)
            path = "/" + target.dropFirst(scheme.count + authority.count + 1)
        } else {
            host = MHD_lookup_connection_value(connection, .HEADER_KIND, "Host").map { String(cString: $0) }
            path = target
        }
    }

    func header(_ name: StaticString) -> Bytes? {
        var value: UnsafePointer<CChar>?
        var size = 0
        let found = name.utf8Start.withMemoryRebound(to: CChar.self, capacity: name.utf8CodeUnitCount) {
            MHD_lookup_connection_value_n(connection, .HEADER_KIND, $0, name.utf8CodeUnitCount, &value, &size)
        }
        return found == .YES ? Bytes(copying: UnsafeRawBufferPointer(start: value, count: size)) : nil
    }

    /// Every value of a header, without the white space that libmicrohttpd leaves after it. The name is in lower case.
    func headers(_ name: StaticString) -> [Bytes] {
        guard header(name) != nil else { return [] }
        return values(of: .HEADER_KIND).filter { $0.name.lowercased() == name.description }.map { _, value in
            value.slice(0..<(value.lastIndex { !$0.isJSONSpace } ?? -1) + 1)
        }
    }

    /// The query's parameters, in their order.
    var parameters: [(name: String, value: Bytes)] { values(of: .GET_ARGUMENT_KIND) }

    private func values(of kind: MHD_ValueKind) -> [(name: String, value: Bytes)] {
        var found: [(name: String, value: Bytes)] = []
        withUnsafeMutablePointer(to: &found) { found in
            _ = MHD_get_connection_values_n(
                connection, kind,
                { found, _, name, _, value, size in
                    found?.assumingMemoryBound(to: [(name: String, value: Bytes)].self).pointee.append(
                        (String(cString: name!), Bytes(copying: UnsafeRawBufferPointer(start: value, count: size))))
                    return .YES
                }, found)
        }
        return found
    }

    var bearerToken: Bytes? { credentials(under: "bearer") }

    /// Compares digests, so that the time taken tells nothing of the password.
    func hasPassword(_ expected: String) -> Bool {
        guard let pair = credentials(under: "basic").flatMap({ Data(base64Encoded: $0.string) }),
            let colon = pair.firstIndex(of: UInt8(ascii: ":"))
        else { return false }
        return sodium_memcmp(Array(Bytes(Array(pair[(colon + 1)...])).sha256), Array(Bytes(expected).sha256), 32) == 0
    }

    /// libmicrohttpd's own reader takes a scheme's name in one letter case only.
    private func credentials(under scheme: Bytes) -> Bytes? {
        guard let words = header("Authorization")?.split(separator: UInt8(ascii: " ")), words.count == 2,
            words[0].elementsEqual(scheme, by: { $0 | 0x20 == $1 })
        else { return nil }
        return Bytes(Array(words[1]))
    }
}

struct HTTPResponse {
    var status: UInt32 = 200
    var type = "text/plain; charset=utf-8"
    var body: Bytes
    var headers: [(name: String, value: String)] = []

    static let json = "application/json"
}

extension Bytes {
    var sha256: Bytes {
        var digest = [UInt8](repeating: 0, count: 32)
        crypto_hash_sha256(&digest, Array(self), UInt64(count))
        return Bytes(digest)
    }
}
