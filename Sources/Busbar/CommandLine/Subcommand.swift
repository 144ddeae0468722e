import BusbarDaemon
import BusbarJSON

/// One subcommand. The parser, the help, the manual page and the shell completions are all made from these.
struct Subcommand: Sendable {
    enum Action: Sendable {
        case blocking(@Sendable (Input) throws -> Void)
        case async(@Sendable (Input) async throws -> Void)
    }

    let name: String
    /// Its operands as the help shows them. One in brackets is optional, and `...` stands for any number.
    let operands: String
    let summary: String
    let flags: [Flag]
    let action: Action

    init(_ name: String, _ operands: String = "", summary: String, flags: [Flag] = [], action: Action) {
        self.name = name
        self.operands = operands
        self.summary = summary
        self.flags = flags
        self.action = action
    }

    static let all: [Subcommand] = [
        .serve, .check, .sniff, .send, .get, .put, .erase, .list, .count, .inspect, .history, .watch, .consume,
        .describe,
        .status, .trace, .stats, .top,
        .timers,
        .schedule,
        .unschedule, .pending, .parked, .retry, .discard, .forget, .rehearse, .reload, .keygen, .backup, .restore,
        .verify, .migrate, .bench,
        .soak,
        .completions, .manual, .help,
    ]

    static func named(_ name: String, in application: Application) throws(Exit) -> Subcommand {
        guard let found = all.first(where: { $0.name == name }) else {
            throw Exit(
                .usage,
                "There is no subcommand \(name.quoted).\(name.suggestion(among: all.map(\.name)))\nSee "
                    + "\(application.name) --help."
            )
        }
        return found
    }

    static func parse(_ arguments: [String], for application: Application) throws(Exit) -> (Subcommand, Input) {
        var input = Input(application: application)
        guard let first = arguments.first else {
            throw Exit(.usage, "Name a subcommand.\n" + Help(application).overview)
        }
        if first == "--version" { return (.version, input) }
        if ["--help", "-h"].contains(first) { return (.help, input) }
        let subcommand = try named(first, in: application)
        if arguments.prefix(while: { $0 != "--" }).contains(where: ["--help", "-h"].contains) {
            input.operands = [first]
            return (.help, input)
        }
        input.usage = "Usage: \(application.name) \(subcommand.synopsis)"
        try subcommand.read(arguments.dropFirst(), into: &input)
        return (subcommand, input)
    }

    var synopsis: String {
        [name, operands, flags.isEmpty ? "" : "[FLAGS]"].filter { !$0.isEmpty }.joined(separator: " ")
    }

    private func read(_ arguments: ArraySlice<String>, into input: inout Input) throws(Exit) {
        var rest = arguments
        while let argument = rest.popFirst() {
            if argument == "--" {
                input.operands += exchange(&rest, with: [])
            } else if argument.hasPrefix("--") {
                let parts = argument.split(separator: "=", maxSplits: 1, omittingEmptySubsequences: false).map(
                    String.init)
                guard let flag = flags.first(where: { $0.name == parts[0] }) else {
                    throw input.misuse(
                        "\(name) has no flag \(parts[0]).\(parts[0].suggestion(among: flags.map(\.name)))")
                }
                guard flag.placeholder != nil || parts.count == 1 else {
                    throw input.misuse("\(flag.name) takes no value.")
                }
                guard let value = flag.placeholder == nil ? "" : parts.count == 2 ? parts[1] : rest.popFirst() else {
                    throw input.misuse("\(flag.name) needs a value: \(flag.synopsis).")
                }
                guard flag.isRepeatable || !input.has(flag) else { throw input.misuse("\(flag.name) is given twice.") }
                input.values[flag.name, default: []].append(value)
            } else {
                input.operands.append(argument)
            }
        }
        let required = operands.prefix { $0 != "[" }.split(separator: " ")
        if input.operands.count < required.count { throw input.misuse("\(required[input.operands.count]) is missing.") }
        if !operands.contains("..."), let extra = input.operands.dropFirst(operands.split(separator: " ").count).first {
            throw input.misuse("\(extra.quoted) is one operand too many.")
        }
    }
}

struct Flag: Sendable {
    let name: String
    /// What its value is called; `nil` if it takes none.
    let placeholder: String?
    let help: String
    let isRepeatable: Bool

    init(_ name: String, _ placeholder: String? = nil, help: String, isRepeatable: Bool = false) {
        self.name = name
        self.placeholder = placeholder
        self.help = help
        self.isRepeatable = isRepeatable
    }

    var synopsis: String { name + (placeholder.map { " " + $0 } ?? "") }
}
