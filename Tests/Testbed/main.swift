import Busbar

/// Passes a command along a chain of entities, for measuring flows.
struct Relay: Plugin {
    struct State: Codable, Equatable {
        var passes = 0
    }

    enum Event: Codable {
        case pass(hops: UInt8)
    }

    enum Notice: Codable {
        case passed(hops: UInt8)
    }

    static let name = "relay"
    static let initialState = State()
    static let commands: [Command<Event>] = [
        Command(.pass(hops: 2), "Commits, and causes so many follow-ups in a chain.")
    ]

    func transform(_ event: Event, in state: State, context: CommandContext) -> Decision<Self> {
        switch event {
        case .pass(let hops): [.passed(hops: hops)]
        }
    }

    static func apply(_ effect: Notice, to state: inout State) { state.passes += 1 }
    static func announce(_ effect: Notice) -> Notice? { effect }
}

/// Misbehaves on request.
struct Hazard: Plugin {
    enum Event: Codable {
        case trap(afterMilliseconds: Int)
        case dawdle(milliseconds: Int)
    }

    static let name = "hazard"
    static let initialState = 0
    static let commands: [Command<Event>] = [
        Command(.trap(afterMilliseconds: 0), "Crashes the daemon, at once or after suspending."),
        Command(.dawdle(milliseconds: 1), "Counts, slowly."),
    ]

    func transform(_ event: Event, in state: Int, context: CommandContext) async throws -> Decision<Self> {
        switch event {
        case .trap(let delay):
            if delay > 0 { try await Task.sleep(for: .milliseconds(delay)) }
            fatalError("The hazard was told to trap.")
        case .dawdle(let delay):
            try await Task.sleep(for: .milliseconds(delay))
            return [1]
        }
    }

    static func apply(_ effect: Int, to state: inout Int) { state += effect }
}

Application("busbar-testbed") { _ in
    let chain = Relay().route(to: Relay()) { key, notice in
        switch notice {
        case .passed(let hops): hops == 0 ? [] : [Send(.pass(hops: hops - 1), to: key + "+")]
        }
    }
    return Wiring(plugins: [Relay(), Hazard()], coordinator: chain)
}.run()
