import BusbarStore

/// Counts the steps of each flow that has unfinished follow-ups, and keeps the clients that wait for one to settle.
struct Flows {
    struct Waiter {
        let job: Job
        let record: Record
        /// The record's position, which names the flow.
        let position: Int64
        let isDuplicate: Bool
    }

    private struct Flow {
        var steps: Int64 = 1
        var unfinished: Int32 = 0
        var parked: Int32 = 0
    }

    private var flows: [Int64: Flow] = [:]
    private var waiters: [Int64: [Waiter]] = [:]
    private var settled: [Waiter] = []

    func isSettled(_ flow: Int64) -> Bool { flows[flow] == nil }

    /// Counts a new follow-up, and returns its step.
    mutating func extend(_ position: Int64) -> Int64 {
        var flow = flows[position] ?? Flow()
        flow.steps += 1
        flow.unfinished += 1
        flows[position] = flow
        return flow.steps
    }

    /// Counts a follow-up that recovery found.
    mutating func recover(_ followUp: FollowUp, isParked: Bool) {
        var flow = flows[followUp.flowPosition] ?? Flow()
        flow.steps = max(flow.steps, followUp.step)
        flow.unfinished += 1
        if isParked { flow.parked += 1 }
        flows[followUp.flowPosition] = flow
    }

    mutating func finish(stepOf position: Int64) {
        flows[position]?.unfinished -= 1
        guard flows[position]?.unfinished == 0 else { return }
        flows[position] = nil
        wake(position)
    }

    mutating func park(stepOf position: Int64) {
        flows[position]?.parked += 1
        wake(position)
    }

    /// With `afresh`, the flow may take as many steps again.
    mutating func unpark(stepOf position: Int64, afresh: Bool = false) {
        flows[position]?.parked -= 1
        if afresh { flows[position]?.steps = 1 }
    }

    // MARK: Waiters

    /// Keeps the waiter and returns `true`, unless there is nothing to wait for.
    mutating func addIfRunning(_ waiter: Waiter) -> Bool {
        guard flows[waiter.position]?.parked == 0 else { return false }
        waiters[waiter.position, default: []].append(waiter)
        return true
    }

    mutating func remove(_ waiter: Waiter) {
        waiters[waiter.position]?.removeAll { $0.job === waiter.job }
        if waiters[waiter.position]?.isEmpty == true { waiters[waiter.position] = nil }
        settled.removeAll { $0.job === waiter.job }
    }

    mutating func takeSettledWaiters() -> [Waiter] { exchange(&settled, with: []) }

    mutating func removeAllWaiters() -> [Waiter] {
        takeSettledWaiters() + exchange(&waiters, with: [:]).sorted { $0.key < $1.key }.flatMap(\.value)
    }

    private mutating func wake(_ position: Int64) {
        if !waiters.isEmpty, let woken = waiters.removeValue(forKey: position) { settled += woken }
    }
}
