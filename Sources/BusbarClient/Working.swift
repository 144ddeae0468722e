import BusbarKit
import BusbarProtocol
import BusbarSystem
import Synchronization

extension BusClient {
    /// Serves a plugin as a worker until the task is cancelled, and then finishes the commands that it has.
    ///
    /// The plugin is the same as in a daemon, but a trap in it now ends only this process. The daemon's configuration
    /// must declare `[workers.NAME]`, and list the plugin's secret commands under `secret`, or this throws.
    ///
    /// - Parameter concurrency: How many commands may be running here at once.
    public func serve(_ plugin: some Plugin, concurrency: Int = 256) async throws {
        let worker = Worker(host: try PluginHost(plugin), client: self)
        do { try await worker.announce() } catch is CancellationError { return }
        let capacity = min(max(concurrency, 1), Limit.pageItems)
        let running = Running()
        let endings = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))
        try await withThrowingDiscardingTaskGroup { group in
            var query: JSON = ["plugin": .string(plugin.pluginName), "wait_ms": 20_000]
            var ended = endings.stream.makeAsyncIterator()
            while !Task.isCancelled {
                guard case let room = capacity - running.count.load(ordering: .relaxed), room > 0 else {
                    await ended.next(isolation: #isolation)
                    continue
                }
                query["limit"] = JSON(room)
                let tasks: [JSON]
                do { tasks = try await keepAsking("work", query)["tasks"]?.array ?? [] } catch is CancellationError {
                    return
                }
                running.count.add(tasks.count, ordering: .relaxed)
                for task in tasks {
                    group.addTask { [ending = endings.continuation] in
                        // A task of its own is not cancelled with the group, so what has begun is reported.
                        await Task { await worker.perform(task) }.value
                        running.count.subtract(1, ordering: .relaxed)
                        ending.yield()
                    }
                }
            }
        }
    }
}

private final class Running: Sendable {
    let count = Atomic(0)
}

private struct Worker: Sendable {
    let host: PluginHost
    let client: BusClient

    /// Tells the daemon of the commands, and throws if it would store the arguments of a secret one.
    func announce() async throws {
        let name = host.end.name
        let catalog = host.commands.map { command -> JSON in
            ["name": .string(command.name.string), "summary": .string(command.summary), "schema": command.schema]
        }
        _ = try await client.keepAsking("work", ["plugin": .string(name), "limit": 0, "commands": .array(catalog)])
        let secrets = host.commands.filter(\.isSecret).map(\.name.string)
        guard !secrets.isEmpty else { return }
        let described = try await client.keepAsking("describe", [:])["plugins"]?.array?.first {
            $0["name"]?.string == name
        }
        let stored = (described?["commands"]?.array ?? []).filter { $0["secret"] != true }.map { $0["name"]?.string }
        if let exposed = secrets.first(where: stored.contains) {
            let remedy = "List it under secret in the daemon's [workers.\(name)]."
            throw BusError(.unusable, "The daemon would store the arguments of \(name).\(exposed). \(remedy)")
        }
    }

    /// If the report is lost, the lease ends and the task is handed out again.
    func perform(_ task: JSON) async {
        var report = await outcome(of: task)
        report["task"] = task["task"]
        do {
            let result = try await client.bus("work", ["plugin": .string(host.end.name), "limit": 0, "done": [report]])
            for rejection in result["rejected"]?.array ?? [] {
                client.warn("The daemon rejected a report: \(rejection["error"]?["message"] ?? .null)")
            }
        } catch {
            client.warn("A report was not delivered: \(error)")
        }
    }

    private func outcome(of task: JSON) async -> JSON {
        func text(_ name: String) -> Bytes { Bytes(task[name]?.string ?? "") }
        let command = CommandName(trusted: text("command"))
        let unknown: JSON = ["reject": ["code": "unknown_command", "message": "There is no command \"\(command)\"."]]
        guard task["follow_up"] == true || host.commands.contains(where: { $0.name == command.name }) else {
            return unknown
        }
        let state = task["state"].flatMap { state in
            state == .null
                ? nil : EncodedState(state: state.raw, view: nil, schemaVersion: task["state_version"]?.int ?? 1)
        }
        let context = CommandContext(
            key: text("key"), id: text("id"), client: text("client"), meta: task["meta"]?.raw.text ?? Bytes(),
            time: Timestamp(rfc3339: text("time")) ?? SystemClock.time, version: task["version"]?.int ?? 0)
        do {
            return report(
                of: try await host.run(
                    EncodedCommand(name: command.name, data: (task["data"] ?? [:]).raw, state: state), context, Coders()
                ), hadView: task["has_view"] == true)
        } catch let refusal as Refusal {
            return ["refuse": ["reason": .string(refusal.reason), "message": .string(refusal.message)]]
        } catch let error as UndecodableCommand {
            return error.cause.kind == .unknownCase
                ? unknown : ["reject": ["code": "bad_data", "message": .string(error.cause.description)]]
        } catch {
            return ["fail": "\(error)"]
        }
    }

    private func report(of outcome: UseCaseOutcome, hadView: Bool) -> JSON {
        func value(_ text: Bytes) -> JSON? { text.isEmpty ? nil : JSON(RawJSON(trusted: text)) }
        var report: JSON = [
            "delete": .bool(outcome.deletes), "cancel": .array(outcome.cancels.map { .string($0.string) }),
        ]
        report["notices"] = value(outcome.notices)
        report["result"] = value(outcome.result)
        if let state = outcome.state {
            report["state"] = JSON(state.whole)
            report["state_version"] = JSON(state.schemaVersion)
            // The plugin's `present` has decided what is shown, even where that is all of the state.
            report["view"] = hadView || !state.hidden.isEmpty ? value(state.view) : nil
        }
        let sends = outcome.sends.map { send -> JSON in
            [
                "command": .string(send.command.string), "key": .string(send.key.string), "data": JSON(send.data),
                "after_ms": JSON(min(send.delay.milliseconds, Int64(Milliseconds.longest))),
                "name": send.name.isEmpty ? .null : .string(send.name.string),
            ]
        }
        report["send"] = .array(sends)
        return report
    }
}
