import BusbarClient
import BusbarSystem
import CounterPlugin
import Glibc
import KVPlugin
import Testing

/// The `busbar` that was built beside the tests, serving in a temporary folder.
final class RunningDaemon {
    private let folder: String
    private var process: pid_t?

    init(_ settings: String = "") throws {
        folder = try Path.makeTemporaryFolder(in: "/tmp", prefix: "busbar-test-")
        try File(writing: folder + "/busbar.toml").write(
            "[listen]\ncommands = 'ipc://commands'\nchanges = 'ipc://changes'\n[log]\nlevel = 'error'\n\(settings)")
        try start()
    }

    deinit {
        kill()
        Path.remove(folder)
    }

    func client() throws -> BusClient {
        try BusClient(["ipc://\(folder)/absent", "ipc://\(folder)/commands"], timeout: .seconds(60))
    }

    func start() throws {
        let program = Path.folder(of: CommandLine.arguments[0]) + "/busbar"
        process = try spawn(program, [program, "serve", "--config", folder + "/busbar.toml"], log: folder + "/log")
    }

    func kill(erasing: Bool = false) {
        guard let process = process.take() else { return }
        Glibc.kill(process, SIGKILL)
        waitpid(process, nil, 0)
        if erasing { Path.remove(folder + "/busbar-data") }
    }
}

@Suite(.serialized, .timeLimit(.minutes(3))) struct ClientTests {
    @Test func `typed calls bring back typed states, notices and errors`() async throws {
        let daemon = try RunningDaemon()
        let client = try daemon.client()
        let reply = try await client.send(
            .add(amount: .max), to: Counter(), key: "k", options: SendOptions(id: "once", expect: 0))
        #expect(try reply.notices(as: Counter.Notice.self) == [.added(amount: .max)])
        #expect(
            try await client.send(.add(amount: .max), to: Counter(), key: "k", options: SendOptions(id: "once"))
                .isDuplicate)
        let error = await #expect(throws: BusError.self) {
            try await client.send(.add(amount: 1), to: Counter(), key: "k")
        }
        #expect(error?.code == .refused && error?.reason == "overflow")
        #expect(try await client.get("counter", key: "k", as: Counter.State.self)?.state.value == .max)
        withExtendedLifetime(daemon) {}
    }

    @Test func `pipelined commands apply once each across a crash, and a follower misses none`() async throws {
        let daemon = try RunningDaemon()
        let client = try daemon.client()
        let calls = (0..<2000).map { _ in client.submit("counter.add", key: "k", data: ["amount": 1]) }
        _ = try await calls[100].reply
        daemon.kill()
        try daemon.start()
        var values: [Int?] = []
        for try await change in client.follow("counter/", from: .oldest).prefix(calls.count) {
            values.append(change.state["value"]?.int)
        }
        #expect(values == Array(1...2000))
        for (number, call) in zip(1..., calls) { #expect(try await call.reply.seq == number) }
        withExtendedLifetime((daemon, client)) {}
    }

    @Test func `a mirror follows its plugin, and starts over when the store is another`() async throws {
        let daemon = try RunningDaemon()
        let client = try daemon.client()
        var mirror = client.mirror("kv", as: KV.State.self).makeAsyncIterator()
        let old = try await client.bus("ping")["store"]?.string
        try await client.send(.set(value: 1), to: KV(), key: "a")
        #expect(try await mirror.next()?.mapValues(\.value) == ["a": 1])
        try await client.send(.delete, to: KV(), key: "a")
        #expect(try await mirror.next() == [:])
        daemon.kill(erasing: true)
        try daemon.start()
        try await client.send(.set(value: 2), to: KV(), key: "b")
        #expect(try await mirror.next()?.mapValues(\.value) == ["b": 2])
        var (strict, lenient) = (
            client.follow(from: .after(1, store: old)).makeAsyncIterator(),
            client.follow(from: .after(1, store: old)) { _ in }.makeAsyncIterator()
        )
        #expect(await #expect(throws: BusError.self) { try await strict.next() }?.code == .gone)
        #expect(try await lenient.next()?.key == "b")
        withExtendedLifetime(daemon) {}
    }

    @Test func `a Swift plugin runs as a worker unchanged, with its timers and its private commands`() async throws {
        let daemon = try RunningDaemon("[workers.kv]")
        let client = try daemon.client()
        let worker = Task { try await client.serve(KV(), concurrency: 2) }
        try await client.send(.set(value: "brief", ttl: 50), to: KV(), key: "k")
        var changes = client.follow(from: .after(1)).makeAsyncIterator()
        #expect(try await changes.next()?.notices(as: KV.Notice.self) == [.expired])
        #expect(
            await #expect(throws: BusError.self) { try await client.send("kv.expire", key: "k") }?.code
                == .unknownCommand)
        #expect(await #expect(throws: BusError.self) { try await client.send("kv.set", key: "k") }?.code == .badData)
        worker.cancel()
        try await worker.value
        withExtendedLifetime(daemon) {}
    }

    @Test func `a Swift worker extends the lease of a slow task, and is listed with its release`() async throws {
        let daemon = try RunningDaemon("[workers.probe]\nsecret = ['hide']\nlease = '2s'\ntimeout = '1m'")
        let (client, probe) = (try daemon.client(), Probe())
        let worker = Task { try await client.serve(probe, release: 3) }
        let call = client.submit("probe.wait", key: "k")
        func pool() async throws -> JSON? { try await client.bus("stats")["workers"]?["probe"] }
        while try await pool()?["out"] != 1 { try await Task.sleep(for: .milliseconds(20)) }
        try await Task.sleep(for: .seconds(3))
        #expect(try await pool()?["members"]?.array?.map { [$0["release"], $0["out"]] } == [[3, 1]])
        // A second run would wait for ever, and keep the worker from ending.
        probe.gate.continuation.yield()
        #expect(try await call.reply.state == 1)
        worker.cancel()
        try await worker.value
        withExtendedLifetime(daemon) {}
    }

    @Test func `entities are found, counted, traced back and erased`() async throws {
        let daemon = try RunningDaemon()
        let client = try daemon.client()
        let batch = try (1...3).map { try BatchCommand(.add(amount: $0), to: Counter(), key: "k\($0)") }
        #expect(try await client.batch(batch).map(\.seq) == [1, 2, 3])
        var keys: [String] = []
        for try await entity in client.find("counter", where: ["value": ["gt": 1]], order: "value", descending: true) {
            keys.append(entity.key)
        }
        #expect(keys == ["k3", "k2"])
        try await client.erase("counter", key: "k3", waits: true)
        #expect(try await client.count("counter") == 2)
        var amounts: [JSON?] = []
        for key in ["k2", "k3"] {
            for try await change in client.history("counter", key: key) { amounts.append(change["data"]?["amount"]) }
        }
        #expect(amounts.compactMap(\.self) == [2])
        withExtendedLifetime(daemon) {}
    }

    @Test func `a member parks one entity's change, and goes on with the others`() async throws {
        let daemon = try RunningDaemon()
        let client = try daemon.client()
        for key in ["bad", "bad", "good"] { try await client.send(.add(amount: 1), to: Counter(), key: key) }
        let handled = AsyncStream<String>.makeStream()
        let member = Task {
            try await client.consume(group: "g") { change in
                guard change.key == "good" else { throw Park("It is bad.") }
                handled.continuation.yield(change.key)
            }
        }
        #expect(await handled.stream.first { _ in true } == "good")
        member.cancel()
        try await member.value
        #expect(try await client.bus("parked")["parked"]?.array?.map { [$0["key"], $0["seq"]] } == [["bad", 1]])
        withExtendedLifetime(daemon) {}
    }

    @Test func `a state is read whole and put back`() async throws {
        let daemon = try RunningDaemon("[workers.oven]")
        let client = try daemon.client()
        let seq = try await client.put("oven", key: "o", state: ["pin": 7], view: [:], stateVersion: 2, expect: 0)
        #expect(
            try await client.getRaw("oven", key: "o") == [
                "version": JSON(seq), "state": ["pin": 7], "view": [:], "state_version": 2,
            ])
        withExtendedLifetime(daemon) {}
    }

    @Test(arguments: ["", "commands = ['hide']"])
    func `a worker does not serve a daemon that would store its secrets`(settings: String) async throws {
        let daemon = try RunningDaemon("[workers.probe]\n\(settings)")
        let error = await #expect(throws: BusError.self) { try await daemon.client().serve(Probe()) }
        #expect(error?.code == .unusable && error?.message.contains("probe.hide") == true)
        withExtendedLifetime(daemon) {}
    }

    @Test func `a worker serves a secret command that the daemon lists`() async throws {
        let daemon = try RunningDaemon("[workers.probe]\nsecret = ['hide']")
        let client = try daemon.client()
        let worker = Task { try await client.serve(Probe()) }
        let probe = WorkerPlugin<Probe.Event, Never>("probe")
        #expect(try await client.send(.hide(word: "swordfish"), to: probe, key: "k").state == 1)
        worker.cancel()
        try await worker.value
        withExtendedLifetime(daemon) {}
    }

    @Test func `with no daemon the error says where it looked`() async throws {
        let error = await #expect(throws: BusError.self) {
            try await BusClient(["ipc://@busbar-nobody"], timeout: .milliseconds(300)).bus("ping")
        }
        #expect(error?.code == .noAnswer && error?.message.contains("ipc://@busbar-nobody") == true)
    }
}
