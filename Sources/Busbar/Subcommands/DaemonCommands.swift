import BusbarDaemon
import BusbarSystem
import BusbarZeroMQ
import Glibc

extension Flag {
    static let config = Flag("--config", "FILE", help: "The configuration, in TOML.")
    static let dataFolder = Flag("--data-dir", "DIR", help: "The data folder. Default: busbar-data.")
    fileprivate static let commands = Flag(
        "--commands", "ENDPOINT", help: "Where to take commands.", isRepeatable: true)
    fileprivate static let changes = Flag(
        "--changes", "ENDPOINT", help: "Where to publish changes.", isRepeatable: true)
    fileprivate static let control = Flag(
        "--control", "ENDPOINT", help: "An ipc endpoint on which root and the daemon's own user are admins.")
    fileprivate static let daemon: [Flag] = [.config, .dataFolder, .commands, .changes, .control]
}

extension Input {
    var source: Configuration.Source {
        var source = Configuration.Source()
        source.file = self[.config]
        source.dataFolder = self[.dataFolder]
        source.control = self[.control]
        source.commands = all(.commands)
        source.changes = all(.changes)
        return source
    }
}

extension Subcommand {
    static let serve = Subcommand(
        "serve", summary: "Runs the daemon.", flags: Flag.daemon,
        action: .blocking { try Daemon($0.application.check($0.source)).run() })

    static let check = Subcommand(
        "check", summary: "Checks a configuration, and prints the settings in force.", flags: Flag.daemon,
        action: .blocking { input in
            let lines = try input.application.check(input.source).configuration.lines
            Output(input).line(lines.map(\.printable).joined(separator: "\n"))
        })

    static let keygen = Subcommand(
        "keygen", "FILE", summary: "Writes a new secret CURVE key to a new file, and prints its public key.",
        action: .blocking { input in
            let (file, secret) = (
                try File(input.operands[0], flags: O_WRONLY | O_CREAT | O_EXCL, mode: 0o600), CurveKey.newSecret()
            )
            try file.write(secret.text + "\n")
            try file.sync()
            Output(input).line(secret.publicKey.text)
        })
}
