import BusbarKit

extension PluginHost {
    /// Runs a task, and returns the report on it, less the token.
    func report(on task: JSON) async -> JSON {
        let state = task["state"].flatMap { state in
            state == .null
                ? nil : EncodedState(state: state.raw, view: nil, schemaVersion: task["state_version"]?.int ?? 1)
        }
        do {
            return report(
                of: try await run(task, on: state, version: task["version"]?.int ?? 0),
                hadView: task["has_view"] == true)
        } catch let refusal as Refusal {
            return ["refuse": ["reason": .string(refusal.reason), "message": .string(refusal.message)]]
        } catch let error as UndecodableCommand where error.cause.kind == .unknownCase {
            return ["reject": ["code": "unknown_command", "message": "There is no command \(task["command"] ?? "")."]]
        } catch let error as UndecodableCommand {
            return ["reject": ["code": "bad_data", "message": .string(error.cause.description)]]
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
