import BusbarJSON

/// A request whose top-level fields are all well formed. An optional field that was left out is empty.
package struct Request: Sendable {
    package var command: CommandName
    package var key: Bytes
    package var data: RawJSON
    package var id: Bytes
    package var expect: Int64?
    package var expires: Timestamp?
    /// Like `expires`, but counted from when the daemon reads the request.
    package var expiresMilliseconds: Int64?
    /// How long ago the sender first sent this id.
    package var ageMilliseconds: Int64?
    /// The id of a command that must be on record before this one runs.
    package var after: Bytes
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
        self.command = command
        self.key = key
        self.data = data
        id = Bytes()
        after = Bytes()
        waitsForFlow = false
        meta = Bytes()
        size = command.text.count + key.count + data.text.count
    }

    package init(_ command: BusCommand, _ data: JSON = [:]) {
        self.init(command: CommandName(trusted: "bus." + Bytes(command.name)), key: Bytes(), data: data.raw)
    }

    /// `extraBytes` is what is held for it besides its body, such as an envelope.
    package init(parsing body: Bytes, holding extraBytes: Int = 0) throws(Malformed) {
        let fields = try Fields(of: body)
        let (key, id) = (fields.text(.key, in: body), fields.text(.id, in: body))
        guard fields.isSound, let command = CommandName(fields.text(.command, in: body)),
            fields.isWithinLimits || command.carriesStates,
            fields.has(.key) ? TextForm.key.admits(key) : command.isBusCommand,
            !fields.has(.id) || TextForm.id.admits(id),
            let data = fields.data(in: body), let options = fields.hasOptions ? fields.options(in: body) : Options()
        else { throw fields.malformed(body) }
        self.command = command
        self.key = key
        self.data = data
        self.id = id
        size = body.count + extraBytes
        expect = options.expect
        expires = options.expires
        expiresMilliseconds = options.expiresMilliseconds
        ageMilliseconds = options.ageMilliseconds
        waitsForFlow = options.waitsForFlow
        meta = options.meta
        after = options.after
    }
}
