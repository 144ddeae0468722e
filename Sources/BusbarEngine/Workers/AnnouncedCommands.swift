import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// The commands that each plugin's workers last described, for `bus.describe`.
struct AnnouncedCommands {
    let runtime: EngineRuntime

    func commands(of plugin: Bytes) throws -> [CommandDescription] {
        guard let list = try runtime.ledger.rows.value(at: Table.announcedCommands.key(plugin)) else { return [] }
        return try Self.descriptions(in: RawJSON(trusted: list))
    }

    /// Stores a worker's list, unless it is the one that is there. Returns the record's position if it made one.
    func store(_ list: RawJSON, for plugin: Bytes) throws -> Int64? {
        let text = list.compacted().text
        guard text.count <= Limit.bodyBytes, (try? RawJSON(validating: text, depthLimit: Limit.nesting)) != nil else {
            throw Fault(
                .tooLarge, "data.commands is past the limit of \(Limit.bodyBytes) bytes or \(Limit.nesting) levels.")
        }
        _ = try Self.descriptions(in: list)
        let key = Table.announcedCommands.key(plugin)
        guard runtime.phase == .serving, try runtime.ledger.rows.value(at: key) != text else { return nil }
        return runtime.ledger.write { $0.put(text, at: key) }
    }

    private static func descriptions(in list: RawJSON) throws -> [CommandDescription] {
        try list.elements.enumerated().map { index, entry in
            let command = try Arguments(entry, at: "data.commands[\(index)]", known: ["name", "summary", "schema"])
            return CommandDescription(
                name: try command.requiredString("name", .commandName),
                summary: try command.string("summary")?.string ?? "",
                schema: try command.value("schema", .object).map(JSON.init) ?? ["type": "object"])
        }
    }
}
