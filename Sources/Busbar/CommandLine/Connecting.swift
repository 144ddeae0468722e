import BusbarClient
import BusbarDaemon
import BusbarSystem
import BusbarZeroMQ

extension Flag {
    static let connect = Flag(
        "--connect", "ENDPOINT", help: "A daemon's commands endpoint. Give several for failover.", isRepeatable: true)
    static let timeout = Flag("--timeout", "DURATION", help: "How long to keep trying. Default: 10s.")
    static let serverKey = Flag("--server-key", "KEY", help: "The daemon's public CURVE key.")
    static let secretKeyFile = Flag("--secret-key-file", "FILE", help: "This client's secret CURVE key.")
    static let json = Flag("--json", help: "Print one JSON value a line, as when the output is no terminal.")

    /// What every subcommand that talks to a daemon takes.
    static let client: [Flag] = [.connect, .timeout, .serverKey, .secretKeyFile, .json]
}

extension Subcommand {
    /// A subcommand that talks to a daemon.
    static func client(
        _ name: String, _ operands: String = "", summary: String, flags: [Flag] = [],
        run: @escaping @Sendable (Input, BusClient, Output) async throws -> Void
    ) -> Subcommand {
        let action = Action.async { try await run($0, $0.client(), Output($0)) }
        return Subcommand(name, operands, summary: summary, flags: flags + Flag.client, action: action)
    }
}

extension Input {
    func endpoints() throws(Exit) -> [String] {
        try (has(.connect) ? all(.connect) : BusClient.defaultEndpoints).map { text throws(Exit) in
            guard let endpoint = Endpoint(text, toBind: false) else {
                throw misuse("\(text.quoted) must be \(Endpoint.expectation).")
            }
            return endpoint.text
        }
    }

    func curve() throws -> (server: CurveKey, secret: CurveKey)? {
        guard has(.serverKey) == has(.secretKeyFile) else {
            throw misuse("--server-key and --secret-key-file go together.")
        }
        guard let server = try value(.serverKey, CurveKey.expectation, read: { CurveKey($0) }),
            let path = self[.secretKeyFile]
        else { return nil }
        guard let secret = CurveKey(secretFile: try TextReader.contents(of: path, limit: 1 << 16).string) else {
            throw misuse("\(path) must hold \(CurveKey.expectation).")
        }
        return (server, secret)
    }

    func client() throws -> BusClient {
        let keys = try curve().map { BusClient.Curve(serverKey: $0.server.text, secretKey: $0.secret.text) }
        return try BusClient(endpoints(), timeout: duration(.timeout) ?? .seconds(10), curve: keys)
    }
}

extension Application {
    /// The way to end for any error of a subcommand.
    func exit(for error: any Error) -> Exit {
        guard let error = error as? BusError else { return Exit(error) }
        guard error.code == .noAnswer else { return Exit(.failure, error.description.printable) }
        guard error.reason == BusError.unreachable else { return Exit(.noDaemon, error.message) }
        return Exit(
            .noDaemon,
            "\(error.message)\nStart one with \"\(name) serve\", or name another with --connect or BUSBAR_CONNECT.")
    }
}
