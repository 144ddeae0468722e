import BusbarJSON
import BusbarSystem
import CBusbarHTTP
import FoundationEssentials
import Glibc

struct HTTPRequest {
    let method: String
    let path: String
    let host: String?
    let password: String?
    /// The query's `data`.
    let data: String?
}

struct HTTPResponse {
    var status: UInt32 = 200
    var type = "text/plain; charset=utf-8"
    var body: Bytes
    var headers: [(name: String, value: String)] = []
}

/// libmicrohttpd, with a thread for each connection, so that a slow one holds up nothing but itself.
///
/// It listens until the process ends, which is why its reference to the site is never given back.
final class HTTPServer {
    let url: String

    private static let connectionLimit: UInt32 = 128
    private static let idleSeconds: UInt32 = 20

    static func canListen(on endpoint: Endpoint) -> Bool { withAddress(of: endpoint) { _ in true } ?? false }

    init(on endpoint: Endpoint, password: String?, queries: Mailbox<HTTPQuery>) throws(SystemError) {
        url = "http://\(endpoint.text.dropFirst(6))/"
        var listener: Int32 = -1
        let failure = Self.withAddress(of: endpoint) { address -> Int32 in
            var yes: Int32 = 1
            listener = openStreamSocket(family: address.ai_family)
            setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, 4)
            return bind(listener, address.ai_addr, address.ai_addrlen) == 0 && listen(listener, 128) == 0 ? 0 : errno
        }
        guard failure == 0 else { throw SystemError("listen on \(url)", code: failure ?? EINVAL) }
        let site = Unmanaged.passRetained(Site(password: password, isLocal: endpoint.isLocal, queries: queries))
            .toOpaque()
        let daemon = busbar_http_start(listener, Self.connectionLimit, Self.idleSeconds, site) {
            site, connection, path, method, _, _, bodyBytes, state in
            // Answering at the first call, which has only the headers, would close the connection.
            let isRead = strcmp(method!, "GET") == 0 || strcmp(method!, "HEAD") == 0
            if isRead, state?.pointee == nil {
                state?.pointee = site
                return .YES
            }
            // A body means nothing here, but no response is taken until all of it has been.
            if isRead, let bodyBytes, bodyBytes.pointee > 0 {
                bodyBytes.pointee = 0
                return .YES
            }
            let request = HTTPServer.request(
                on: connection, method: String(cString: method!), path: String(cString: path!))
            return HTTPServer.send(
                Unmanaged<Site>.fromOpaque(site!).takeUnretainedValue().respond(to: request), on: connection)
        }
        guard daemon != nil else { throw SystemError("serve \(url)") }
    }

    private static func withAddress<Result>(of endpoint: Endpoint, _ body: (addrinfo) -> Result) -> Result? {
        guard case .tcp(let host, let port) = endpoint.address else { return nil }
        var hints = addrinfo()
        hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV
        var found: UnsafeMutablePointer<addrinfo>?
        guard port != "*",
            getaddrinfo(host == "*" ? "0.0.0.0" : host.filter { $0 != "[" && $0 != "]" }, port, &hints, &found) == 0,
            let found
        else { return nil }
        defer { freeaddrinfo(found) }
        return body(found.pointee)
    }

    private static func request(on connection: OpaquePointer?, method: String, path: String) -> HTTPRequest {
        func value(_ kind: MHD_ValueKind, _ name: String) -> String? {
            MHD_lookup_connection_value(connection, kind, name).map { String(cString: $0) }
        }
        var host = value(.HEADER_KIND, "Host")
        var path = path
        // A target may be a whole URL, whose host then counts in place of the header's.
        if let scheme = ["http://", "https://"].first(where: path.lowercased().hasPrefix) {
            let authority = path.dropFirst(scheme.count).prefix { $0 != "/" }
            host = String(authority)
            path = "/" + path.dropFirst(scheme.count + authority.count + 1)
        }
        return HTTPRequest(
            method: method, path: path, host: host, password: value(.HEADER_KIND, "Authorization").flatMap(password),
            data: value(.GET_ARGUMENT_KIND, "data"))
    }

    /// libmicrohttpd's own reader takes the scheme's name in one letter case only.
    private static func password(in authorization: String) -> String? {
        let words = authorization.split(separator: " ")
        guard words.count == 2, words[0].lowercased() == "basic", let pair = Data(base64Encoded: String(words[1])),
            let colon = pair.firstIndex(of: UInt8(ascii: ":"))
        else { return nil }
        return String(decoding: pair[(colon + 1)...], as: UTF8.self)
    }

    private static func send(_ response: HTTPResponse, on connection: OpaquePointer?) -> MHD_Result {
        let handle = response.body.withUnsafeBytes {
            MHD_create_response_from_buffer(
                $0.count, UnsafeMutableRawPointer(mutating: $0.baseAddress), .RESPMEM_MUST_COPY)
        }
        defer { MHD_destroy_response(handle) }
        for (name, value) in response.headers + [("Content-Type", response.type)] {
            MHD_add_response_header(handle, name, value)
        }
        return MHD_queue_response(connection, response.status, handle)
    }
}
