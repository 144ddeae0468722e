import BusbarStore

/// Counts the steps of each flow that has unfinished follow-ups. A flow goes by the position of its first record.
struct FlowTracker {
    private struct Flow {
        var steps: Int64 = 1
        var unfinished: Int32 = 0
        var parked: Int32 = 0
        var isWatched = false
    }

    private var flows: [Int64: Flow] = [:]
    private var stopped: [Int64] = []

    func isSettled(_ flow: Int64) -> Bool { flows[flow] == nil }

    func hasParked(_ flow: Int64) -> Bool { flows[flow]?.parked ?? 0 > 0 }

    /// The number of its latest step.
    func steps(of flow: Int64) -> Int64 { flows[flow]?.steps ?? 1 }

    /// Counts a follow-up that is new, or that recovery has found.
    mutating func add(_ followUp: FollowUp, isParked: Bool = false) {
        guard !followUp.ticket.isTimer else { return }
        var flow = flows[followUp.flowPosition] ?? Flow()
        flow.steps = max(flow.steps, followUp.step)
        flow.unfinished += 1
        if isParked { flow.parked += 1 }
        flows[followUp.flowPosition] = flow
    }

    mutating func apply(_ transitions: [FollowUpTransition]) {
        // New steps count first, or a flow would seem to settle between one step and the next.
        for case .add(let followUp) in transitions { add(followUp) }
        for transition in transitions {
            switch transition {
            case .finish(let followUp): change(followUp, unfinished: -1)
            case .park(let followUp): change(followUp, parked: 1)
            case .discard(let followUp): change(followUp, unfinished: -1, parked: -1)
            case .unpark(let followUp, let restartsFlow):
                change(followUp, parked: -1)
                if restartsFlow { flows[followUp.flowPosition]?.steps = 1 }
            case .add, .cancel, .update, .forgetReply, .dropParked: break
            }
        }
    }

    /// Has `takeStopped` name the flow once it settles or a step is parked. Returns `false` if that is so already.
    mutating func watch(_ flow: Int64) -> Bool {
        guard flows[flow]?.parked == 0 else { return false }
        flows[flow]?.isWatched = true
        return true
    }

    mutating func takeStopped() -> [Int64] { exchange(&stopped, with: []) }

    private mutating func change(_ followUp: FollowUp, unfinished: Int32 = 0, parked: Int32 = 0) {
        guard !followUp.ticket.isTimer else { return }
        guard var flow = flows[followUp.flowPosition] else { preconditionFailure("A step has outlived its flow.") }
        flow.unfinished += unfinished
        flow.parked += parked
        precondition((0...flow.unfinished).contains(flow.parked), "A flow's counts contradict each other.")
        if flow.isWatched, flow.unfinished == 0 || flow.parked > 0 {
            flow.isWatched = false
            stopped.append(followUp.flowPosition)
        }
        flows[followUp.flowPosition] = flow.unfinished == 0 ? nil : flow
    }
}
