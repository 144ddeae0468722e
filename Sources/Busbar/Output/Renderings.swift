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

    /// A change on one line.
    func change(_ change: JSON) -> String {
        let parts = [
            paint(change.cell("seq"), .dim), paint(change.cell("time"), .dim),
            paint("\(change.cell("plugin"))/\(change.cell("key"))", .bold),
            paint(change.cell("command"), .cyan),
            change["state"] == .null ? paint("deleted", .red) : paint((change["state"] ?? .null).description),
        ]
        return (parts + notices(of: change)).joined(separator: "  ")
    }

    /// A change, with what it altered of the state before it. `previous` is `nil` if that is not known.
    func difference(_ change: JSON, previous: JSON?) -> String {
        let heading = [
            paint("seq \(change.cell("seq"))", .yellow), paint(change.cell("time"), .dim),
            paint(change.cell("command"), .cyan), paint(change.cell("data")),
        ]
        let state = change["state"] ?? .null
        let lines =
            previous.map { differences(from: $0 == .null ? nil : $0, to: state == .null ? nil : state, at: "") } ?? [
                paint("= \(state)")
            ]
        return ([heading.joined(separator: "  ")] + (lines + notices(of: change)).map { "    " + $0 }).joined(
            separator: "\n")
    }

    /// A flow's steps under their causes.
    func tree(_ trace: JSON) -> String {
        let steps = trace["steps"]?.array ?? []
        let ids = Set(steps.map { $0.cell("id") })
        let children = Dictionary(grouping: steps) { ids.contains($0.cell("cause")) ? $0.cell("cause") : "" }
        var lines: [String] = []
        var stack = (children[""] ?? []).reversed().map { (step: $0, branch: "", margin: "") }
        while let (step, branch, margin) = stack.popLast() {
            let status = step.cell("status")
            let style: Style = status == "done" ? .green : status == "pending" ? .yellow : .red
            let wait =
                step["behind"].map { "behind the parked \($0.string ?? "")" }
                ?? step["waits_for"]?.string.map { "waits for \($0 == "turn" ? "its" : "a") \($0)" }
            let detail = [
                wait, step["seq"].map { "seq \($0)" }, "id \(step.cell("id"))", step["error"]?.cell("message"),
            ]
            .compactMap(\.self)
            let subject = "\(paint(step.cell("command"), .cyan)) \(paint(step.cell("key"), .bold))"
            lines.append("\(branch)\(subject)  \(paint(status, style))  \(paint(detail.joined(separator: ", "), .dim))")
            // A long chain would otherwise run off the right of any screen.
            let indent = margin.count > 60 ? "… " : margin
            for (index, child) in (children[step.cell("id")] ?? []).reversed().enumerated() {
                stack.append((child, indent + (index == 0 ? "└─ " : "├─ "), indent + (index == 0 ? "   " : "│  ")))
            }
        }
        return (lines + (trace["settled"] == true ? [] : [paint("The flow has not settled.", .yellow)])).joined(
            separator: "\n")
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
