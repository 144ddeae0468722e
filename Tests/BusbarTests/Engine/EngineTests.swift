import BusbarEngine
import BusbarProtocol
import BusbarTesting
import CounterPlugin
import Synchronization
import Testing

/// Does what its event says, so that a test can make a use case wait, fail or fan out.
struct Probe: Plugin {
    enum Event: Codable {
        case count
        case wait
        case fail
        case hide(word: String)
        case send(to: String, times: Int)
    }

    enum Notice: Codable { case sending(to: String, times: Int) }
    struct Broken: Error {}

    static let name = "probe"
    static let initialState = 0
    static let commands: [Command<Event>] = [
        Command(.count, ""), Command(.wait, ""), Command(.fail, ""), Command(.hide(word: ""), "", secret: true),
        Command(.send(to: "", times: 0), ""),
    ]

    let gate = AsyncStream<Void>.makeStream()

    func transform(_ event: Event, in state: Int, context: CommandContext) async throws -> Decision<Self> {
        switch event {
        case .count, .hide: return [nil]
        case .wait:
            for await _ in gate.stream { break }
            return [nil]
        case .fail: throw Broken()
        case .send(let key, let times): return [.sending(to: key, times: times)]
        }
    }

    static func apply(_ effect: Notice?, to state: inout Int) { state += 1 }
    static func announce(_ effect: Notice?) -> Notice? { effect }

    /// `send` to the key "fail" or "loop" sends that; to any other it counts.
    var routes: Coordinator {
        route(to: self) { _, notice in
            guard case .sending(let key, let times) = notice else { return [] }
            return Array(
                repeating: Send(key == "fail" ? .fail : key == "loop" ? .send(to: key, times: 1) : .count, to: key),
                count: times)
        }
    }
}

struct EngineTests {
    final class Replies { var byID: [String: JSON] = [:] }

    let probe = Probe()
    let replies = Replies()

    func post(_ command: String, key: String, id: String, to bus: TestBus) {
        bus.post(["command": "probe.\(command)", "key": .string(key), "id": .string(id)]) { [replies] in
            replies.byID[id] = $0
        }
    }

    @Test func `a use case that waits holds up its own entity and no other`() async throws {
        let bus = try TestBus(Wiring(plugins: [probe]))
        for (command, key, id) in [("wait", "a", "slow"), ("count", "a", "behind"), ("count", "b", "other")] {
            post(command, key: key, id: id, to: bus)
        }
        try await bus.settle(waitingForUseCases: false)
        #expect(Array(replies.byID.keys) == ["other"])
        probe.gate.continuation.yield()
        try await bus.settle()
        #expect(replies.byID.mapValues { $0["state"] } == ["slow": 1, "behind": 2, "other": 1])
    }

    @Test func `a use case that runs out of time is unavailable, and its late answer is void`() async throws {
        let bus = try TestBus(Wiring(plugins: [probe]))
        post("wait", key: "a", id: "slow", to: bus)
        post("count", key: "a", id: "behind", to: bus)
        try await bus.settle(waitingForUseCases: false)
        try await bus.advance(by: .seconds(31))
        #expect(replies.byID["slow"]?["error"]?["code"] == "unavailable")
        #expect(try await bus.state(of: probe, key: "a") == 1 && bus.changes.count == 1)
    }

    @Test func `past the limit behind one entity a command is busy`() async throws {
        let bus = try TestBus(Wiring(plugins: [probe]))
        post("wait", key: "a", id: "slow", to: bus)
        for number in 0...Limit.commandsBehindEntity { post("count", key: "a", id: "\(number)", to: bus) }
        try await bus.settle(waitingForUseCases: false)
        #expect(replies.byID.mapValues { $0["error"]?["code"] } == ["\(Limit.commandsBehindEntity)": "busy"])
    }

    @Test func `one plugin's waiting commands may fill only half the room`() async throws {
        let bus = try TestBus(Wiring(plugins: [probe, Counter()]))
        post("wait", key: "a", id: "slow", to: bus)
        let caller = DirectCaller { [replies] in replies.byID["last"] = JSON($0) }
        var request = Request(command: CommandName(trusted: "probe.count"), key: "a", data: .emptyObject)
        request.size = 1 << 20
        for _ in 0..<64 { bus.node.receive(request, from: caller) }
        #expect(replies.byID["last"]?["error"]?["code"] == "busy")
        bus.post(["command": "counter.reset", "key": "c"]) { [replies] in replies.byID["counter"] = $0 }
        try await bus.settle(waitingForUseCases: false)
        #expect(replies.byID["counter"]?["ok"] == true)
    }

    @Test func `an unexpected error is logged, hidden from the caller, and commits nothing`() async throws {
        let bus = try TestBus(Wiring(plugins: [probe]))
        let failure = await #expect(throws: TestBus.Failure.self) { try await bus.send(.fail, to: probe, key: "a") }
        #expect(failure?.error["code"] == "internal" && failure?.description.contains("Broken") == false)
        #expect(bus.log.contains { $0.contains("Broken") } && bus.changes.isEmpty)
    }

    @Test func `a failing follow-up backs off to a minute and is parked after twenty attempts`() async throws {
        let bus = try TestBus(Wiring(plugins: [probe], coordinator: probe.routes))
        try await bus.send(.send(to: "fail", times: 1), to: probe, key: "a")
        // The first seven pauses double from half a second, and the other twelve are a minute each.
        try await bus.advance(by: .seconds(783))
        #expect(try await bus.bus("parked")["parked"] == [])
        try await bus.advance(by: .seconds(1))
        #expect(try await bus.bus("parked")["parked"]?.array?.map { $0["attempts"] } == [20])
    }

    @Test func `a flow that feeds itself is parked at the limit, and a retry lets it go as far again`() async throws {
        let bus = try TestBus(Wiring(plugins: [probe], coordinator: probe.routes))
        try await bus.send(.send(to: "loop", times: 1), to: probe, key: "a")
        #expect(bus.changes.count == Limit.flowSteps)
        try await bus.bus("retry", ["id": try #require(try await bus.bus("parked")["parked"]?.array?.first?["id"])])
        #expect(bus.changes.count == 2 * Limit.flowSteps)
    }

    @Test func `middleware sees every command but no secret, and can refuse one after it has run`() async throws {
        let seen = Mutex<[String]>([])
        let wiring = Wiring(plugins: [probe], coordinator: probe.routes) { command, next in
            seen.withLock { $0.append("\(command.name) \(command.isFollowUp) \(command.data ?? "secret")") }
            try await next()
            if command.context.key == "closed" { throw Refusal("closed", "Not here.") }
        }
        let bus = try TestBus(wiring)
        try await bus.send(.send(to: "closed", times: 1), to: probe, key: "a")
        try await bus.send(.hide(word: "swordfish"), to: probe, key: "a")
        #expect(
            seen.withLock { $0 } == [
                #"probe.send false {"to":"closed","times":1}"#, "probe.count true {}", #"probe.hide false "secret""#,
            ])
        #expect(try await bus.state(of: probe, key: "closed") == .null)
        #expect(try await !bus.bus("history", ["plugin": "probe", "key": "a"]).description.contains("swordfish"))
    }

    @Test func `a schedule is its client's command, and gets no further than that would`() async throws {
        let wiring = Wiring(plugins: [probe]) { command, next in
            guard command.isFollowUp || command.context.meta["operator"] != nil else { throw Refusal("anonymous", "") }
            try await next()
        }
        let bus = try TestBus(wiring)
        try await bus.send(.count, to: probe, key: "a", meta: ["operator": "night shift"])
        try await bus.bus("schedule", ["name": "s", "command": "probe.count", "key": "a", "after_ms": 1])
        try await bus.advance(by: .seconds(1))
        #expect(try await bus.state(of: probe, key: "a") == 1)
        #expect(try await bus.bus("stats")["errors"] == ["refused": 1])
    }

    @Test
    func `a command that waits in the inbox over a reload has its new rights, and finds its id under a former name`()
        async throws
    {
        func settings(naming name: String?) -> Settings {
            var settings = Settings()
            let clients = name.map { [Client(name: $0, send: ["*"], read: [""], work: [], isAdmin: false)] } ?? []
            settings.access = Access(listing: clients.map { ($0, [.anonymous]) })
            return settings
        }
        let bus = try TestBus(Wiring(plugins: [probe]), settings: settings(naming: "old"))
        var outcomes: [JSON?] = []
        for name in ["new", "old", "new", nil] {
            post("count", key: "a", id: "same", to: bus)
            bus.node.apply(settings(naming: name))
            try await bus.settle()
            outcomes.append(replies.byID["same"]?["state"] ?? replies.byID["same"]?["error"]?["code"])
        }
        #expect(outcomes == [1, 1, 1, "forbidden"])
    }

    @Test func `routes lead to and from a worker's plugin`() async throws {
        enum Job: Codable { case bake(minutes: Int) }
        enum News: Codable { case baked(loaves: Int64) }
        let (oven, counter) = (WorkerPlugin<Job, News>("oven"), Counter())
        let routes = Coordinator {
            probe.route(to: oven) { key, _ in [Send(.bake(minutes: 40), to: key)] }
            oven.route(to: counter) { key, news in
                if case .baked(let loaves) = news { [Send(.add(amount: loaves), to: key)] } else { [] }
            }
        }
        var settings = Settings()
        settings.workers["oven"] = .init()
        let bus = try TestBus(Wiring(plugins: [probe, counter], coordinator: routes), settings: settings)
        try await bus.send(.send(to: "", times: 0), to: probe, key: "k")
        let task = try #require(try await bus.bus("work", ["plugin": "oven"])["tasks"]?.array?.first)
        #expect(task["command"] == "oven.bake" && task["data"] == ["minutes": 40])
        let notices: JSON = [["name": "unheard_of"], ["name": "baked", "data": ["loaves": 6]]]
        try await bus.bus("work", ["plugin": "oven", "done": [["task": task["task"] ?? .null, "notices": notices]]])
        #expect(try await bus.state(of: counter, key: "k") == ["value": 6])
    }

    @Test func `a follow-up gives up after its attempts, and a route hears of that with its meta`() async throws {
        let counter = Counter()
        let routes = Coordinator {
            probe.route(to: probe) { _, _ in [Send(.fail, to: "broken", attempts: 2, meta: ["why": "test"])] }
            probe.routeRefusals(to: counter) { key, _, refusal in
                [Send(.add(amount: 1), to: "\(key) \(refusal.reason)")]
            }
        }
        let bus = try TestBus(Wiring(plugins: [probe, counter], coordinator: routes))
        try await bus.send(.send(to: "", times: 0), to: probe, key: "a", meta: ["by": "panel"])
        #expect(try await bus.bus("pending")["pending"]?.array?.map { $0["waits_for"] } == ["retry"])
        try await bus.advance(by: .seconds(1))
        #expect(
            bus.changes.last?["key"] == "broken gave_up" && bus.changes.last?["meta"] == ["by": "panel", "why": "test"])
        #expect(try await bus.bus("parked")["parked"] == [])
    }

    @Test func `a follow-up expires in the pause before a retry, and the next goes on`() async throws {
        let routes = probe.route(to: probe) { _, _ in
            [Send(.fail, to: "b", expires: .milliseconds(100)), Send(.count, to: "b")]
        }
        let bus = try TestBus(Wiring(plugins: [probe], coordinator: routes))
        try await bus.send(.send(to: "", times: 0), to: probe, key: "a")
        try await bus.advance(by: .milliseconds(100))
        #expect(try await bus.state(of: probe, key: "b") == .null)
        try await bus.advance(by: .milliseconds(5))
        #expect(try await bus.state(of: probe, key: "b") == 1)
    }

    @Test func `a route that answers giving up with another try is parked at the limit of a flow`() async throws {
        let routes = Coordinator {
            probe.route(to: probe) { _, _ in [Send(.fail, to: "b", attempts: 1)] }
            probe.routeRefusals(to: probe) { key, event, _ in [Send(event, to: key, attempts: 1)] }
        }
        let bus = try TestBus(Wiring(plugins: [probe], coordinator: routes))
        try await bus.send(.send(to: "", times: 0), to: probe, key: "a")
        let stats = try await bus.bus("stats")
        #expect(stats["parked"] == 1 && stats["pending"] == 0)
    }

    @Test func `a bad wiring is named at the start`() {
        func fault(_ wiring: Wiring) -> String {
            #expect(throws: PluginFault.self) { try TestBus(wiring) }?.description ?? ""
        }
        #expect(fault(Wiring(plugins: [probe, probe])) == #"Two plugins are named "probe"."#)
        #expect(
            fault(Wiring(plugins: [probe], coordinator: probe.route(to: Counter()) { _, _ in [] })).contains(
                #"needs the plugin "counter""#))
        let impostor = WorkerPlugin<Counter.Event, Never>("probe")
        #expect(
            fault(Wiring(plugins: [probe], coordinator: probe.route(to: impostor) { _, _ in [] })).contains(
                "another plugin"))
    }

    @Test func `an old state is migrated, and one that does not fit is left as it is`() async throws {
        struct Labelled: Plugin {
            struct State: Codable, Equatable { var total = 0 }
            enum Event: Codable { case count }
            static let name = "probe"
            static let schemaVersion = 2
            static let initialState = State()
            static let commands = [Command(Event.count, "")]
            static func migrate(_ old: JSON, from version: Int) -> JSON { old == 1 ? ["total": 100] : old }
            func transform(_ event: Event, in state: State, context: CommandContext) -> Decision<Self> { [1] }
            static func apply(_ effect: Int, to state: inout State) { state.total += effect }
        }
        let old = try TestBus(Wiring(plugins: [probe]))
        for key in ["fits", "misfit", "misfit"] { try await old.send(.count, to: probe, key: key) }
        let new = try TestBus(Wiring(plugins: [Labelled()]), settings: Settings(), store: old.store)
        #expect(try await new.send(.count, to: Labelled(), key: "fits")["state"] == ["total": 101])
        await #expect(throws: TestBus.Failure.self) { try await new.send(.count, to: Labelled(), key: "misfit") }
        #expect(
            try await new.state(of: Labelled(), key: "misfit") == 2
                && new.log.contains { $0.contains("schema version 1") })
    }
}
