import BusbarJSON

/// Runs the command of a raw change again, and judges what comes of it against what was recorded.
package struct Replay {
    /// The state that a change was made on.
    package enum Earlier {
        /// `nil` if the entity did not exist.
        case known(EncodedState?)
        case pruned
    }

    /// What a command leaves, in the form that the code at hand gives it.
    package struct Effect: Equatable {
        /// `null` if the entity does not exist.
        package let state: JSON
        package let notices: JSON
    }

    package enum Verdict {
        case same
        case different(recorded: Effect, rehearsed: Effect)
        /// It succeeded then.
        case refused(Refusal)
        case failed(String)
        case skipped(Omission)

        /// What it is counted as.
        package var name: String {
            switch self {
            case .same: "same"
            case .different, .refused: "different"
            case .failed: "failed"
            case .skipped: "skipped"
            }
        }
    }

    package enum Omission: String, CaseIterable {
        case secret = "had secret data"
        case repair = "were repairs"
        case pruned = "had an earlier state that is no longer retained"
    }

    private let host: PluginHost

    package init(_ host: PluginHost) {
        self.host = host
    }

    /// The state that a raw change has left.
    package static func state(after change: JSON) -> EncodedState? {
        guard let view = change["state"], view != .null else { return nil }
        return EncodedState(
            state: (change["whole"] ?? view).raw, view: nil, schemaVersion: change["state_version"]?.int ?? 1)
    }

    package func verdict(on change: JSON, after earlier: Earlier) async -> Verdict {
        guard change["command"]?.string?.hasPrefix("bus.") != true else { return .skipped(.repair) }
        guard change["data"] != nil else { return .skipped(.secret) }
        guard case .known(let before) = earlier else { return .skipped(.pruned) }
        do {
            let outcome = try await host.run(
                change, on: before, version: before == nil ? 0 : change["prev"]?.int ?? 0, isRehearsal: true)
            let after = outcome.state ?? (outcome.deletes ? nil : before)
            let notices = outcome.notices.isEmpty ? [] : JSON(RawJSON(trusted: outcome.notices))
            let recorded = Self.state(after: change)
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

extension PluginHost {
    /// Runs the command of a worker's task, or of a raw change, on that state.
    package func run(_ task: JSON, on state: EncodedState?, version: Int, isRehearsal: Bool = false) async throws
        -> UseCaseOutcome
    {
        func text(_ name: String) -> Bytes { Bytes(task[name]?.string ?? "") }
        let name = Bytes(Array(text("command").drop { $0 != UInt8(ascii: ".") }.dropFirst()))
        guard task["follow_up"] == true || commands.contains(where: { $0.name == name }) else {
            throw UndecodableCommand(
                cause: JSONError(.unknownCase, "There is no command \(text("command").string.quoted)."))
        }
        guard let time = Timestamp(rfc3339: text("time")) else { throw PluginFault("The command has no time.") }
        let context = CommandContext(
            key: text("key"), id: text("id"), client: text("client"), meta: task["meta"]?.raw.text ?? Bytes(),
            time: time,
            version: version, isRehearsal: isRehearsal)
        return try await run(
            EncodedCommand(name: name, data: (task["data"] ?? [:]).raw, state: state), context, Coders())
    }
}
