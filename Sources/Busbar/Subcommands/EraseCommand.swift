import BusbarClient
import BusbarDaemon
import BusbarSystem

extension Flag {
    fileprivate static let force = Flag("--force", help: "Do not ask first.")
}

extension Subcommand {
    static let erase = client(
        "erase", "PLUGIN KEY", summary: "Deletes an entity with all its past, and waits until the bytes are gone.",
        flags: [.force]
    ) { input, client, output in
        let (plugin, key) = (input.operands[0], input.operands[1])
        if File.standardInput.isTerminal, !input.has(.force) {
            // A wrong name or a missing right should show before the question does.
            let isAbsent = try await client.getRaw(plugin, key: key)["version"] == 0
            let question =
                "Erase \(plugin)/\(key)\(isAbsent ? ", which does not exist now," : "") and all its past, for good?"
            try File.standardError.write(question.printable + " [y/N] ")
            guard ["y", "yes"].contains(readLine()?.lowercased()) else { throw Exit(.failure, "Nothing is erased.") }
        }
        let seq = try await client.erase(plugin, key: key)
        Interruption.say("Interrupted. The entity is erased, and the daemon goes on overwriting its bytes.")
        let (progress, began) = (Progress(), SystemClock.uptime)
        try await client.awaitErasure(plugin, key: key) {
            progress.show("Erased. Overwriting its bytes: \((SystemClock.uptime - began) / 1_000_000) s")
        }
        progress.clear()
        guard !output.isJSON else { return output.json([["seq": JSON(seq)]]) }
        output.line("Erased as seq \(seq), and overwritten. Backups and subscribers keep what they have.")
    }
}
