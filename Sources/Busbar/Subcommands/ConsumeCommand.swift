import BusbarClient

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
        output.endWithReader()
        // Consuming waits out any outage, so a daemon that is not there at all must be noticed first.
        try await client.warnOfUnknownPlugins(in: topic.map { [$0] } ?? [], output)
        try await client.consume(group: group, topic: topic, fromHead: fromHead, limit: 100, lease: lease) { change in
            if output.isJSON { output.json([change.json]) } else { output.line(output.change(change.json)) }
        } beforeReporting: {
            try await output.awaitDelivery()
        }
    }
}
