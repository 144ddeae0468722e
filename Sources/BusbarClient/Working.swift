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
    /// - Parameters:
    ///   - release: Only the highest release that is present gets tasks. By default it is the plugin's `schemaVersion`
    ///     less one.
    ///   - concurrency: How many commands may be running here at once.
    public func serve(_ plugin: some Plugin, release: Int? = nil, concurrency: Int = 256) async throws {
        let host = try PluginHost(plugin)
        let worker = Worker(host: host, release: release ?? host.schemaVersion - 1, client: self)
        do { try await worker.announce() } catch is CancellationError { return }
        let capacity = min(max(concurrency, 1), Limit.pageItems)
        let running = Running()
        // It goes on until the last task is done, which may be long after a cancellation.
        let extender = Task { await worker.extendLeases(of: running) }
        defer { extender.cancel() }
        let endings = AsyncStream<Void>.makeStream(bufferingPolicy: .bufferingNewest(1))
        try await withThrowingDiscardingTaskGroup { group in
            var query = worker.query(["wait_ms": 20_000])
            var ended = endings.stream.makeAsyncIterator()
            while !Task.isCancelled {
                guard case let room = capacity - running.count, room > 0 else {
                    await ended.next(isolation: #isolation)
                    continue
                }
                query["limit"] = JSON(room)
                let result: JSON
                do { result = try await keepAsking("work", query) } catch is CancellationError { return }
                let tasks = result["tasks"]?.array ?? []
                let lease = Duration.milliseconds(result["lease_ms"]?.int ?? 5000)
                let latestStart = Deadline(after: lease / 2)
                running.add(tasks, lease: lease)
                for task in tasks {
                    group.addTask { [ending = endings.continuation] in
                        // A task of its own is not cancelled with the group, so what has begun is reported.
                        await Task { await worker.perform(task, unlessPast: latestStart) }.value
                        running.remove(task)
                        ending.yield()
                    }
                }
            }
        }
    }
}

/// The tasks that a worker has, each with when its lease is next to be extended.
private final class Running: Sendable {
    private struct State {
        var extensions: [String: Deadline] = [:]
        var interval = Duration.milliseconds(200)
    }

    private let state = Mutex(State())

    var count: Int { state.withLock { $0.extensions.count } }
    /// How often to ask for the tokens that are due.
    var checkInterval: Duration { state.withLock { min($0.interval / 2, .milliseconds(100)) } }

    func add(_ tasks: [JSON], lease: Duration) {
        state.withLock { state in
            state.interval = lease / 3
            for task in tasks { state.extensions[task["task"]?.string ?? ""] = Deadline(after: state.interval) }
        }
    }

    func remove(_ task: JSON) { state.withLock { $0.extensions[task["task"]?.string ?? ""] = nil } }

    func takeTokensDue() -> [String] {
        state.withLock { state in
            let due = state.extensions.filter(\.value.hasPassed).map(\.key)
            for token in due { state.extensions[token] = Deadline(after: state.interval) }
            return due
        }
    }
}

private struct Worker: Sendable {
    let host: PluginHost
    let release: Int
    let client: BusClient

    /// The data of a `bus.work`.
    func query(_ more: JSON) -> JSON {
        var query = more
        query["plugin"] = .string(host.end.name)
        query["worker"] = .string(processLabel)
        query["release"] = JSON(release)
        return query
    }

    func extendLeases(of running: Running) async {
        while (try? await Task.sleep(for: running.checkInterval)) != nil {
            let reports = running.takeTokensDue().map { ["task": .string($0), "extend": true] as JSON }
            // If this is lost, the lease ends and the task is handed out again.
            if !reports.isEmpty { _ = try? await client.bus("work", query(["limit": 0, "done": .array(reports)])) }
        }
    }

    /// Tells the daemon of the commands, and throws if it would store the arguments of a secret one.
    func announce() async throws {
        let name = host.end.name
        let catalog = host.commands.map { command -> JSON in
            ["name": .string(command.name.string), "summary": .string(command.summary), "schema": command.schema]
        }
        _ = try await client.keepAsking("work", query(["limit": 0, "commands": .array(catalog)]))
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

    /// Passes a task that busy threads have kept from starting in time. If the report is lost, the lease ends and the
    /// task is handed out again.
    func perform(_ task: JSON, unlessPast latestStart: Deadline) async {
        var report = latestStart.hasPassed ? ["pass": true] : await host.report(on: task)
        report["task"] = task["task"]
        do {
            let result = try await client.bus("work", query(["limit": 0, "done": [report]]))
            for rejection in result["rejected"]?.array ?? [] {
                client.warn("The daemon rejected a report: \(rejection["error"]?["message"] ?? .null)")
            }
        } catch {
            client.warn("A report was not delivered: \(error)")
        }
    }
}
