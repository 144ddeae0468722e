import BusbarClient
import BusbarDaemon

extension Flag {
    fileprivate static let shown = Flag(
        "--limit", "COUNT", help: "How many differences and failures to show. Default: 10.")
}

extension Subcommand {
    static let rehearse = client(
        "rehearse", "PLUGIN",
        summary:
            "Runs this program's plugin over a bus's recorded commands, commits nothing, and shows what would differ.",
        flags: [.config, .shown]
    ) { input, client, output in
        var source = Configuration.Source()
        source.file = input[.config]
        let checked = try input.application.check(source)
        let name = input.operands[0]
        guard let host = checked.host(named: name) else {
            throw Exit(
                .usage,
                "This program has no plugin \(name.quoted).\(name.suggestion(among: checked.swiftPluginNames)) A Python worker rehearses with --rehearse."
            )
        }
        let progress = Progress()
        var report = RehearsalReport(output: output, limit: try input.number(.shown) ?? 10)
        var counts = report.summary
        try await Rehearsal(host: host, client: client).run { done, total in
            progress.show(counts, done: Int64(done), of: Int64(total))
        } report: { change, verdict in
            report.add(verdict, on: change, beforePrinting: progress.clear)
            if report.count % 256 == 0 { counts = report.summary }
        }
        progress.clear()
        report.finish()
        if !report.isClean { throw Exit(.failure, "") }
    }
}

/// Counts the verdicts, and prints the first that are not good.
private struct RehearsalReport {
    private let output: Output
    private let limit: Int
    private var same = 0
    private var different = 0
    private var failed = 0
    private var omissions: [Replay.Omission: Int] = [:]

    init(output: Output, limit: Int) {
        self.output = output
        self.limit = limit
    }

    var isClean: Bool { different + failed == 0 }
    var count: Int { same + different + failed + skipped }
    var summary: String { "\(same) same, \(different) different, \(failed) failed, \(skipped) skipped" }

    private var skipped: Int { omissions.values.reduce(0, +) }

    mutating func add(_ verdict: Replay.Verdict, on change: JSON, beforePrinting: () -> Void) {
        switch verdict {
        case .same:
            same += 1
            return
        case .skipped(let omission):
            omissions[omission, default: 0] += 1
            return
        case .different, .refused: different += 1
        case .failed: failed += 1
        }
        guard different + failed <= limit else { return }
        beforePrinting()
        if output.isJSON { output.json([json(verdict, on: change)]) } else { output.line(text(verdict, on: change)) }
    }

    func finish() {
        guard !output.isJSON else {
            return output.json([
                ["same": JSON(same), "different": JSON(different), "failed": JSON(failed), "skipped": JSON(skipped)]
            ])
        }
        if different + failed > limit {
            output.line(output.paint("\(different + failed - limit) more are not shown.", .dim))
        }
        output.line(
            count == 0 ? "No change of this plugin is retained." : output.paint(summary, isClean ? .green : .red))
        for omission in Replay.Omission.allCases {
            if let count = omissions[omission] { output.line("Of those skipped, \(count) \(omission.rawValue).") }
        }
    }

    private func json(_ verdict: Replay.Verdict, on change: JSON) -> JSON {
        var json = JSON.object(JSON.Object(["seq", "key", "command", "data"].map { ($0, change[$0] ?? .null) }))
        switch verdict {
        case .different(let recorded, let rehearsed):
            json["recorded"] = ["state": recorded.state, "notices": recorded.notices]
            json["rehearsed"] = ["state": rehearsed.state, "notices": rehearsed.notices]
        case .refused(let refusal):
            json["refused"] = ["reason": .string(refusal.reason), "message": .string(refusal.message)]
        case .failed(let message): json["error"] = .string(message)
        case .same, .skipped: break
        }
        return json
    }

    private func text(_ verdict: Replay.Verdict, on change: JSON) -> String {
        let heading = [
            output.paint("seq \(change.cell("seq"))", .yellow), output.paint(change.cell("key"), .bold),
            output.paint(change.cell("command"), .cyan), output.paint(String(change.cell("data").prefix(200))),
        ]
        let lines: [String] =
            switch verdict {
            case .different(let recorded, let rehearsed):
                output.differences(from: recorded.state, to: rehearsed.state, at: "state")
                    + output.differences(from: recorded.notices, to: rehearsed.notices, at: "notices")
            case .refused(let refusal): [output.paint("It would be refused now: \(refusal)", .red)]
            case .failed(let message): [output.paint("It would fail now: \(message)", .red)]
            case .same, .skipped: []
            }
        return ([heading.joined(separator: "  ")] + lines.map { "    " + $0 }).joined(separator: "\n")
    }
}
