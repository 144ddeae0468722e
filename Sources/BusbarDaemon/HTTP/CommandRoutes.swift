import BusbarEngine
import BusbarJSON
import BusbarProtocol

/// The routes under `/v1/`, with the checks of who is asking and from which page.
struct CommandRoutes {
    private let password: String?
    private let origins: [Bytes]
    private let channel: HTTPChannel
    /// Together they leave some connections to the other routes.
    private let streams: Quota
    private let commands: Quota

    private static let methods = ["/v1/commands": "POST", "/v1/changes": "GET", "/v1/openapi.json": "GET"]
    private static let headers = [(name: "Cache-Control", value: "no-store"), ("X-Content-Type-Options", "nosniff")]

    init(_ settings: HTTPServer.Settings, channel: HTTPChannel, connectionLimit: Int) {
        password = settings.password
        origins = settings.origins.map { Bytes($0) }
        self.channel = channel
        streams = Quota(limit: min(1000, connectionLimit / 2))
        commands = Quota(limit: connectionLimit * 3 / 8)
    }

    func serve(_ exchange: HTTPExchange, hasKnownHost: Bool) {
        let request = exchange.request
        exchange.headers = Self.headers
        do throws(Fault) {
            let isFromPage = try admitOrigin(of: exchange)
            guard hasKnownHost else { throw Fault(.forbidden, Site.hostRefusal) }
            if isFromPage, request.method == "OPTIONS" { return exchange.respond(Self.preflight) }
            guard let (credential, client) = identify(exchange) else { return }
            guard let method = Self.methods[request.path] else { throw Fault(.notFound, "There is no such route.") }
            guard request.method == method else {
                exchange.headers.append(("Allow", method))
                return exchange.respond(HTTPResponse(Fault(.badRequest, "This route takes \(method)."), status: 405))
            }
            if method == "POST" { return try takeCommand(from: exchange, as: credential) }
            guard request.path == "/v1/changes" else { return describe(to: exchange, as: credential) }
            let stream = try ChangeStream(exchange, as: credential)
            exchange.seat = try Self.seat(in: streams, of: "streams are open")
            exchange.reader = (credential, client)
            stream.start()
        } catch {
            exchange.respond(HTTPResponse(error))
        }
    }

    private static func seat(in quota: Quota, of kind: String) throws(Fault) -> Quota.Seat {
        guard let seat = quota.take() else {
            throw Fault(.busy, "\(quota.limit) \(kind) over HTTP, which is the limit.")
        }
        return seat
    }

    // MARK: Who asks

    /// Returns whether a page has sent the request. Throws if that page is not listed.
    private func admitOrigin(of exchange: HTTPExchange) throws(Fault) -> Bool {
        guard let origin = exchange.request.header("Origin") else { return false }
        exchange.headers.append(("Vary", "Origin"))
        guard origins.contains(origin) else { throw Fault(.forbidden, "This origin is not in listen.http_origins.") }
        exchange.headers += [
            ("Access-Control-Allow-Origin", origin.string), ("Access-Control-Expose-Headers", "Retry-After"),
        ]
        return true
    }

    private static let preflight = HTTPResponse(
        status: 204, body: Bytes(),
        headers: [
            ("Access-Control-Allow-Methods", "GET, POST"), ("Access-Control-Max-Age", "600"),
            ("Access-Control-Allow-Headers", "Authorization, Content-Type, Idempotency-Key, Last-Event-ID"),
        ])

    /// Answers 401 itself if nobody known is asking.
    private func identify(_ exchange: HTTPExchange) -> (Credential, Client)? {
        let (access, request) = (channel.access, exchange.request)
        let credential: Credential? =
            if access.isOpen {
                password.map(request.hasPassword) ?? true ? .anonymous : nil
            } else {
                request.bearerToken.map { .token(digest: $0.sha256) }
            }
        if let credential, let client = access.client(for: credential) { return (credential, client) }
        exchange.headers.append(access.isOpen ? Site.askForPassword : ("WWW-Authenticate", #"Bearer realm="Busbar""#))
        let lack =
            access.isOpen ? "the dashboard's password" : "a listed client's token, as Authorization: Bearer TOKEN"
        exchange.respond(HTTPResponse(Fault(.forbidden, "This route needs \(lack)."), status: 401))
        return nil
    }

    // MARK: Routes

    private func takeCommand(from exchange: HTTPExchange, as credential: Credential) throws(Fault) {
        guard Self.isJSON(exchange.request.header("Content-Type") ?? Bytes()) else {
            let fault = Fault(.badRequest, "Content-Type must be application/json.")
            return exchange.respond(HTTPResponse(fault, status: 415))
        }
        exchange.seat = try Self.seat(in: commands, of: "commands are waiting")
        exchange.readBody { body in
            do throws(Fault) {
                let question = try Self.question(in: body.get(), keys: exchange.request.headers("idempotency-key"))
                exchange.ask(question, as: credential) { exchange.respond(HTTPResponse(reply: $0)) }
            } catch {
                exchange.respond(HTTPResponse(error))
            }
        }
    }

    private static func isJSON(_ type: Bytes) -> Bool {
        type == "application/json"
            || type.string.prefix { $0 != ";" }.filter { !$0.isWhitespace }.lowercased() == HTTPResponse.json
    }

    private static func question(in body: Bytes, keys: [Bytes]) throws(Fault) -> HTTPQuery.Question {
        guard let key = keys.first else { return (try? .request(Request(parsing: body))) ?? .malformed(body) }
        guard keys.allSatisfy({ $0 == key }) else {
            throw Fault(.badRequest, "Idempotency-Key is given twice, and differs.")
        }
        guard TextForm.id.admits(key) else {
            throw Fault(.badRequest, "Idempotency-Key must be \(TextForm.id.expectation).")
        }
        guard var request = (try? Request(parsing: body)) ?? request(in: body, withID: key) else {
            return .malformed(body)
        }
        guard request.id.isEmpty || request.id == key else {
            throw Fault(.badRequest, "Idempotency-Key differs from the id in the body.")
        }
        request.id = key
        return .request(request)
    }

    /// A body with `age_ms` is well formed only with an id.
    private static func request(in body: Bytes, withID id: Bytes) -> Request? {
        guard let json = try? RawJSON(validating: body), json.kind == .object else { return nil }
        let text = Buffer.build { text in
            text.append("{")
            text.member("id", string: id)
            text.append(",")
            text.append(json.text.slice(from: 1))
        }
        return try? Request(parsing: text)
    }

    private func describe(to exchange: HTTPExchange, as credential: Credential) {
        exchange.ask(.request(Request(.describe)), as: credential) { reply in
            guard let result = RawJSON(trusted: reply)["result"] else {
                return exchange.respond(HTTPResponse(reply: reply))
            }
            exchange.respond(HTTPResponse(type: HTTPResponse.json, body: OpenAPI.document(for: JSON(result)).raw.text))
        }
    }
}

extension HTTPResponse {
    init(reply: Bytes) {
        let code = reply.hasPrefix(#"{"ok":true"#) ? nil : RawJSON(trusted: reply)["error"]?["code"]?.string
        self.init(reply, status: code.map { ErrorCode(rawValue: $0.string)?.httpStatus ?? 500 } ?? 200)
    }

    init(_ fault: Fault, status: UInt32? = nil) {
        self.init(fault.reply(id: Bytes()), status: status ?? fault.code.httpStatus)
    }

    private init(_ reply: Bytes, status: UInt32) {
        self.init(
            status: status, type: Self.json, body: reply,
            headers: status == 429 || status == 503 ? [("Retry-After", "1")] : [])
    }
}

extension ErrorCode {
    var httpStatus: UInt32 {
        switch self {
        case .badJSON, .badRequest, .badData: 400
        case .forbidden: 403
        case .unknownCommand, .notFound: 404
        case .conflict, .idReused, .idExpired: 409
        case .expired, .gone: 410
        case .tooLarge: 413
        case .refused: 422
        case .busy: 429
        case .internal: 500
        case .unavailable, .notLeader, .unknownOutcome, .outOfOrder: 503
        }
    }
}
