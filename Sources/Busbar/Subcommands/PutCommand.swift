import BusbarClient
import BusbarDaemon
import BusbarProtocol
import BusbarSystem

extension Flag {
    fileprivate static let view = Flag(
        "--view", "JSON", help: "What clients see of a worker's entity. Needed if it has a view.")
    fileprivate static let stateVersion = Flag(
        "--state-version", "NUMBER", help: "The version of the state's form. Default: that of the stored state.")
}

extension Subcommand {
    static let put = client(
        "put", "PLUGIN KEY JSON",
        summary: "Stores an entity's whole state, with no use case. A - for JSON reads standard input.",
        flags: [.expect, .view, .stateVersion, .id]
    ) { input, client, output in
        guard let expected = try input.number(.expect) else {
            throw input.misuse(
                "--expect is missing. Give the version that get --raw shows, so that no later change is undone.")
        }
        let text =
            input.operands[2] == "-"
            ? try File.standardInput.readAll(limit: Limit.frameBytes) : Bytes(input.operands[2])
        var data = input.entity
        data["state"] = try input.json(text, named: "The state")
        data["view"] = try input[.view].map { try input.json(Bytes($0), named: "--view") }
        data["state_version"] = try input.number(.stateVersion, in: 1...Int(Int32.max)).map { JSON($0) }
        data["expect"] = JSON(expected)
        let request: JSON = ["command": "bus.put", "data": data, "id": input[.id].map(JSON.string) ?? .null]
        let result = try await client.submit(request.raw).reply.result
        withExtendedLifetime(client) {}
        if output.isJSON { output.json([result]) } else { output.line("Stored as seq \(result.cell("seq")).") }
    }
}

extension Input {
    fileprivate func json(_ text: Bytes, named subject: String) throws(Exit) -> JSON {
        do { return JSON(try RawJSON(validating: text)) } catch { throw misuse("\(subject) is not JSON. \(error)") }
    }
}
