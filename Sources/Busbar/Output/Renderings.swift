import BusbarJSON

/// How replies, changes and flows look on a terminal.
extension Output {
    func reply(_ reply: JSON) -> String {
        let facts = [
            reply["seq"].map { "seq \($0)" } ?? "no change", reply["duplicate"] == true ? "duplicate" : nil,
            "id \(reply.cell("id"))",
        ]
        var lines = [paint("ok", .green) + "  " + paint(facts.compactMap(\.self).joined(separator: ", "), .dim)]
        if let state = reply["state"] { lines.append(indented(state)) }
        lines += notices(of: reply)
        if let result = reply["result"] { lines.append(paint("result ", .dim) + indented(result)) }
        if let flow = reply["flow"] { lines.append(tree(flow)) }
        return lines.joined(separator: "\n")
    }

    func batch(_ reply: JSON) -> String {
        let replies = reply["result"]?["replies"]?.array ?? []
        let seqs = replies.compactMap { $0["seq"] }
        let facts = [
            "\(replies.count) command\(replies.count == 1 ? "" : "s")",
            seqs.first.map { "seq \($0) to \(seqs[seqs.count - 1])" } ?? "no change",
            reply["duplicate"] == true ? "duplicate" : nil, "id \(reply.cell("id"))",
        ]
        let line = paint("ok", .green) + "  " + paint(facts.compactMap(\.self).joined(separator: ", "), .dim)
        return line + (reply["flow"].map { "\n" + tree($0) } ?? "")
    }

    /// A change on one line.
    func change(_ change: JSON) -> String {
        let parts = [
            paint(change.cell("seq"), .dim), paint(change.localTime("time"), .dim),
            paint("\(change.cell("plugin"))/\(change.cell("key"))", .bold),
            paint(change.cell("command"), .cyan),
            change["state"] == .null
                ? paint(change["erased"] == true ? "erased" : "deleted", .red)
                : paint((change["state"] ?? .null).description),
        ]
        return (parts + notices(of: change)).joined(separator: "  ")
    }

    /// A change, with what it altered of the state before it. `previous` is `nil` if that is not known.
    func difference(_ change: JSON, previous: JSON?) -> String {
        let heading = [
            paint("seq \(change.cell("seq"))", .yellow), paint(change.localTime("time"), .dim),
            paint(change.cell("command"), .cyan), paint(change.cell("data")),
        ]
        guard change["erased"] != true else { return heading.joined(separator: "  ") + paint("erased", .red) }
        let state = change["state"] ?? .null
        let lines =
            previous.map { differences(from: $0 == .null ? nil : $0, to: state == .null ? nil : state, at: "") } ?? [
                paint("= \(state)")
            ]
        return ([heading.joined(separator: "  ")] + (lines + notices(of: change)).map { "    " + $0 }).joined(
            separator: "\n")
    }

    /// A refusal, or a command that changed nothing, in a history.
    func outcome(_ entry: JSON) -> String {
        let heading = [
            paint(entry.cell("outcome"), entry["error"] == nil ? .dim : .red), paint(entry.localTime("time"), .dim),
            paint(entry.cell("command"), .cyan), paint(entry.cell("data")),
        ]
        let refusal = entry["error"].map { "\n    " + paint("\($0.cell("reason")): \($0.cell("message"))", .red) }
        return heading.joined(separator: "  ") + (refusal ?? "")
    }

    /// A flow's steps and timers under their causes. `timersFlows` has the traces of some of the timers that have
    /// fired.
    func tree(_ trace: JSON, timersFlows: [String: JSON] = [:]) -> String {
        let steps = trace["steps"]?.array ?? []
        let ids = Set(steps.map { $0.cell("id") })
        let later = timersFlows.flatMap { id, flow in (flow["steps"]?.array ?? []).filter { $0.cell("id") != id } }
        let children = Dictionary(grouping: steps + later) { $0.cell("cause") }
        var lines: [String] = []
        var stack = steps.filter { !ids.contains($0.cell("cause")) }.reversed().map {
            (step: $0, branch: "", margin: "")
        }
        while let (step, branch, margin) = stack.popLast() {
            lines.append(branch + line(ofStep: step))
            let fired = timersFlows[step.cell("id")]?["steps"]?.array?.first { $0["id"] == step["id"] }
            let timers = ((fired ?? step)["timers"]?.array ?? []).map { timer in
                var marked = timer
                marked["timer"] = true
                return marked
            }
            // A long chain would otherwise run off the right of any screen.
            let indent = margin.count > 60 ? "… " : margin
            for (index, child) in ((children[step.cell("id")] ?? []) + timers).reversed().enumerated() {
                stack.append((child, indent + (index == 0 ? "└─ " : "├─ "), indent + (index == 0 ? "   " : "│  ")))
            }
        }
        if trace["pruned"] == true { lines.append(paint("Some of its steps are no longer retained.", .dim)) }
        if trace["stuck"] == true {
            lines.append(paint("The flow is stuck: something is parked, and waits for retry or discard.", .red))
        } else if trace["settled"] != true {
            lines.append(paint("The flow has not settled.", .yellow))
        }
        return lines.joined(separator: "\n")
    }

    private func line(ofStep step: JSON) -> String {
        let status = step.cell("status")
        let style: Style = ["done": .green, "pending": .yellow, "set": .yellow, "cancelled": .dim][status] ?? .red
        let detail = [
            step["due"].map { _ in "due \(step.localTime("due"))" }, step.wait.map { "waits for \($0)" },
            step["seq"].map { "seq \($0)" }, "id \(step.cell("id"))", step["error"]?.cell("message"),
        ]
        let subject =
            "\(step["timer"] == nil ? "" : "timer ")\(paint(step.cell("command"), .cyan)) \(paint(step.cell("key"), .bold))"
        return "\(subject)  \(paint(status, style))  \(paint(detail.compactMap(\.self).joined(separator: ", "), .dim))"
    }

    private func notices(of message: JSON) -> [String] {
        (message["notices"]?.array ?? []).map {
            paint("! \($0.cell("name"))" + ($0["data"] == [:] ? "" : " \($0.cell("data"))"), .yellow)
        }
    }

    /// The members that differ, as lines that begin with - and +.
    func differences(from old: JSON?, to new: JSON?, at path: String) -> [String] {
        guard old != new else { return [] }
        if let before = old?.object, let after = new?.object {
            let names = after.map(\.name) + before.map(\.name).filter { after[$0] == nil }
            return names.flatMap {
                differences(from: before[$0], to: after[$0], at: path.isEmpty ? $0 : "\(path).\($0)")
            }
        }
        let label = path.isEmpty ? "" : "\(path): "
        return [old.map { paint("- \(label)\($0)", .red) }, new.map { paint("+ \(label)\($0)", .green) }].compactMap(
            \.self)
    }
}

extension JSON {
    /// What a pending follow-up waits for, in words.
    var wait: String? {
        self["behind"].map { "the parked \($0.string ?? "")" }
            ?? self["waits_for"]?.string.map { "\($0 == "turn" ? "its" : "a") \($0)" }
    }

    /// Why an attempt failed. Of a worker's traceback, the last line says that.
    var cause: String {
        self["detail"]?.string?.split(whereSeparator: \.isNewline).last.map(String.init) ?? self["error"]?.cell(
            "message") ?? ""
    }

    /// The ids of a trace's timers that have run, and so begun flows.
    var firedTimers: [String] {
        (self["steps"]?.array ?? []).flatMap { $0["timers"]?.array ?? [] }
            .filter { !["set", "pending", "parked", "cancelled"].contains($0.cell("status")) }.map { $0.cell("id") }
    }
}
