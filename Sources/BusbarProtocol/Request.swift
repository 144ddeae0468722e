import BusbarJSON

/// A request whose top-level fields are all well formed. An optional field that was left out is empty.
package struct Request: Sendable {
    package var command: CommandName
    package var key: Bytes
    package var data: RawJSON
    package var id: Bytes
    package var expect: Int64?
    package var expires: Timestamp?
    package var waitsForFlow: Bool
    /// A JSON object of strings.
    package var meta: Bytes
    /// The bytes that it keeps in memory.
    package var size: Int

    /// A request that could not be read, with as much as could be made out.
    package struct Malformed: Error {
        package let fault: Fault
        package let id: Bytes
        package let command: CommandName?
    }

    package init(command: CommandName, key: Bytes, data: RawJSON) {
        (self.command, self.key, self.data, id, waitsForFlow, meta) = (command, key, data, Bytes(), false, Bytes())
        size = command.text.count + key.count + data.text.count
    }

    /// `extraBytes` is what is held for it besides its body, such as an envelope.
    package init(parsing body: Bytes, holding extraBytes: Int = 0) throws(Malformed) {
        let fields = try Fields(of: body)
        let (key, id) = (fields.text(.key, in: body), fields.text(.id, in: body))
        guard fields.isSound, let command = CommandName(fields.text(.command, in: body)),
            fields.isWithinLimits || command.text == "bus.work",
            fields.has(.key) ? TextForm.key.admits(key) : command.isBusCommand,
            !fields.has(.id) || TextForm.id.admits(id),
            let data = fields.data(in: body), let options = fields.hasOptions ? fields.options(in: body) : Options()
        else { throw fields.malformed(body) }
        (self.command, self.key, self.data, self.id, size) = (command, key, data, id, body.count + extraBytes)
        (expect, expires, waitsForFlow, meta) = (options.expect, options.expires, options.waitsForFlow, options.meta)
    }
}
