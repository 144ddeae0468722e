import BusbarDaemon
import BusbarJSON
import BusbarPostgres
import BusbarSoak
import BusbarSystem

extension Flag {
    fileprivate static let seed = Flag("--seed", "NUMBER", help: "Fixes the schedule of faults. Default: random.")
    fileprivate static let faults = Flag(
        "--faults", "LIST",
        help:
            "Some of kill,freeze,terminate,reload,worker,deploy,clock,peers,member,link,database; or none. Default: all."
    )
    fileprivate static let faultInterval = Flag(
        "--fault-every", "DURATION", help: "The mean time between faults. Default: 3s.")
    fileprivate static let rate = Flag(
        "--rate", "COUNT", help: "The most commands to send in a second. Default: no limit.")
    fileprivate static let folder = Flag(
        "--dir", "DIR", help: "Where to make the scratch folder: the disk to test. Default: /var/tmp.")
    fileprivate static let database = Flag(
        "--store", "URL", help: "Run two daemons on this PostgreSQL database, in a new schema soak_N.")
    fileprivate static let restart = Flag(
        "--restart-database", "COMMAND", help: "A shell command that restarts that database, as a fault.")
}

extension Subcommand {
    static let soak = Subcommand(
        "soak", summary: "Loads a daemon of its own under faults, and checks the guarantees.",
        flags: [.duration, .seed, .faults, .faultInterval, .rate, .folder, .database, .restart, .json],
        action: .blocking { input in
            let (options, output, progress) = (try input.soakOptions(), Output(input), Progress())
            let report = try Soak(options).run { sample in
                let figures = sample.members.map { "\($0.value) \($0.name)" }.joined(separator: ", ")
                progress.show(figures, done: Int64(sample["seconds"]?.int ?? 0), of: Int64(options.duration.seconds))
                if !File.standardError.takesEscapes { output.note(figures) }
            }
            progress.clear()
            if output.isJSON { output.json([report]) } else { output.line(output.soak(report)) }
            guard report["ok"] == true else {
                let examples = (report["examples"]?.array ?? []).compactMap(\.string?.printable)
                throw Exit(
                    .failure,
                    (["A guarantee was broken. The store and the log are in \(report.cell("folder"))."] + examples)
                        .joined(separator: "\n"))
            }
            Path.remove(report.cell("folder"))
        })
}

extension Input {
    fileprivate func soakOptions() throws(Exit) -> Soak.Options {
        var options = Soak.Options()
        options.duration = try duration(.duration) ?? options.duration
        options.seed = UInt64(try number(.seed) ?? .random(in: 0..<1_000_000))
        options.faultInterval = try duration(.faultInterval) ?? options.faultInterval
        options.rate = try number(.rate, in: 1...100_000_000)
        options.parentFolder = Path.resolve(self[.folder] ?? options.parentFolder)
        options.database = try value(.database, DatabaseAddress.expectation) {
            DatabaseAddress(url: $0) == nil ? nil : $0
        }
        options.databaseRestart = self[.restart]
        let chosen = try value(
            .faults, "none, or some of " + Soak.Fault.allCases.map(\.rawValue).joined(separator: ",")
        ) { text in
            let names = text.split(separator: ",").map(String.init)
            return text == "none"
                ? [] : names.allSatisfy { Soak.Fault(rawValue: $0) != nil } ? names.compactMap(Soak.Fault.init) : nil
        }
        options.faults = chosen ?? options.faults
        return options
    }
}

extension Output {
    fileprivate func soak(_ report: JSON) -> String {
        func line(_ name: String) -> String {
            (report[name]?.members ?? []).map { "\($0.name) \($0.value)" }.joined(separator: ", ")
        }
        let samples = report["samples"]?.array ?? []
        let columns = samples.first?.members.map(\.name) ?? []
        let rows = stride(from: 0, to: samples.count, by: max(samples.count / 10, 1)).map {
            columns.map(samples[$0].cell)
        }
        return [
            table(columns.map { $0.uppercased() }, rows), "",
            "\(report.cell("commands")) commands in \(report.cell("seconds")) s, \(report.cell("rate")) a second, "
                + "with seed \(report.cell("seed"))",
            "latency in ms: \(line("latency_ms"))", "faults: \(line("faults"))",
            paint("violations: \(line("violations"))", report["ok"] == true ? .green : .red),
        ].joined(separator: "\n")
    }
}
