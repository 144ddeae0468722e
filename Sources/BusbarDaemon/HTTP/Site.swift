/// Decides which routes a request is for, if it may reach any.
final class Site {
    private let isLocal: Bool
    private let dashboard: DashboardRoutes
    private let commands: CommandRoutes?
    /// The last `Host` that passed.
    private var knownHost: String?

    static let askForPassword = (name: "WWW-Authenticate", value: #"Basic realm="Busbar", charset="UTF-8""#)

    init(_ settings: HTTPServer.Settings, channel: HTTPChannel, connectionLimit: Int) {
        isLocal = settings.endpoint.isLocal
        dashboard = DashboardRoutes(password: settings.password)
        commands =
            settings.takesCommands ? CommandRoutes(settings, channel: channel, connectionLimit: connectionLimit) : nil
    }

    func serve(_ exchange: HTTPExchange) {
        let isKnown = answers(to: exchange.request.host)
        if let commands, exchange.request.path.utf8.starts(with: "/v1/".utf8) {
            commands.serve(exchange, hasKnownHost: isKnown)
        } else {
            dashboard.serve(exchange, hasKnownHost: isKnown)
        }
    }

    static let hostRefusal = "This port answers only to localhost and loopback addresses."

    /// A web page can point a name of its own at 127.0.0.1, and would then be allowed to read what is here.
    private func answers(to host: String?) -> Bool {
        guard isLocal, let host, host != knownHost else { return true }
        let end = host.hasSuffix("]") ? nil : host.lastIndex(of: ":")
        guard Endpoint.isLoopback(host[..<(end ?? host.endIndex)].lowercased()) else { return false }
        knownHost = host
        return true
    }
}
