import BusbarJSON
import BusbarProtocol

/// A link's connection to whichever of its home's endpoints answers: the requests that are out, the watch on the home's
/// silence, and what has gone wrong.
final class HomeConnection {
    typealias Handler = (HomeReply) throws -> Void

    private enum State {
        case resting(until: Int64)
        /// The link is finding out who has answered.
        case greeting
        case open
    }

    /// Called when a connection has been asked for, and when one has ended.
    var onConnect: () -> Void = {}
    var onLoss: () -> Void = {}
    /// The uptime at which the link was last without a working connection, while that lasts.
    private(set) var downSince: Int64?
    private let settings: Settings.Link
    private let runtime: EngineRuntime
    private var line: (any LinkLine)?
    private var state = State.resting(until: 0)
    private var session = 0
    /// Counts the endpoints that it has moved on from.
    private var turn = 0
    /// Those since the home last sent a page. Never having reached it counts as one.
    private var failures = 1
    private var tag = 0
    private var handlers: [Int: Handler] = [:]
    private var outgoing: [(text: Bytes, tag: Int)] = []
    private var lastHeard: Int64 = 0
    private var lastContact: Int64?
    /// How long a silence ends the connection. It grows on a line that is too slow for what has to cross it.
    private var patience = quietTime
    private var problems: [String: String] = [:]

    /// After this much silence the home counts as away.
    static let quietTime = Duration.milliseconds(3500)

    init(_ settings: Settings.Link, runtime: EngineRuntime) {
        self.settings = settings
        self.runtime = runtime
        downSince = runtime.context.uptime
    }

    var isOpen: Bool { if case .open = state { true } else { false } }
    var silence: Duration { .microseconds(runtime.context.uptime - lastHeard) }
    var isConnected: Bool { isOpen && silence < Self.quietTime }
    var millisecondsSinceContact: Int64? { lastContact.map { (runtime.context.uptime - $0) / 1000 } }
    var hasOutgoing: Bool { !outgoing.isEmpty }

    var problem: String? {
        guard !isConnected else { return nil }
        let known = settings.endpoints.compactMap { problems[$0] }
        return known.isEmpty ? isOpen ? "The home is silent." : nil : known.joined(separator: " ")
    }

    private var endpoint: String { settings.endpoints[turn % settings.endpoints.count] }

    // MARK: Requests

    func ask(_ request: Bytes, then handler: @escaping Handler) {
        tag += 1
        handlers[tag] = handler
        outgoing.append((request, tag))
    }

    func ask(_ command: BusCommand, _ data: JSON = [:], then handler: @escaping Handler) {
        ask((["command": "bus.\(command.name)", "data": data] as JSON).raw.text, then: handler)
    }

    func flush() {
        if !outgoing.isEmpty { line?.send(exchange(&outgoing, with: [])) }
    }

    func takeReplies() {
        for event in line?.takeEvents() ?? [] {
            switch event {
            case .reply(let reply, let tag):
                guard let handler = handlers.removeValue(forKey: tag) else { continue }
                lastHeard = runtime.context.uptime
                if isOpen { lastContact = lastHeard }
                do { try handler(reply) } catch { fail(error) }
            case .closed(session, let reason):
                if case .resting = state { continue }
                fail(LinkProblem(reason))
            case .closed:
                break
            }
        }
    }

    // MARK: Coming and going

    /// Hears that the bus which has answered is the home.
    func open() {
        state = .open
        (downSince, lastContact) = (nil, runtime.context.uptime)
    }

    /// Hears that the home has sent a page, in time to spare or not.
    func noteProgress(wasQuick: Bool) {
        if wasQuick { patience = Self.quietTime }
        guard exchange(&failures, with: 0) > 0 else { return }
        problems = [:]
        runtime.context.log(.info, "The link \(settings.name) has reached its home at \(endpoint).")
    }

    func tick() {
        switch state {
        case .resting(let until):
            if until <= runtime.context.uptime { connect() }
        case .greeting:
            if silence >= Self.quietTime { fail(LinkProblem("it does not answer")) }
        case .open:
            guard silence >= patience else { return }
            patience = min(patience * 2, .seconds(120))
            fail(LinkProblem("it has fallen silent"))
        }
    }

    /// Ends the connection for a cause that is logged, unless it is the same as last time.
    func fail(_ error: any Error) {
        let reason = (error as? LinkProblem)?.reason ?? "this bus failed with \("\(error)".quoted)"
        let problem = "Cannot use the home at \(endpoint), since \(reason)."
        if problems.updateValue(problem, forKey: endpoint) != problem {
            runtime.context.log(.warning, "The link \(settings.name) is down. \(problem)")
        }
        if !isOpen || settings.endpoints.count > 1 { turn += 1 }
        failures += 1
        close(for: min(.milliseconds(100) * (failures / settings.endpoints.count), .seconds(1)))
    }

    /// Ends the connection, and makes the next after that pause.
    func close(for pause: Duration) {
        line?.hangUp()
        state = .resting(until: runtime.context.uptime + pause.microseconds)
        downSince = downSince ?? runtime.context.uptime
        (handlers, outgoing) = ([:], [])
        onLoss()
    }

    func end() {
        close(for: .seconds(1 << 30))
        line = nil
    }

    private func connect() {
        session += 1
        (state, lastHeard) = (.greeting, runtime.context.uptime)
        do { line = try line ?? runtime.context.environment.makeLine(for: settings) } catch { return fail(error) }
        // A name is looked up in one family of addresses at a time.
        line?.connect(to: endpoint, prefersIPv6: turn / settings.endpoints.count % 2 == 1, session: session)
        onConnect()
    }
}
