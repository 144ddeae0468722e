import BusbarClient
import BusbarDaemon
import BusbarJSON
import BusbarSystem
import Glibc

extension Flag {
    fileprivate static let start = Flag("--start", "oldest|head", help: "Where a new group begins. Default: oldest.")
    fileprivate static let lease = Flag(
        "--lease", "DURATION", help: "How long others wait if this member dies. Default: 30s.")
}

extension Subcommand {
    static let consume = client(
        "consume", "GROUP [TOPIC]",
        summary: "Prints a share of a group's changes, which are handled once they are read.",
        flags: [.start, .lease]
    ) { input, client, output in
        let (group, topic) = (input.operands[0], input.operands.dropFirst().first)
        let fromHead = try input.value(.start, "oldest or head") { ["oldest": false, "head": true][$0] } ?? false
        let lease = try input.duration(.lease) ?? .seconds(30)
        // Consuming waits out any outage, so a daemon that is not there at all must be noticed first.
        try await client.warnOfUnknownPlugins(in: topic.map { [$0] } ?? [], output)
        Interruption.hold()
        let member = Task { try await consume(group, topic: topic, fromHead: fromHead, lease: lease, client, output) }
        startThread(named: "output") {
            while !Interruption.isPending, !File.standardOutput.hasLostReader(within: .milliseconds(50)) {}
            member.cancel()
            // If the daemon is away, the lease gives the changes back.
            sleep(2)
            Interruption.release()
            _exit(0)
        }
        defer { Interruption.release() }
        try await member.value
    }

    /// However it ends, it gives back what has not been read, so that no attempt is counted.
    private static func consume(
        _ group: String, topic: String?, fromHead: Bool, lease: Duration, _ client: BusClient, _ output: Output
    ) async throws {
        var failure: SystemError?
        var isWhole = true
        try await client.consume(group: group, topic: topic, fromHead: fromHead, limit: 100, lease: lease) { change in
            let line = output.isJSON ? change.json.description.printable : output.change(change.json)
            guard failure == nil, isWhole else { return }
            do throws(SystemError) {
                isWhole = try File.standardOutput.write(Bytes(line + "\n"), until: { Task.isCancelled })
            } catch { failure = error }
        } beforeReporting: {
            guard failure == nil, isWhole, await output.isDelivered() else { throw CancellationError() }
        }
        if let failure, failure.code != EPIPE { throw Exit(.failure, failure.description) }
    }
}
