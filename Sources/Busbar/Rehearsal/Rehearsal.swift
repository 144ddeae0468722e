import BusbarClient

/// Runs a plugin's recorded commands again with the code at hand, and commits nothing.
struct Rehearsal {
    /// What a command leaves, in the form that the code at hand gives it.
    struct Effect: Equatable {
        /// `null` if the entity does not exist.
        let state: JSON
        let notices: JSON
    }

    enum Verdict {
        case same
        case different(recorded: Effect, rehearsed: Effect)
        /// It succeeded then.
        case refused(Refusal)
        case failed(String)
        case skipped(Omission)
    }

    enum Omission: String, CaseIterable {
        case secret = "had secret data"
        case repair = "were repairs"
        case pruned = "had an earlier state that is no longer retained"
    }

    let host: PluginHost
    let client: BusClient

    /// How many changes' earlier states are in memory at once.
    private static let batch = 128

    /// Judges each change that is retained, up to the head as it is now. `progress` is told the share that is done.
    func run(progress: (_ done: Int, _ total: Int) -> Void, report: (JSON, Verdict) -> Void) async throws {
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
                    report(change, await verdict(on: change, after: earlier))
                }
            }
            guard next < head else { return }
            progress(next - first, head - first)
            query["after"] = JSON(next)
            query["term"] = page["term"]
        }
    }

    private func verdict(on change: JSON, after earlier: EarlierStates.Earlier) async -> Verdict {
        guard change["command"]?.string?.hasPrefix("bus.") != true else { return .skipped(.repair) }
        guard change["data"] != nil else { return .skipped(.secret) }
        guard case .known(let before) = earlier else { return .skipped(.pruned) }
        do {
            let outcome = try await host.run(
                change, on: before, version: before == nil ? 0 : change["prev"]?.int ?? 0, isRehearsal: true)
            let after = outcome.state ?? (outcome.deletes ? nil : before)
            let notices = outcome.notices.isEmpty ? [] : JSON(RawJSON(trusted: outcome.notices))
            let recorded = EarlierStates.state(after: change)
            if notices == change["notices"], after?.whole.text == recorded?.whole.text,
                after?.schemaVersion == recorded?.schemaVersion
            {
                return .same
            }
            let effects = (
                Effect(state: try migrated(recorded), notices: change["notices"] ?? []),
                Effect(state: try migrated(after), notices: notices)
            )
            return effects.0 == effects.1 ? .same : .different(recorded: effects.0, rehearsed: effects.1)
        } catch let refusal as Refusal {
            return .refused(refusal)
        } catch let error as UndecodableCommand {
            return .failed(error.cause.description)
        } catch {
            return .failed("\(error)")
        }
    }

    private func migrated(_ state: EncodedState?) throws -> JSON {
        try state.map { JSON(try host.restate($0).whole) } ?? .null
    }
}
