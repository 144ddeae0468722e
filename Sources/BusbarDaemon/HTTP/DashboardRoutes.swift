import BusbarDashboard
import BusbarJSON
import BusbarProtocol
import BusbarSystem

/// `/healthz`, `/metrics`, and the dashboard with the reads that it makes.
struct DashboardRoutes {
    let password: String?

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

    func serve(_ exchange: HTTPExchange, hasKnownHost: Bool) {
        let request = exchange.request
        exchange.headers = Self.headers
        guard hasKnownHost else {
            return exchange.respond(HTTPResponse(status: 403, body: Bytes(Site.hostRefusal + "\n")))
        }
        if let refusal = refusal(of: request) { return exchange.respond(refusal) }
        switch request.path {
        case "/healthz":
            ask(.health, for: exchange, patience: .seconds(2)) {
                $0 == "true"
                    ? HTTPResponse(body: "ok\n") : HTTPResponse(status: 503, body: "This daemon cannot commit.\n")
            }
        case "/metrics":
            ask(.measurements, for: exchange, patience: .seconds(5)) {
                HTTPResponse(
                    type: "text/plain; version=0.0.4; charset=utf-8",
                    body: Bytes(Metrics(JSON(RawJSON(trusted: $0)), usage: ProcessUsage()).text))
            }
        case "/api/stats":
            ask(.measurements, for: exchange, patience: .seconds(5), then: stats)
        default:
            if let command = BusCommand.allCases.first(where: {
                $0.traits.overHTTP && request.path == "/api/\($0.name)"
            }) {
                return read(command, for: exchange)
            }
            exchange.respond(
                asset(request.path == "/" ? "index.html" : String(request.path.dropFirst()))
                    ?? HTTPResponse(status: 404, body: "There is no such page.\n"))
        }
    }

    private func refusal(of request: HTTPRequest) -> HTTPResponse? {
        guard ["GET", "HEAD"].contains(request.method) else {
            return HTTPResponse(status: 405, body: "This port is read-only.\n", headers: [("Allow", "GET, HEAD")])
        }
        guard let password, request.path != "/healthz", !request.hasPassword(password) else { return nil }
        return HTTPResponse(status: 401, body: "This page needs the password.\n", headers: [Site.askForPassword])
    }

    private func ask(
        _ question: HTTPQuery.Question, for exchange: HTTPExchange, patience: Duration,
        then render: @escaping (Bytes) -> HTTPResponse
    ) {
        exchange.respond(after: patience, with: HTTPResponse(status: 503, body: "The daemon is not answering.\n"))
        exchange.ask(question, as: .dashboard) { exchange.respond(render($0)) }
    }

    private func stats(from measurements: Bytes) -> HTTPResponse {
        var stats = JSON(RawJSON(trusted: measurements))
        if password == nil, stats["lists_clients"] == true { stats["latest_rejections"] = nil }
        stats["resident_bytes"] = ProcessUsage().map { JSON($0.residentBytes) }
        return HTTPResponse(type: HTTPResponse.json, body: (["ok": true, "result": stats] as JSON).raw.text)
    }

    private func read(_ command: BusCommand, for exchange: HTTPExchange) {
        let text = exchange.request.parameters.first { $0.name == "data" }?.value.string ?? "{}"
        guard let data = try? JSON(parsing: text), data["consumer"] == nil, data["wait_ms"] == nil else {
            let fault = Fault(.badData, "data must be a JSON object, without consumer or wait_ms.")
            return exchange.respond(HTTPResponse(type: HTTPResponse.json, body: fault.reply(id: Bytes())))
        }
        let body = (["command": "bus.\(command.name)", "data": data] as JSON).raw.text
        ask(
            .dashboard(body, showsData: !command.traits.onStandby, isTrusted: password != nil), for: exchange,
            patience: [.find, .count, .get].contains(command) ? Limit.searchTime + .seconds(5) : .seconds(10)
        ) { HTTPResponse(type: HTTPResponse.json, body: $0) }
    }

    private func asset(_ name: String) -> HTTPResponse? {
        var size = 0
        guard let start = busbar_dashboard_file(name, &size),
            let type = name.split(separator: ".").last.flatMap({ Self.types[String($0)] })
        else { return nil }
        return HTTPResponse(
            type: type + "; charset=utf-8", body: Bytes(copying: UnsafeRawBufferPointer(start: start, count: size)))
    }
}
