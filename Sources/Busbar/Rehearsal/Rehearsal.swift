import BusbarClient

/// Runs a plugin's recorded commands again with the code at hand, and commits nothing.
struct Rehearsal {
    let host: PluginHost
    let client: BusClient

    /// How many changes' earlier states are in memory at once.
    private static let batch = 128

    /// Judges each change that is retained, up to the head as it is now. `progress` is told the share that is done.
    func run(progress: (_ done: Int, _ total: Int) -> Void, report: (JSON, Replay.Verdict) -> Void) async throws {
        let topic = host.end.name + "/"
        var states = EarlierStates(client: client, topic: topic)
        var query: JSON = ["topic": .string(topic), "raw": true, "limit": 1000]
        var span: (first: Int, head: Int)?
        while true {
            let page: JSON
            do { page = try await client.bus("changes", query) } catch let error as BusError
                where error.code == .gone && error.reason == "pruned"
            {
                query["after"] = nil
                continue
            }
            let next = page["next"]?.int ?? 0
            let (first, head) = span ?? (page["changes"]?.array?.first?["seq"]?.int ?? next, page["head"]?.int ?? 0)
            span = (first, head)
            let changes = (page["changes"]?.array ?? []).filter { $0["seq"]?.int ?? 0 <= head }
            for start in stride(from: 0, to: changes.count, by: Self.batch) {
                let some = Array(changes[start...].prefix(Self.batch))
                for (change, earlier) in zip(some, try await states.take(before: some)) {
                    report(change, await Replay(host).verdict(on: change, after: earlier))
                }
            }
            guard next < head else { return }
            progress(next - first, head - first)
            query["after"] = JSON(next)
            query["term"] = page["term"]
        }
    }
}
