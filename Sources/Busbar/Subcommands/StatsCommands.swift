import BusbarClient
import BusbarSystem

extension Flag {
    fileprivate static let interval = Flag(
        "--interval", "DURATION", help: "The time between two readings. Default: 1s.")
}

extension Subcommand {
    static let stats = client("stats", summary: "Prints what the daemon has counted.") { _, client, output in
        let stats = try await client.bus("stats")
        guard !output.isJSON else { return output.json([stats]) }
        let scalars = stats.members.filter { $0.value.object == nil && $0.value.array == nil }.map {
            [$0.name, stats.cell($0.name)]
        }
        func table(_ member: String, _ header: [String], row: (JSON) -> [String]) -> ([String], [[String]]) {
            (header, (stats[member]?.members ?? []).map { [$0.name] + row($0.value) })
        }
        let consumers = (stats["consumers"]?.members ?? []).map {
            [$0.name, $0.value.description, stats["consumer_lag"]?.cell($0.name) ?? ""]
        }
        let workers = (stats["workers"]?.members ?? []).flatMap { plugin, pool in
            (pool["members"]?.array ?? []).map {
                [$0.cell("worker"), plugin] + ["release", "out", "last_seen_ms"].map($0.cell)
            }
        }
        let rejections = (stats["latest_rejections"]?.array ?? []).prefix(5).map {
            [$0.localTime("time")] + ["source", "topic", "reason", "sample"].map($0.cell)
        }
        let tables: [([String], [[String]])] = [
            (["FIGURE", "VALUE"], scalars),
            table("errors", ["ERROR", "COUNT"]) { [$0.description] },
            (["CONSUMER", "PLACE", "LAG"], consumers),
            table("groups", ["GROUP", "TOPIC", "LAG", "OUT", "PARKED"]) {
                ["topic", "lag", "out", "parked"].map($0.cell)
            },
            table("workers", ["WORKERS", "WAITING", "OUT", "IDLE"]) {
                ["waiting", "out", "idle_workers"].map($0.cell)
            },
            (["WORKER", "PLUGIN", "RELEASE", "OUT", "LAST SEEN, MS"], workers),
            table("plugin_bytes", ["PLUGIN", "JOURNAL BYTES"]) { [$0.description] },
            table("indexes", ["INDEX", "READY"]) { [$0["ready"] == true ? "yes" : "no"] },
            table("links", ["LINK", "PLUGIN", "CONNECTED", "LAG", "SNAPSHOTS", "SKIPPED", "PROBLEM"]) {
                [$0.cell("plugin"), $0["connected"] == true ? "yes" : "no"]
                    + ["lag", "snapshots", "skipped", "problem"].map($0.cell)
            },
            (Feeds.header, Feeds.rows(stats)),
            (["REJECTED AT", "SOURCE", "TOPIC", "REASON", "SAMPLE"], rejections),
        ]
        let unserved = (stats["workers"]?.members ?? []).compactMap { plugin, pool -> String? in
            guard let count = pool["waiting"]?.int, count > 0, pool["idle_workers"] == 0, pool["out"] == 0,
                pool["last_seen_ms"]?.int ?? .max > 1000
            else { return nil }
            return "No worker serves \(plugin), which has \(count) task\(count == 1 ? "" : "s") waiting."
        }
        output.line((tables.filter { !$0.1.isEmpty }.map { output.table($0, $1) } + unserved).joined(separator: "\n\n"))
    }

    static let top = client(
        "top", summary: "Shows each plugin's commands per second, live.", flags: [.interval, .limit]
    ) { input, client, output in
        let interval = try input.duration(.interval) ?? .seconds(1)
        output.endWithReader()
        let home = File.standardOutput.takesEscapes ? "\u{1B}[H\u{1B}[2J" : "\n"
        var before = try await client.bus("stats")
        for _ in 0..<(try input.number(.limit) ?? .max) {
            try await Task.sleep(for: interval)
            let now = try await client.bus("stats")
            let rates = Rates(from: exchange(&before, with: now), to: now)
            guard !output.isJSON else {
                output.json([rates.json])
                continue
            }
            let gauges = ["head", "pending", "parked", "timers"].map { "\($0) \(now.cell($0))" }.joined(
                separator: "   ")
            let rows = rates.plugins.map {
                [$0.name, $0.commands.text(places: 0), $0.errors.text(places: 0), String($0.total)]
            }
            let title =
                output.paint(now.cell("role"), .green)
                + "   \(gauges)   mean latency \(rates.meanMilliseconds.text(places: 2)) ms"
            let feeds = zip(Feeds.rows(now), rates.feeds).map { $0 + [$1.text(places: 0)] }
            output.line(
                "\(home)\(title)\n\n" + output.table(["PLUGIN", "COMMANDS/S", "ERRORS/S", "TOTAL"], rows)
                    + (feeds.isEmpty ? "" : "\n\n" + output.table(Feeds.header + ["MESSAGES/S"], feeds)))
        }
    }
}

/// The table of subscriptions.
private enum Feeds {
    static let header = ["FEED", "CONNECTED", "MESSAGES", "REJECTED", "MISSED", "SUPERSEDED", "LAST MESSAGE"]

    static func rows(_ stats: JSON) -> [[String]] {
        (stats["subscriptions"]?.members ?? []).map { name, feed in
            let counts = ["messages", "rejected", "missed", "superseded"].map { (feed[$0] ?? 0).description }
            let last = feed["last_message_ms"]?.double.map { ($0 / 1000).text(places: 1) + " s ago" } ?? "never"
            return [name, feed["connected"] == true ? "yes" : "no"] + counts + [last]
        }
    }
}

/// What happened between two readings of `bus.stats`.
private struct Rates {
    let plugins: [(name: String, commands: Double, errors: Double, total: Int)]
    /// Each subscription's messages per second.
    let feeds: [Double]
    let meanMilliseconds: Double

    init(from earlier: JSON, to now: JSON) {
        // After a restart the counters begin again from nothing.
        let before = earlier["uptime_ms"]?.int ?? 0 <= now["uptime_ms"]?.int ?? 0 ? earlier : [:]
        func sum(_ values: [JSON]?) -> Int { (values ?? []).reduce(0) { $0 + ($1.int ?? 0) } }
        func rise(_ read: (JSON) -> Double?) -> Double { (read(now) ?? 0) - (read(before) ?? 0) }
        let seconds = max(rise { $0["uptime_ms"]?.double }, 1) / 1000
        plugins = (now["outcomes"]?.members ?? []).map { name, outcomes in
            let all = rise { Double(sum($0["outcomes"]?[name]?.members.map(\.value))) }
            let good = rise { $0["outcomes"]?[name]?["ok"]?.double }
            return (
                name.isEmpty ? "(none)" : name, all / seconds, (all - good) / seconds,
                sum(outcomes.members.map(\.value))
            )
        }
        feeds = (now["subscriptions"]?.members ?? []).map { name, _ in
            max(rise { $0["subscriptions"]?[name]?["messages"]?.double }, 0) / seconds
        }
        meanMilliseconds =
            1000 * rise { $0["command_seconds"]?["sum"]?.double }
            / max(rise { Double(sum($0["command_seconds"]?["counts"]?.array)) }, 1)
    }

    var json: JSON {
        .object(
            JSON.Object(
                plugins.map {
                    (
                        $0.name,
                        [
                            "commands_per_second": JSON(floatLiteral: $0.commands),
                            "errors_per_second": JSON(floatLiteral: $0.errors),
                        ]
                    )
                }))
    }
}
