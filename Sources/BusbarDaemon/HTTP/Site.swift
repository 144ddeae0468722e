import BusbarDashboard
import BusbarJSON
import BusbarProtocol
import BusbarSystem
import CBusbarSodium

/// What the HTTP port serves: `/healthz`, `/metrics`, and the dashboard with the reads that it makes.
final class Site: Sendable {
    private let password: String?
    private let isLocal: Bool
    private let queries: Mailbox<HTTPQuery>

    private static let json = "application/json"
    private static let types = [
        "html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml",
    ]
    private static let headers = [
        (
            "Content-Security-Policy",
            "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri "
                + "'none'; "
                + "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
        ),
        ("X-Content-Type-Options", "nosniff"), ("Referrer-Policy", "no-referrer"),
        ("Cross-Origin-Resource-Policy", "same-origin"),
        ("Cache-Control", "no-store"),
    ]

    init(password: String?, isLocal: Bool, queries: Mailbox<HTTPQuery>) {
        self.password = password
        self.isLocal = isLocal
        self.queries = queries
    }

    func respond(to request: HTTPRequest) -> HTTPResponse {
        var response = refusal(of: request) ?? content(for: request)
        response.headers += Self.headers
        return response
    }

    private func refusal(of request: HTTPRequest) -> HTTPResponse? {
        // A web page can point a name of its own at 127.0.0.1, and would then be allowed to read what is here.
        if isLocal, let host = request.host, !Endpoint.isLoopback(Self.withoutPort(host).lowercased()) {
            return HTTPResponse(status: 403, body: "This port answers only to localhost and loopback addresses.\n")
        }
        guard ["GET", "HEAD"].contains(request.method) else {
            return HTTPResponse(status: 405, body: "This port is read-only.\n", headers: [("Allow", "GET, HEAD")])
        }
        guard let password, request.path != "/healthz", !Self.matches(request.password ?? "", password) else {
            return nil
        }
        return HTTPResponse(
            status: 401, body: "This page needs the password.\n",
            headers: [("WWW-Authenticate", #"Basic realm="Busbar", charset="UTF-8""#)])
    }

    private func content(for request: HTTPRequest) -> HTTPResponse {
        let stuck = HTTPResponse(status: 503, body: "The daemon is not answering.\n")
        switch request.path {
        case "/healthz":
            guard let answer = HTTPQuery.ask(.health, through: queries, timeout: .seconds(2)) else { return stuck }
            return answer == "true"
                ? HTTPResponse(body: "ok\n") : HTTPResponse(status: 503, body: "This daemon cannot commit.\n")
        case "/metrics":
            guard let stats = measurements() else { return stuck }
            return HTTPResponse(
                type: "text/plain; version=0.0.4; charset=utf-8",
                body: Bytes(Metrics(stats, usage: ProcessUsage()).text))
        case "/api/stats":
            guard var stats = measurements() else { return stuck }
            if password == nil, stats["lists_clients"] == true { stats["latest_rejections"] = nil }
            stats["resident_bytes"] = ProcessUsage().map { JSON($0.residentBytes) }
            return HTTPResponse(type: Self.json, body: (["ok": true, "result": stats] as JSON).raw.text)
        default:
            if let command = BusCommand.allCases.first(where: {
                $0.traits.overHTTP && request.path == "/api/\($0.rawValue)"
            }) {
                return read(command, data: request.data ?? "{}").map { HTTPResponse(type: Self.json, body: $0) }
                    ?? stuck
            }
            return asset(request.path == "/" ? "index.html" : String(request.path.dropFirst()))
                ?? HTTPResponse(status: 404, body: "There is no such page.\n")
        }
    }

    private func measurements() -> JSON? {
        HTTPQuery.ask(.measurements, through: queries, timeout: .seconds(5)).map { JSON(RawJSON(trusted: $0)) }
    }

    private func read(_ command: BusCommand, data text: String) -> Bytes? {
        guard let data = try? JSON(parsing: text), data["consumer"] == nil, data["wait_ms"] == nil else {
            return Fault(.badData, "data must be a JSON object, without consumer or wait_ms.").reply(id: Bytes())
        }
        let body = (["command": "bus.\(command.rawValue)", "data": data] as JSON).raw.text
        let question = HTTPQuery.Question.request(
            body, showsData: !command.traits.onStandby, isTrusted: password != nil)
        return HTTPQuery.ask(
            question, through: queries,
            timeout: [.find, .count, .get].contains(command) ? Limit.searchTime + .seconds(5) : .seconds(10))
    }

    private func asset(_ name: String) -> HTTPResponse? {
        var size = 0
        guard let start = busbar_dashboard_file(name, &size),
            let type = name.split(separator: ".").last.flatMap({ Self.types[String($0)] })
        else { return nil }
        return HTTPResponse(
            type: type + "; charset=utf-8", body: Bytes(copying: UnsafeRawBufferPointer(start: start, count: size)))
    }

    private static func withoutPort(_ host: String) -> String {
        guard let colon = host.lastIndex(of: ":"), !host.hasSuffix("]") else { return host }
        return String(host[..<colon])
    }

    /// Compares digests, so that the time taken tells nothing of the password.
    private static func matches(_ given: String, _ expected: String) -> Bool {
        let digests = [given, expected].map { text in
            var digest = [UInt8](repeating: 0, count: 32)
            crypto_hash_sha256(&digest, Array(text.utf8), UInt64(text.utf8.count))
            return digest
        }
        return sodium_memcmp(digests[0], digests[1], 32) == 0
    }
}
