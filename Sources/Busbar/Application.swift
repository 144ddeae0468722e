import BusbarDaemon
@_exported import BusbarKit
import BusbarSystem
import CounterPlugin
import Glibc
import KVPlugin
import LeasePlugin

/// A program with Busbar's whole command line, serving the built-in plugins and your own.
///
///     Application("shop") { _ in Wiring(plugins: [Stock()]) }.run()
public struct Application: Sendable {
    let name: String
    private let compose: @Sendable (PluginSettings) throws -> Wiring

    /// - Parameters:
    ///   - name: The program's name in help and messages.
    ///   - compose: The composition root. `serve` calls it once, and so does `check`, so it should only put things
    ///     together. What it throws is reported as a bad configuration.
    public init(_ name: String, compose: @escaping @Sendable (PluginSettings) throws -> Wiring = { _ in Wiring() }) {
        self.name = name
        self.compose = compose
    }

    /// Runs the subcommand on the command line, and ends the process with its status.
    public func run() -> Never {
        fillStandardDescriptors()
        signal(SIGPIPE, SIG_IGN)
        Interruption.install()
        do {
            let (subcommand, input) = try Subcommand.parse(Self.arguments(), for: self)
            switch subcommand.action {
            case .blocking(let action):
                try action(input)
                finish(nil)
            case .async(let action):
                Task.detached {
                    do { try await action(input) } catch { finish(error) }
                    finish(nil)
                }
                while true { pause() }
            }
        } catch {
            finish(error)
        }
    }

    func check(_ source: Configuration.Source) throws(Exit) -> CheckedConfiguration {
        try CheckedConfiguration(source, builtIns: [Counter(), KV(), Lease()], compose: compose)
    }

    /// Swift would replace what is not UTF-8, and so make one key of two.
    private static func arguments() throws(Exit) -> [String] {
        try (1..<max(Int(CommandLine.argc), 1)).map { index throws(Exit) in
            guard let text = CommandLine.unsafeArgv[index].flatMap({ String(validatingCString: $0) }) else {
                throw Exit(.usage, "The argument \(CommandLine.arguments[index].quoted) is not UTF-8.")
            }
            return text
        }
    }

    /// Other threads may still be at work, so no exit handler runs.
    private func finish(_ error: (any Error)?) -> Never {
        guard let exit = error.map(self.exit) else { _exit(0) }
        try? File.standardError.write(exit.text(from: name))
        _exit(exit.status.rawValue)
    }
}
