import BusbarDaemon
import BusbarJSON
import BusbarProtocol
import BusbarSoak
import BusbarSystem

extension Flag {
    static let duration = Flag("--duration", "DURATION", help: "How long to keep the load up.")
    fileprivate static let command = Flag("--command", "COMMAND", help: "What to send. Default: counter.add.")
    fileprivate static let data = Flag(
        "--data", "JSON", help: #"Its arguments. Default: {"amount": 1} for counter.add, else none."#)
    fileprivate static let keys = Flag("--keys", "COUNT", help: "How many entities to spread it over. Default: 10000.")
    fileprivate static let window = Flag(
        "--window", "COUNT", help: "How many commands to keep in flight. Default: 1000.")
}

extension Subcommand {
    static let bench = Subcommand(
        "bench", summary: "Loads a daemon with real commands, on the keys bench-0 and up, and prints its rate.",
        flags: [.duration, .command, .data, .keys, .window] + Flag.client,
        action: .blocking { input in
            let command = try input.value(.command, CommandName.expectation) { CommandName(Bytes($0)) }
            let load = Benchmark.Load(
                command: command?.text ?? "counter.add",
                data: try input.data(from: input[.data].map { [$0] } ?? (command == nil ? ["amount=1"] : [])),
                keys: try input.number(.keys, in: 1...Int.max) ?? 10_000,
                window: try input.number(.window, in: 1...50_000) ?? 1000,
                duration: try input.duration(.duration) ?? .seconds(5))
            let (endpoint, output) = (try input.endpoints()[0], Output(input))
            guard
                let result = try Benchmark.run(
                    load, against: endpoint, curve: input.curve(), timeout: input.duration(.timeout) ?? .seconds(10))
            else {
                throw Exit(.noDaemon, "No daemon answered at \(endpoint).")
            }
            let json: JSON = [
                "commands": JSON(result.latencies.count), "failed": JSON(result.failures),
                "rate": JSON(Int(result.rate)),
                "p50_ms": JSON(floatLiteral: result.latencies.milliseconds(at: 0.5)),
                "p99_ms": JSON(floatLiteral: result.latencies.milliseconds(at: 0.99)),
            ]
            if output.isJSON {
                output.json([json])
            } else {
                output.line(
                    output.table(json.members.map { $0.name.uppercased() }, [json.members.map(\.value.description)]))
            }
            if let error = result.firstError {
                throw Exit(.failure, "\(result.failures) commands failed. The first: \(error)")
            }
        })

}
