import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// Why a follow-up gives up, and the record and follow-ups that come of that.
struct GivingUp {
    private let reason: String
    let message: String

    static let expired = GivingUp(reason: "expired", message: "It was not done in the time that its sender allowed.")

    static let discarded = GivingUp(reason: "discarded", message: "It was discarded.")

    private init(reason: String, message: String) {
        self.reason = reason
        self.message = message
    }

    /// For a follow-up that another would be parked for.
    init(after fault: Fault, attempts: Int64) {
        reason = fault.code.isRetryable ? "attempts" : fault.code.rawValue
        message =
            fault.code.isRetryable ? "Attempt \(attempts) was the last, and failed: \(fault.message)" : fault.message
    }

    /// Nothing is sent to the entity `sparing`.
    func plan(for followUp: FollowUp, with planner: FollowUpPlanner, sparing: Bytes = Bytes()) throws(StoreError) -> (
        Record, [FollowUpTransition]
    ) {
        let error: JSON = ["code": "gave_up", "reason": .string(reason), "message": .string(message), "retry": false]
        let record = Record(
            .gaveUp, time: planner.runtime.clock.time, flowPosition: followUp.flowPosition, command: followUp.command,
            key: followUp.key, id: followUp.id, data: followUp.data, meta: followUp.meta, cause: followUp.cause,
            flow: followUp.flow, result: error.raw.text)
        var sends = routed(followUp, with: planner) + (planner.reply(to: followUp, from: record).map { [$0] } ?? [])
        sends.removeAll { Entity.key(plugin: CommandName(trusted: $0.command).plugin, key: $0.key) == sparing }
        // Past a flow's limit each step fails at once, so a route that answers giving up with another try would never
        // end.
        for index in sends.indices where followUp.step > Limit.flowSteps {
            sends[index].attempts = nil
            sends[index].expires = nil
        }
        let transitions = try planner.outcome(
            of: Request(followUp), on: Entity.key(plugin: followUp.plugin, key: followUp.key), own: followUp,
            changes: FollowUpChanges(sends: sends))
        return (record, transitions)
    }

    /// A route that fails is left out, since the follow-up has to end all the same.
    private func routed(_ followUp: FollowUp, with planner: FollowUpPlanner) -> [Outgoing] {
        let context = planner.runtime.context
        let cause = Route.Cause(
            key: followUp.key, name: CommandName(trusted: followUp.command).name, data: RawJSON(trusted: followUp.data),
            refusal: Refusal("gave_up", message))
        return context.registry.routes.filter { $0.trigger == .refusal && Bytes($0.source.name) == followUp.plugin }
            .flatMap { route in
                do {
                    let sends = try route.follow(cause, context.coders)
                    for send in sends { try planner.check(send, inheriting: followUp.meta) }
                    return sends
                } catch {
                    context.log(
                        .error,
                        "The route to \(route.target.name) failed on \(followUp.id), which has given up: \(error)")
                    return []
                }
            }
    }
}

extension Request {
    /// The command that a follow-up stands for.
    init(_ followUp: FollowUp) {
        self.init(
            command: CommandName(trusted: followUp.command), key: followUp.key, data: RawJSON(trusted: followUp.data))
        id = followUp.id
        meta = followUp.meta
    }
}
