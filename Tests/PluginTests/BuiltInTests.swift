import BusbarTesting
import CounterPlugin
import FoundationEssentials
import KVPlugin
import LeasePlugin
import Testing

struct CounterTests {
    @Test func `it adds and resets`() async {
        await Scenario(Counter(), given: .init(value: 1))
            .when(.add(amount: 2), .add(amount: -5)).then(.init(value: -2)).then(effects: [
                .added(amount: 2), .added(amount: -5),
            ])
            .when(.reset).then(.init(value: 0))
    }

    @Test func `it refuses to overflow`() async {
        await Scenario(Counter(), given: .init(value: .min)).when(.add(amount: -1)).then(refused: "overflow").then(
            .init(value: .min))
    }

    @Test func `a scenario fails on a wrong state, an unexpected refusal, and a missing one`() async {
        let scenario = Scenario(Counter(), given: .init(value: .max))
        await withKnownIssue { await scenario.when(.reset).then(.init(value: 1)) }
        await withKnownIssue { await scenario.when(.add(amount: 1)).then(.init(value: .max)) }
        await withKnownIssue { await scenario.when(.reset).then(refused: "overflow") }
    }
}

struct KVTests {
    @Test func `a patch merges, and null removes`() async {
        await Scenario(KV(), given: .init(value: ["a": 1, "b": ["c": 2]]))
            .when(.patch(patch: ["a": .null, "b": ["d": 3]])).then(.init(value: ["b": ["c": 2, "d": 3]])).then(
                timers: [])
    }

    @Test func `a value expires at its latest ttl, even across a restart`() async throws {
        let bus = try TestBus(Wiring(plugins: [KV()]))
        try await bus.send(.set(value: 1, ttl: 1000), to: KV(), key: "k")
        try await bus.send(.set(value: 1, ttl: 86_400_000), to: KV(), key: "k")
        try await bus.restart()
        try await bus.advance(by: .seconds(86_399))
        #expect(try await bus.state(of: KV(), key: "k") == ["value": 1])
        try await bus.advance(by: .seconds(1))
        #expect(bus.changes.map { $0["state"] } == [["value": 1], .null])
    }
}

struct LeaseTests {
    let now = Date(timeIntervalSince1970: 100)

    @Test func `a holding takes a token from the clock, and a renewal keeps it`() async {
        await Scenario(Lease(), time: now)
            .when(.acquire(holder: "a", ttl: 1000), .acquire(holder: "a", ttl: 5000)).then(
                .init(holder: "a", token: 100_000_000, until: now + 5)
            )
            .when(.acquire(holder: "b", ttl: 1)).then(refused: "held")
            .when(.release(holder: "b")).then(refused: "not_holder")
            .when(.release(holder: "a"), .acquire(holder: "b", ttl: 1000)).then(
                .init(holder: "b", token: 100_000_001, until: now + 1))
    }

    @Test func `a lease ends by its timer, whatever the time of day says`() async {
        await Scenario(Lease(), given: .init(holder: "a", token: 1, until: now), time: now + 3600)
            .when(.acquire(holder: "b", ttl: 1000)).then(refused: "held")
            .when(.expire).then(notices: [.expired])
    }
}

@Test func `the built-in plugins keep their wire and stored forms`() throws {
    try expectSnapshot(of: Counter(), states: [.init(value: -3)], notices: [.added(amount: 1), .reset])
    try expectSnapshot(of: KV(), states: [.init(value: .null)], notices: [.expired], privateEvents: [.expire])
    let held = Lease.State(holder: "a", token: 2, until: Date(timeIntervalSince1970: 0))
    try expectSnapshot(
        of: Lease(), states: [.init(), held], notices: [.acquired, .released, .expired], privateEvents: [.expire])
}
