import BusbarKit
import BusbarSystem
import Testing

/// Holds a plugin's wire and stored forms against a JSON file, so that no rename changes them unnoticed.
///
/// The file is `Snapshots/NAME.json` beside the test. It has the commands with their schemas, and the given events,
/// notices and states with their views. A missing file is written, as is any under `BUSBAR_RECORD=1`; but the states in
/// the old file must first still load, since a store somewhere has their like.
public func expectSnapshot<Subject: Plugin>(
    of plugin: Subject, states: [Subject.State], notices: [Subject.Notice] = [], privateEvents: [Subject.Event] = [],
    sourceLocation: SourceLocation = #_sourceLocation, filePath: String = #filePath
) throws {
    let commands = try zip(PluginHost(plugin).commands, Subject.commands).map { description, command -> JSON in
        [
            "example": try JSON(encoding: command.example), "schema": description.schema,
            "secret": .bool(command.isSecret),
        ]
    }
    let snapshot: JSON = [
        "commands": .array(commands), "private_events": try JSON(encoding: privateEvents),
        "notices": try JSON(encoding: notices),
        "schema_version": JSON(Subject.schemaVersion), "states": try JSON(encoding: states),
        "views": try JSON(encoding: states.map(Subject.present)),
    ]
    let path = "\(Path.folder(of: filePath))/Snapshots/\(Subject.name).json"
    let text = snapshot.indented(sortingNames: true)
    var complaint = "There was no snapshot, so \(path) has been written. Read it, and commit it."
    if Path.kind(of: path) != nil {
        let old = try JSON(parsing: TextReader.contents(of: path, limit: 1 << 24).string)
        guard old != snapshot else { return }
        for state in old["states"]?.array ?? [] {
            _ = try Subject.load(
                EncodedState(state: state.raw, view: nil, schemaVersion: old["schema_version"]?.int ?? 1),
                decoder: ValueDecoder())
        }
        guard environmentVariable("BUSBAR_RECORD") != nil else {
            let parts = (snapshot.object ?? JSON.Object()).filter { old[$0.name] != $0.value }.map {
                "\($0.name): \($0.value)"
            }
            let advice = "If clients and stores can bear that, run the test with BUSBAR_RECORD=1."
            Issue.record(
                "The plugin differs from \(path). It now has\n\(parts.joined(separator: "\n"))\n\(advice)",
                sourceLocation: sourceLocation)
            return
        }
        complaint = "\(path) has been written anew. Run the test again without BUSBAR_RECORD."
    }
    try Path.makeFolder(Path.folder(of: path))
    try File(writing: path).write(text + "\n")
    Issue.record("\(complaint)", sourceLocation: sourceLocation)
}
