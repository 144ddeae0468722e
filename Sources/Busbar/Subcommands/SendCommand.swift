import BusbarClient
import BusbarDaemon
import BusbarSystem
import FoundationEssentials

extension Flag {
    fileprivate static let file = Flag(
        "--file", "FILE", help: "Send the requests in a file of JSON Lines; - is standard input.")
    fileprivate static let atomic = Flag(
        "--atomic", help: "With --file, commit all of its commands or none, under one id.")
    static let id = Flag("--id", "ID", help: "The command's id, which makes a repeat harmless.")
    static let expect = Flag(
        "--expect", "VERSION", help: "Run only at this version of the entity; 0 if it must not exist.")
    fileprivate static let expires = Flag(
        "--expires", "DURATION", help: "Do not begin it later than this from now. Default: the time-out.")
    fileprivate static let meta = Flag(
        "--meta", "NAME=VALUE", help: "A member of the command's meta.", isRepeatable: true)
    fileprivate static let wait = Flag(
        "--wait", "commit|flow", help: "With flow, answer once the follow-ups are done too.")
}

extension Subcommand {
    static let send = client(
        "send", "[COMMAND KEY [JSON | NAME=VALUE...]]", summary: "Sends a command, or a file of them.",
        flags: [.file, .atomic, .id, .expect, .expires, .meta, .wait]
    ) { input, client, shared in
        var output = shared
        output.outlivesReader = true
        let file = try input[.file].map { $0 == "-" ? .standardInput : try File(reading: $0) }
        guard file != nil || !input.has(.atomic) else { throw input.misuse("--atomic needs --file.") }
        let perLine: [Flag] = input.has(.atomic) ? [.expect] : [.id, .expect, .expires, .meta, .wait]
        guard file == nil || input.operands.isEmpty && !perLine.contains(where: input.has) else {
            throw input.misuse("With --file, each line says all about its command.")
        }
        if let file, !input.has(.atomic) {
            return try await FileSender(file: file, client: client, output: output).send()
        }
        guard file != nil || input.operands.count >= 2 else {
            throw input.misuse("\(input.operands.isEmpty ? "COMMAND" : "KEY") is missing.")
        }
        let batch = try file.map(AtomicFile.init)
        let waitsForFlow = try input.value(.wait, "commit or flow") { ["commit": false, "flow": true][$0] } ?? false
        var fields: JSON = [
            "command": .string(input.operands.first ?? "bus.batch"), "wait": waitsForFlow ? "flow" : "commit",
        ]
        fields["key"] = input.operands.dropFirst().first.map(JSON.string)
        fields["expect"] = try input.number(.expect).map { JSON($0) }
        fields["expires_ms"] = try input.duration(.expires).map { JSON($0.milliseconds) }
        for pair in input.all(.meta) {
            guard let equals = pair.firstIndex(of: "="), equals != pair.startIndex else {
                throw input.misuse("--meta must be NAME=VALUE.")
            }
            var meta = fields["meta"] ?? [:]
            guard meta[String(pair[..<equals])] == nil else {
                throw input.misuse("--meta \(pair[..<equals]) is given twice.")
            }
            meta[String(pair[..<equals])] = .string(String(pair[equals...].dropFirst()))
            fields["meta"] = meta
        }
        // The data goes as it was written, so that the daemon sees any repeated name.
        let data = try batch?.data ?? input.data(from: input.operands.dropFirst(2))
        let id = input[.id] ?? UUID().uuidString.lowercased()
        fields["id"] = .string(id)
        let head = fields.raw.text
        let advice = "To be sure that it runs once, repeat it with --id \(id)"
        Interruption.say("Interrupted. The command may still run. \(advice)")
        do {
            let request = RawJSON(trusted: head.slice(0..<head.count - 1) + #","data":"# + data.text + "}")
            let reply = try await client.submit(request).reply.json
            withExtendedLifetime(client) {}
            if output.isJSON {
                output.json([reply])
            } else {
                output.line(batch == nil ? output.reply(reply) : output.batch(reply))
            }
        } catch let error as BusError {
            if output.isJSON, error.code != .noAnswer { output.json([error.reply]) }
            if let line = error.index.flatMap({ batch?.lines.dropFirst($0).first }) {
                output.note("The command on line \(line) failed, so none is applied.")
            }
            if error.isRetryable { output.note(advice) }
            throw error
        }
    }
}
