import BusbarJSON
import BusbarProtocol

/// `bus.work`.
struct WorkCommand {
    let runtime: EngineRuntime
    let broker: WorkerBroker

    func perform(_ call: BusCall, _ arguments: Arguments) throws {
        let name = try arguments.requiredString("plugin")
        guard call.client.mayWork(on: name) else { throw call.client.forbidden("work on \(name.string.quoted)") }
        let plugin = try runtime.context.catalog.require(name)
        guard plugin.workers != nil else {
            throw Fault(.notFound, "Workers do not serve the plugin \(name). Declare [workers.\(name)] and reload.")
        }
        let limit = try arguments.limit(default: 1, atLeast: 0)
        let wait = try arguments.wait()
        let worker = WorkerRoster.Identity(
            name: try arguments.string("worker", .key)?.detached() ?? Bytes(),
            release: try arguments.integer("release") ?? 0)
        let reports = try arguments.value("done", .array)
        // A list that long has a comma after each.
        guard
            reports.map({ $0.text.count < 2 * Limit.pageItems || $0.elements.count { _ in true } <= Limit.pageItems })
                != false
        else {
            throw Fault(.tooLarge, "data.done has more than the limit of \(Limit.pageItems) reports.")
        }
        if let commands = try arguments.value("commands", .array), !broker.isSuperseded(worker, in: plugin.name),
            let position = try AnnouncedCommands(runtime: runtime).store(commands, for: plugin.name)
        {
            call.pending.noteRecord(at: position)
        }
        broker.receive(call, from: worker, for: plugin.name, limit: limit, wait: wait, reports: reports)
        call.pending.releaseBody(bytes: call.request.data.text.count)
    }
}
