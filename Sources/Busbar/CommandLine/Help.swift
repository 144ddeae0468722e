import BusbarDaemon
import BusbarProtocol

/// The help, the manual page and the shell completions.
struct Help {
    private let name: String

    private static let purpose = "a durable command bus for ZeroMQ"
    private static let statuses = [
        ("0", "Done."), ("1", "An error reply, damage in the store, or a folder or endpoint in use."),
        ("2", "Wrong usage."),
        ("69", "No daemon answered."), ("74", "A sync failed."), ("78", "Bad configuration."),
    ]

    init(_ application: Application) {
        name = application.name
    }

    var overview: String {
        let list = Self.columns(Subcommand.all.map { ($0.name, $0.summary) })
        return
            "Usage: \(name) SUBCOMMAND [OPERANDS] [FLAGS]\n\n\(list)\n\n\"\(name) SUBCOMMAND --help\" tells more, "
            + "and \"\(name) --version\" the version."
    }

    func page(_ subcommand: Subcommand) -> String {
        let flags =
            subcommand.flags.isEmpty ? "" : "\n\n" + Self.columns(subcommand.flags.map { ($0.synopsis, $0.help) })
        return "Usage: \(name) \(subcommand.synopsis)\n\n\(subcommand.summary)\(flags)"
    }

    var manual: String {
        func roff(_ text: String) -> String {
            "\\&" + text.map { $0 == "-" ? "\\-" : $0 == "\\" ? "\\e" : String($0) }.joined()
        }
        func entry(_ term: String, _ text: String) -> [String] { [".TP", "\\fB\(roff(term))\\fR", roff(text)] }
        func own(_ subcommand: Subcommand) -> [Flag] {
            subcommand.flags.filter { flag in !Flag.client.contains { $0.name == flag.name } }
        }
        var lines = [
            ".TH \(name.uppercased()) 1 \"\" \"\(name) \(Version.release)\"", ".SH NAME", "\(name) \\- \(Self.purpose)",
        ]
        lines += [
            ".SH SYNOPSIS", ".B \(name)", "\\fISUBCOMMAND\\fR [\\fIOPERANDS\\fR] [\\fIFLAGS\\fR]", ".SH SUBCOMMANDS",
        ]
        for subcommand in Subcommand.all {
            lines += entry(subcommand.synopsis, subcommand.summary)
            if !own(subcommand).isEmpty {
                lines += [".RS"] + own(subcommand).flatMap { entry($0.synopsis, $0.help) } + [".RE"]
            }
        }
        lines +=
            [".SH FLAGS OF THE SUBCOMMANDS THAT TALK TO A DAEMON"] + Flag.client.flatMap { entry($0.synopsis, $0.help) }
        lines +=
            [".SH ENVIRONMENT"]
            + entry("BUSBAR_CONNECT", "The endpoints to use without --connect, separated by commas.")
        lines += entry("NO_COLOR", "Turns colour off.") + [".SH EXIT STATUS"] + Self.statuses.flatMap(entry)
        return lines.joined(separator: "\n")
    }

    func completions(for shell: String) -> String? {
        let names = Subcommand.all.map(\.name).joined(separator: " ")
        func cases(_ line: (String) -> String) -> String {
            Subcommand.all.map {
                "        \($0.name)) \(line(($0.flags.map(\.name) + ["--help"]).joined(separator: " "))) ;;"
            }.joined(separator: "\n")
        }
        switch shell {
        case "bash":
            return """
                _\(name)() {
                    local word=${COMP_WORDS[COMP_CWORD]} words=
                    if ((COMP_CWORD == 1)); then words="\(names)"; elif [[ $word == -* ]]; then case ${COMP_WORDS[1]} in
                \(cases { "words=\"\($0)\"" })
                    esac; fi
                    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
                }
                complete -o default -F _\(name) \(name)
                """
        case "zsh":
            return """
                #compdef \(name)
                if ((CURRENT == 2)); then compadd \(names); elif [[ $PREFIX == -* ]]; then case $words[2] in
                \(cases { "compadd -- \($0)" })
                esac; else _files; fi
                """
        case "fish":
            func quoted(_ text: String) -> String { "'" + text.map { $0 == "'" ? "\\'" : String($0) }.joined() + "'" }
            let lines = Subcommand.all.flatMap { subcommand in
                [
                    "complete -c \(name) -f -n __fish_use_subcommand -a \(subcommand.name) -d "
                        + "\(quoted(subcommand.summary))"
                ]
                    + subcommand.flags.map {
                        "complete -c \(name) -n '__fish_seen_subcommand_from \(subcommand.name)' "
                            + "-l \($0.name.dropFirst(2))\($0.placeholder == nil ? "" : " -r") -d \(quoted($0.help))"
                    }
            }
            return lines.joined(separator: "\n")
        default:
            return nil
        }
    }

    private static func columns(_ rows: [(String, String)]) -> String {
        let width = rows.map(\.0.count).max() ?? 0
        return rows.map { "  \($0.0)\(String(repeating: " ", count: width - $0.0.count))  \($0.1)" }.joined(
            separator: "\n")
    }
}

extension Subcommand {
    static let help = Subcommand(
        "help", "[SUBCOMMAND]", summary: "Tells what a subcommand takes.",
        action: .blocking { input in
            let help = Help(input.application)
            Output(input).line(
                try input.operands.first.map { help.page(try named($0, in: input.application)) } ?? help.overview)
        })

    static let version = Subcommand(
        "--version", summary: "", action: .blocking { Output($0).line("\($0.application.name) \(Version.release)") })

    static let manual = Subcommand(
        "manual", summary: "Prints the manual page, in roff.",
        action: .blocking { Output($0).line(Help($0.application).manual) })

    static let completions = Subcommand(
        "completions", "SHELL", summary: "Prints completions for bash, zsh or fish.",
        action: .blocking { input in
            guard let script = Help(input.application).completions(for: input.operands[0]) else {
                throw input.misuse("SHELL must be bash, zsh or fish.")
            }
            Output(input).line(script)
        })
}
