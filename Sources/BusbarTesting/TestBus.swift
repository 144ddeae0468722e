import BusbarEngine
import BusbarKit
import BusbarProtocol
import BusbarStore
import FoundationEssentials

/// Plugins and their coordinators on the real engine, in memory and on a virtual clock. Nothing in it sleeps.
///
///     let bus = try TestBus(Wiring(plugins: [orders, stock], coordinator: stockFlow))
///     try await bus.send(.place(items: items), to: orders, key: "o1")
///     try await bus.advance(by: .seconds(300))
///     #expect(try await bus.state(of: orders, key: "o1")["status"] == "cancelled")
///
/// Each call returns once all that can happen without time passing has happened. Use it from one task.
public final class TestBus {
    /// An error reply other than a refusal.
    public struct Failure: Error, CustomStringConvertible {
        /// The reply's `error`.
        public let error: JSON

        public var description: String { error.description }
    }

    /// A plugin that lives on another test bus, as a `[[link]]` declares one.
    public struct Link {
        fileprivate var settings: Settings.Link
        fileprivate let home: TestBus

        /// Its keys here start with `under`, which is the name and `/` by default.
        public init(
            _ name: String, to home: TestBus, plugin: String, as alias: String? = nil, prefix: String = "",
            under: String? = nil
        ) {
            self.home = home
            settings = Settings.Link(name: Bytes(name), plugin: Bytes(plugin))
            (settings.localPlugin, settings.prefix) = (Bytes(alias ?? plugin), Bytes(prefix))
            if let under { settings.under = Bytes(under) }
        }
    }

    /// Whether the links of other buses can reach this one.
    public var isReachable = true
    /// Every change so far, as subscribers got it.
    public private(set) var changes: [JSON] = []
    /// What the daemon would have logged, such as the errors that use cases threw.
    public private(set) var log: [String] = []

    private let environment = VirtualEnvironment()
    private var links: [Link] = []
    package let store: MemoryStore
    package let node: Node
    private let wakings = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))

    /// A bus with no plugins but the wiring's. Its clock stands at the start of 2026 in UTC.
    public convenience init(_ wiring: Wiring) throws {
        try self.init(wiring, settings: Settings())
    }

    /// A bus that also has plugins of others. Running it runs them, and moving its clock moves theirs.
    public convenience init(_ wiring: Wiring, links: [Link]) throws {
        var settings = Settings()
        settings.links = links.map(\.settings)
        try self.init(wiring, settings: settings)
        self.links = links
    }

    package init(_ wiring: Wiring, settings: Settings, store: MemoryStore = MemoryStore()) throws {
        self.store = store
        // A link will not join two buses of one name.
        if !settings.links.isEmpty { environment.entropy = SeededRandom(seed: .random(in: 1...UInt64.max)) }
        let registry = try Registry(wiring)
        try registry.check(settings)
        node = Node(registry: registry, settings: settings, environment: environment) { [wake = wakings.continuation] in
            wake.yield()
        }
        try node.lead(with: store)
        environment.onChange = { [unowned self] in changes.append(JSON(RawJSON(trusted: $0))) }
        environment.onLog = { [unowned self] in log.append($1) }
    }

    deinit {
        environment.onChange = { _ in }
        environment.onLog = { _, _ in }
        node.standBy(because: Fault(.unavailable, "The test is over."))
        node.turn()
    }

    /// The virtual time.
    public var time: Date { environment.time.date }

    /// Sends an event as a client would, and returns the reply.
    ///
    /// - Throws: The `Refusal`, or a ``Failure``.
    @discardableResult
    public func send<Target: Addressable>(
        _ event: Target.Event, to plugin: Target, key: String, meta: [String: String] = [:]
    ) async throws -> JSON {
        let (name, data) = try ValueEncoder().encodeCase(event)
        return try await call([
            "command": "\(plugin.pluginName).\(name)", "key": .string(key), "data": JSON(data),
            "meta": JSON(encoding: meta),
        ])
    }

    /// Commits all of the commands or none, and returns their replies.
    ///
    /// - Throws: The first `Refusal`, or a ``Failure``.
    @discardableResult
    public func batch(_ commands: [BatchCommand]) async throws -> [JSON] {
        try await bus("batch", ["commands": .array(commands.map(\.json))])["replies"]?.array ?? []
    }

    /// An entity's view, or `null` if it does not exist.
    public func state(of plugin: some Addressable, key: String) async throws -> JSON {
        try await bus("get", ["plugin": .string(plugin.pluginName), "key": .string(key)])["state"] ?? .null
    }

    /// The result of a `bus.*` command, such as `bus("parked")`.
    @discardableResult
    public func bus(_ verb: String, _ data: JSON = [:]) async throws -> JSON {
        try await call(["command": "bus.\(verb)", "data": data])["result"] ?? .null
    }

    /// Runs another version of a plugin over this bus's changes, as `rehearse` does, and commits nothing.
    ///
    /// - Returns: The counts `same`, `different`, `failed` and `skipped`.
    public func rehearse(_ plugin: some Plugin) async throws -> [String: Int] {
        let replay = Replay(try PluginHost(plugin))
        var counts = ["same": 0, "different": 0, "failed": 0, "skipped": 0]
        var states: [Int: EncodedState?] = [0: nil]
        var query: JSON = ["topic": "\(plugin.pluginName)/", "raw": true]
        while true {
            let page = try await bus("changes", query)
            for change in page["changes"]?.array ?? [] {
                let earlier = states[change["prev"]?.int ?? 0].map(Replay.Earlier.known) ?? .pruned
                states[change["seq"]?.int ?? 0] = .some(Replay.state(after: change))
                counts[await replay.verdict(on: change, after: earlier).name, default: 0] += 1
            }
            guard page["next"] != page["head"] else { return counts }
            query["after"] = page["next"]
        }
    }

    /// Moves the clock on, stopping for each timer and retry on the way.
    public func advance(by duration: Duration) async throws {
        let end = environment.time + duration
        repeat {
            let step = try buses.reduce(end - environment.time) { min($0, try $1.node.timeToNextEvent() ?? $0) }
            for bus in buses { bus.environment.advance(by: step) }
            try await settle()
        } while environment.time < end
    }

    /// Forgets all that is not in the store, as a crash would.
    public func restart() async throws {
        node.standBy(because: Fault(.unavailable, "The bus is restarting."))
        try node.lead(with: store)
        try await settle()
    }

    /// Hands a request in. `onReply` is called during this or a later call that runs the bus.
    package func post(_ request: JSON, onReply: @escaping (JSON) -> Void) {
        node.receive(request.raw.text, from: DirectCaller { onReply(JSON($0)) })
    }

    package func call(_ request: JSON) async throws -> JSON {
        var answer: JSON?
        if !links.isEmpty { try await settle() }
        post(request) { answer = $0 }
        try await settle()
        while answer == nil { try await advance(by: .milliseconds(100)) }
        guard let error = answer?["error"] else { return answer ?? .null }
        guard error["code"] == "refused" else { throw Failure(error: error) }
        throw Refusal(error["reason"]?.string ?? "", error["message"]?.string ?? "")
    }

    /// This bus, and each that its links lead to.
    private var buses: [TestBus] {
        var seen = Set<ObjectIdentifier>()
        return ([self] + links.flatMap(\.home.buses)).filter { seen.insert(ObjectIdentifier($0)).inserted }
    }

    /// Runs until there is nothing to do but wait for the clock or a worker.
    package func settle(waitingForUseCases: Bool = true) async throws {
        repeat {
            for bus in buses { try await bus.settleAlone(waitingForUseCases: waitingForUseCases) }
        } while buses.map({ $0.carryMessages() }).contains(true)
    }

    /// Returns whether any were on the way.
    private func carryMessages() -> Bool {
        var wasAny = false
        for link in links {
            guard let line = environment.lines[link.settings.name] else { continue }
            if !link.home.isReachable { line.cut() }
            while line.carryRequest(to: link.home.node) || line.carryReply() { wasAny = true }
        }
        return wasAny
    }

    private func settleAlone(waitingForUseCases: Bool) async throws {
        var woken = wakings.stream.makeAsyncIterator()
        while true {
            node.wakeUp()
            node.turn()
            if let commit = node.nextCommit() {
                store.commit(commit)
                try node.finishCommit(nil)
            } else if node.rest() != .zero {
                guard waitingForUseCases, node.hasSuspendedUseCases else { return }
                guard await woken.next(isolation: #isolation) != nil else { throw CancellationError() }
            }
        }
    }
}
