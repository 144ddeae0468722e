import BusbarJSON
import BusbarKit
import BusbarProtocol

/// One entry of a worker's `done`.
package enum Report {
    case success(UseCaseOutcome)
    case refusal(Refusal)
    case failure(String)
    /// The command's name or arguments do not fit the worker's plugin.
    case rejection(Fault)
    /// The worker has not begun, and will not.
    case pass
    /// The worker is still at it.
    case extend

    private static let fields: [Bytes] = [
        "task", "state", "view", "state_version", "delete", "notices", "result", "send", "cancel", "refuse", "fail",
        "reject", "pass", "extend",
    ]

    private static let noticeFields: [Bytes] = ["name", "data"]
    private static let sendFields: [Bytes] = [
        "command", "key", "data", "after_ms", "name", "then", "context", "attempts", "expires_ms", "meta",
    ]

    /// Reads a report on a task of `plugin`. `check` throws if the worker may not send a command.
    package init(_ json: RawJSON, at path: MemberPath, plugin: Bytes, check: (CommandName) throws(Fault) -> Void)
        throws(Fault)
    {
        guard Self.isShallow(json.text) else {
            throw Fault(.tooLarge, "\(path) nests deeper than the limit of \(Limit.nesting) levels.")
        }
        let report = try Arguments(json, at: path, known: Self.fields)
        let (passes, extends) = (try report.flag("pass"), try report.flag("extend"))
        if passes || extends {
            let own: Bytes = passes ? "pass" : "extend"
            let isSet = { (name: Bytes) in
                report.written(name).map {
                    $0.kind != .null && ($0.bool != false || !["delete", "pass", "extend"].contains(name))
                } == true
            }
            if let other = Self.fields.dropFirst().first(where: { $0 != own && isSet($0) }) {
                throw report.fault(own, "cannot stand beside \(other)")
            }
            self = passes ? .pass : .extend
        } else if let text = try report.string("fail") {
            self = .failure(String(text.string.unicodeScalars.prefix(4000)))
        } else if let reject = try report.value("reject") {
            let rejection = try Arguments(
                reject, at: MemberPath(report.path(to: "reject")), known: ["code", "message"])
            guard let code = ErrorCode(rawValue: try rejection.requiredString("code").string),
                [.badData, .unknownCommand].contains(code)
            else { throw rejection.fault("code", #"must be "bad_data" or "unknown_command""#) }
            self = .rejection(
                Fault(code, String(try rejection.requiredString("message").string.unicodeScalars.prefix(4000))))
        } else if let refuse = try report.storable("refuse") {
            let refusal = try Arguments(
                refuse, at: MemberPath(report.path(to: "refuse")), known: ["reason", "message"])
            let reason = try refusal.requiredString("reason", .label).string
            self = .refusal(Refusal(reason, try refusal.string("message")?.string ?? reason))
        } else {
            var outcome = UseCaseOutcome()
            outcome.deletes = try report.flag("delete")
            outcome.state = try Self.state(in: report, deletes: outcome.deletes)
            outcome.notices = try Self.notices(in: report)
            outcome.result = try report.storable("result")?.text ?? Bytes()
            for (send, path) in try Self.items("send", in: report) {
                outcome.sends.append(try Self.outgoing(send, at: path, plugin: plugin, check: check))
            }
            for (name, path) in try Self.items("cancel", in: report) {
                guard let name = name.string, TextForm.label.admits(name) else {
                    throw Fault(.badData, "\(path) must be \(TextForm.label.expectation).")
                }
                outcome.cancels.append(name)
            }
            self = .success(outcome)
        }
    }

    /// The token and state of a report that plainly has nothing else, as most do. Both are lent.
    @inline(__always)
    static func stateAlone(in json: RawJSON) -> (token: Bytes, state: RawJSON)? {
        let text = json.text.unowned
        var members = Children(text, of: .object)
        guard let task = members.next(), text.slice(task.name) == "task",
            text.kind(at: task.value.lowerBound) == .string,
            let state = members.next(), text.slice(state.name) == "state",
            text.kind(at: state.value.lowerBound) == .object, members.next() == nil,
            text.count <= Limit.stateBytes, isShallow(text)
        else { return nil }
        // No token has an escape.
        let token = text.slice(task.value.lowerBound + 1..<task.value.upperBound - 1)
        return (token, RawJSON(trusted: text.slice(state.value)))
    }

    private static func isShallow(_ text: Bytes) -> Bool {
        // Each level takes two brackets, so a short report needs no look.
        guard text.count > 2 * Limit.nesting else { return true }
        var scanner = Scanner(text, depthLimit: Limit.nesting)
        return (try? scanner.document()) != nil
    }

    /// The outcome of such a report on a task whose entity has no view.
    @inline(__always)
    static func outcome(ofStateAlone state: RawJSON, on task: TaskDescription) -> UseCaseOutcome {
        guard task.state?.schemaVersion != 1 || !state.isEquivalent(to: RawJSON(trusted: task.view)) else {
            return UseCaseOutcome()
        }
        return UseCaseOutcome(state: EncodedState(view: state.compacted().text, hidden: Bytes(), schemaVersion: 1))
    }

    /// What the report makes of its task's use case, unless that goes on. Throws if it does not fit the task.
    func result(on task: TaskDescription, by worker: Client, at path: MemberPath) throws(Fault) -> Result<
        UseCaseOutcome, any Error
    >? {
        switch self {
        case .pass, .extend: return nil
        case .refusal(let refusal): return .failure(refusal)
        case .rejection(let fault): return .failure(fault)
        case .failure(let text): return .failure(PluginFault("The worker failed: \(text)"))
        case .success(var outcome):
            outcome.state = try outcome.state.flatMap { new throws(Fault) in
                try Self.change(to: new, in: task, at: path)
            }
            for (index, send) in outcome.sends.enumerated() {
                if !send.then.isEmpty { outcome.sends[index].client = worker.name }
                guard send.meta(inheriting: task.request.meta).count > Limit.metaBytes else { continue }
                throw Fault(
                    .tooLarge,
                    "\(path).send[\(index)].meta has, with what it inherits, more than the limit of \(Limit.metaBytes) bytes."
                )
            }
            return .success(outcome)
        }
    }

    /// The state to store, or `nil` if the entity has it already.
    private static func change(to reported: EncodedState, in task: TaskDescription, at path: MemberPath) throws(Fault)
        -> EncodedState?
    {
        guard !task.hasView || !reported.hidden.isEmpty else {
            throw Fault(
                .badData,
                "\(path).view is missing, and the entity has a view. To stop hiding, give a view equal to the state.")
        }
        var new = reported
        if !new.hidden.isEmpty, new.whole.isEquivalent(to: RawJSON(trusted: new.view)) { new.hidden = Bytes() }
        guard let old = task.state, new.schemaVersion == old.schemaVersion, new.whole.isEquivalent(to: old.whole),
            RawJSON(trusted: new.view).isEquivalent(to: RawJSON(trusted: old.view))
        else { return new }
        return nil
    }

    private static func items(_ name: Bytes, in report: Arguments) throws(Fault) -> [(RawJSON, path: MemberPath)] {
        guard let list = try report.value(name, .array) else { return [] }
        let path = report.path(to: name)
        return list.elements.enumerated().map { ($1, MemberPath(path, index: $0)) }
    }

    private static func state(in report: Arguments, deletes: Bool) throws(Fault) -> EncodedState? {
        guard let state = report.written("state") else {
            if try report.value("view") != nil { throw report.fault("view", "needs a state beside it") }
            return nil
        }
        guard state.kind != .null else {
            throw report.fault("state", #"must not be null. To delete the entity, report "delete": true"#)
        }
        guard !deletes else { throw report.fault("state", "cannot stand beside delete") }
        let version = try report.integer("state_version", in: 1...Int64(Int32.max)) ?? 1
        return EncodedState(
            state: try report.storable("state") ?? state, view: try report.storable("view"), schemaVersion: Int(version)
        )
    }

    private static func notices(in report: Arguments) throws(Fault) -> Bytes {
        let items = try items("notices", in: report)
        guard !items.isEmpty else { return Bytes() }
        let text = try Buffer.build { notices throws(Fault) in
            notices.append("[")
            for (item, path) in items {
                let notice = try Arguments(item, at: path, known: noticeFields)
                notices.element()
                notices.append("{")
                notices.member("name", string: try notice.requiredString("name", .label))
                notices.member("data", json: try notice.value("data", .object)?.text ?? "{}")
                notices.append("}")
            }
            notices.append("]")
        }
        let compact = RawJSON(trusted: text).compacted().text
        guard compact.count <= Limit.stateBytes else {
            throw Fault(
                .tooLarge,
                "\(report.path(to: "notices")) has \(compact.count) bytes, and the limit is \(Limit.stateBytes).")
        }
        return compact
    }

    private static func outgoing(
        _ json: RawJSON, at path: MemberPath, plugin: Bytes, check: (CommandName) throws(Fault) -> Void
    )
        throws(Fault) -> Outgoing
    {
        let send = try Arguments(
            json, at: path,
            known: sendFields)
        let command = try send.command("command")
        guard !command.isBusCommand else { throw send.fault("command", "must not be a bus command") }
        try check(command)
        var outgoing = Outgoing(
            command: command.text, key: try send.requiredString("key", .key),
            data: try send.storable("data", .object) ?? .emptyObject,
            delay: .milliseconds(try send.integer("after_ms", in: 0...Int64(Milliseconds.longest)) ?? 0))
        outgoing.name = try send.string("name", .label) ?? Bytes()
        outgoing.attempts = try send.integer("attempts", in: 1...Int64(Limit.attempts)).map { Int($0) }
        outgoing.expires = try send.integer("expires_ms", in: 0...Int64(Milliseconds.longest)).map { .milliseconds($0) }
        outgoing.context = try send.storable("context", limit: Limit.contextBytes)?.text ?? Bytes()
        if let meta = try send.storable("meta", .object, limit: 8 * Limit.metaBytes) {
            guard meta.members.allSatisfy({ $0.value.kind == .string }) else {
                throw send.fault("meta", "must be an object of strings")
            }
            outgoing.meta = meta.text
        }
        if try send.value("then") != nil {
            let then = try send.command("then")
            guard then.plugin == plugin else { throw send.fault("then", "must be a command of the plugin \(plugin)") }
            try check(then)
            outgoing.then = then.text
        } else if !outgoing.context.isEmpty {
            throw send.fault("context", "needs a then, to come back with")
        }
        return outgoing
    }
}
