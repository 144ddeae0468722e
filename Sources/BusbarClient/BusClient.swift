import BusbarKit
import BusbarProtocol
import BusbarSystem
import BusbarZeroMQ
import FoundationEssentials

/// A connection to a bus, which any number of tasks may share.
///
/// It gives each command an id, and sends it again, to another endpoint if need be, until it has an outcome or the
/// time-out is over. So a command takes effect once, whatever is restarted on the way, and does not begin after the
/// client has given up on it.
public final class BusClient: Sendable {
    /// The keys for a daemon under CURVE, each as 40 characters of Z85.
    public struct Curve: Sendable {
        let serverKey: String
        let secretKey: String

        /// The daemon's public key, and this client's secret one.
        public init(serverKey: String, secretKey: String) {
            self.serverKey = serverKey
            self.secretKey = secretKey
        }
    }

    private let orders: Mailbox<ClientLoop.Order>
    private let timeout: Duration

    /// `$BUSBAR_CONNECT`, which may list several with commas; else the Debian package's socket if it exists; else the
    /// daemon's default.
    public static var defaultEndpoints: [String] {
        if let listed = environmentVariable("BUSBAR_CONNECT") {
            return listed.split { $0 == "," || $0 == " " }.map(String.init)
        }
        return [
            Path.kind(of: "/run/busbar/commands") == .socket ? "ipc:///run/busbar/commands" : "tcp://127.0.0.1:7450"
        ]
    }

    /// Nothing is sent, and no daemon need be running, until the first call.
    ///
    /// - Parameters:
    ///   - endpoints: The daemons that share one store. The client finds the leader among them.
    ///   - timeout: How long a call keeps trying. The time that it asks the daemon to wait comes on top.
    ///   - curve: Encrypts the tcp endpoints.
    public init(_ endpoints: [String] = defaultEndpoints, timeout: Duration = .seconds(10), curve: Curve? = nil) throws
    {
        guard !endpoints.isEmpty else { throw BusError(.unusable, "There is no endpoint to connect to.") }
        let keys = try curve.map { curve in
            guard let server = CurveKey(curve.serverKey), let secret = CurveKey(curve.secretKey) else {
                throw BusError(.unusable, "Each key must be \(CurveKey.expectation).")
            }
            return (server: server, secret: secret)
        }
        let orders = Mailbox<ClientLoop.Order>(doorbell: try Doorbell())
        let context = try Context()
        self.orders = orders
        self.timeout = timeout
        startThread(named: "busbar-client") {
            ClientLoop(endpoints: endpoints, curve: keys, orders: orders, context: context).run()
        }
    }

    /// The connection ends with the client, so keep the client until its calls have been awaited.
    deinit {
        orders.post(.close)
    }

    // MARK: Commands

    /// Sends a command and awaits its reply.
    ///
    /// - Throws: A ``BusError``.
    @discardableResult
    public func send(_ command: String, key: String, data: JSON = [:], options: SendOptions = SendOptions())
        async throws -> Reply
    {
        try await reply(to: submit(command, key: key, data: data, options: options))
    }

    /// Sends one of a plugin's events and awaits its reply. A `WorkerPlugin` can stand for any plugin here.
    @discardableResult
    public func send<Target: Addressable>(
        _ event: Target.Event, to plugin: Target, key: String, options: SendOptions = SendOptions()
    ) async throws -> Reply {
        let (name, data) = try ValueEncoder().encodeCase(event)
        return try await send("\(plugin.pluginName).\(name)", key: key, data: JSON(data), options: options)
    }

    /// Sends a command without waiting. Commands to one entity run in the order submitted, whatever has to be retried.
    public func submit(_ command: String, key: String, data: JSON = [:], options: SendOptions = SendOptions()) -> Call {
        submit(["command": .string(command), "key": .string(key), "data": data], options: options)
    }

    /// Runs up to 1,000 commands in order, commits all of them or none, and returns their replies.
    ///
    /// - Throws: A ``BusError``, whose `index` tells which command it is of.
    @discardableResult
    public func batch(_ commands: [BatchCommand], options: SendOptions = SendOptions()) async throws -> [Reply] {
        let call = submit(
            ["command": "bus.batch", "data": ["commands": .array(commands.map(\.json))]], options: options)
        return try await (reply(to: call).result["replies"]?.array ?? []).map(Reply.init)
    }

    private func submit(_ fields: JSON, options: SendOptions) -> Call {
        var request = fields
        request["id"] = options.id.map(JSON.string)
        request["expect"] = options.expect.map { JSON($0) }
        request["expires"] = options.expires.map(JSON.init(time:))
        request["wait"] = options.waitsForFlow ? "flow" : nil
        request["meta"] =
            options.meta.isEmpty ? nil : .object(JSON.Object(options.meta.map { ($0.key, .string($0.value)) }))
        return submit(request.raw)
    }

    // MARK: Reads

    /// An entity's view as a type of yours, or `nil` if it does not exist.
    public func get<View: Decodable>(_ plugin: String, key: String, as type: View.Type = JSON.self) async throws -> (
        state: View, version: Int
    )? {
        let result = try await bus("get", ["plugin": .string(plugin), "key": .string(key)])
        guard let state = result["state"], state != .null else { return nil }
        return (try state.decode(), result["version"]?.int ?? 0)
    }

    /// An entity's whole `state`, with its `version`, `state_version` and any `view` that differs. It needs the right
    /// to repair.
    public func getRaw(_ plugin: String, key: String) async throws -> JSON {
        try await bus("get", ["plugin": .string(plugin), "key": .string(key), "raw": true])
    }

    /// Stores an entity's whole state with no use case, and returns the change's seq. It needs the right to repair.
    ///
    /// - Parameters:
    ///   - view: What clients see of a worker's entity. It must be given if the entity has one.
    ///   - stateVersion: The version of the state's form, if it is not that of the stored state.
    ///   - expect: The entity's version, or 0 if it must not exist.
    @discardableResult
    public func put(
        _ plugin: String, key: String, state: JSON, view: JSON? = nil, stateVersion: Int? = nil, expect: Int
    ) async throws -> Int {
        var data: JSON = ["plugin": .string(plugin), "key": .string(key), "state": state, "expect": JSON(expect)]
        data["view"] = view
        data["state_version"] = stateVersion.map { JSON($0) }
        return try await bus("put", data)["seq"]?.int ?? 0
    }

    /// The result of any `bus.*` command, such as `bus("trace", ["id": "…"])`.
    @discardableResult
    public func bus(_ verb: String, _ data: JSON = [:]) async throws -> JSON {
        try await reply(to: submit((["command": "bus.\(verb)", "data": data] as JSON).raw)).result
    }

    /// Sends a request as it is written, adding an id if it has none.
    package func submit(_ request: RawJSON, isOfSeries: Bool = false) -> Call {
        let call = Call(OutgoingRequest(request), timeout: timeout, isOfSeries: isOfSeries)
        guard call.request.byteCount <= Limit.frameBytes else {
            // The daemon would drop the connection without a word.
            let fault = Fault(
                .tooLarge,
                "The request has \(request.text.count) bytes, and the limit of a frame is \(Limit.frameBytes).")
            call.finish(.failure(BusError(reply: JSON(RawJSON(trusted: fault.reply(id: Bytes(call.id ?? "")))))))
            return call
        }
        orders.post(.send(call))
        return call
    }

    private func reply(to call: Call) async throws -> Reply {
        defer { withExtendedLifetime(self) {} }
        return try await call.reply
    }

    /// Like `bus`, but outlasts any outage. It warns of one once, since a wrong key looks the same.
    func keepAsking(_ verb: String, _ data: JSON) async throws -> JSON {
        var hasWarned = false
        while true {
            do { return try await bus(verb, data) } catch let error as BusError where error.isRetryable {
                if !exchange(&hasWarned, with: true) { warn("\(error.message) Still trying.") }
            }
        }
    }

    func warn(_ message: String) {
        try? File.standardError.write("warning: \(message.printable)\n")
    }
}
