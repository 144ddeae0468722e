import BusbarJSON

/// A request whose top-level fields are all well formed. An optional field that was left out is empty.
package struct Request: Sendable {
    package var command: CommandName
    package var key: Bytes
    package var data: RawJSON
    package var id = Bytes()
    package var expect: Int64?
    package var expires: Timestamp?
    package var waitsForFlow = false
    /// A JSON object of strings.
    package var meta = Bytes()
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
        self.size = command.text.count + key.count + data.text.count
    }

    package init(parsing body: Bytes) throws(Malformed) {
        // A worker's request may be larger and deeper than others, since the limits apply to each of its reports.
        var scanner = Scanner(body, depthLimit: 4 * Limit.nesting)
        var fields = Fields()
        do throws(Fault) {
            do throws(JSONError) {
                fields.read(try scanner.document())
            } catch {
                throw body.count > Limit.bodyBytes
                    ? Self.tooLong(body) : error.kind == .tooDeep ? Self.tooDeep : Fault(error)
            }
            if body.count > Limit.bodyBytes || scanner.deepest > Limit.nesting, fields.command?.text != "bus.work" {
                throw body.count > Limit.bodyBytes ? Self.tooLong(body) : Self.tooDeep
            }
            self = try fields.request()
            size = body.count
        } catch {
            throw Malformed(fault: error, id: fields.id, command: fields.command)
        }
    }

    private static func tooLong(_ body: Bytes) -> Fault {
        Fault(.tooLarge, "The request has \(body.count) bytes, and the limit of a body is \(Limit.bodyBytes).")
    }

    private static var tooDeep: Fault {
        Fault(.tooLarge, "The request nests deeper than the limit of \(Limit.nesting) levels.")
    }
}

/// Reads every field even after a bad one, so that the error can carry the request's id.
private struct Fields {
    private enum Name: UInt8, CaseIterable {
        case command, key, data, id, expect, expires, wait, meta

        init?(_ text: Bytes) {
            switch text {
            case "command": self = .command
            case "key": self = .key
            case "data": self = .data
            case "id": self = .id
            case "expect": self = .expect
            case "expires": self = .expires
            case "wait": self = .wait
            case "meta": self = .meta
            default: return nil
            }
        }
    }

    var command: CommandName?
    var id = Bytes()
    private var key = Bytes()
    private var data = RawJSON.emptyObject
    private var expect: Int64?
    private var expires: Timestamp?
    private var waitsForFlow = false
    private var meta = Bytes()
    private var problem: String?

    mutating func read(_ json: RawJSON) {
        guard json.kind == .object else { return note("A request must be a JSON object, not \(json.kind.rawValue).") }
        defer { withExtendedLifetime(json) {} }
        var seen: UInt8 = 0
        for member in Children(json.text.unowned, of: .object) {
            let text = json.text.unowned.slice(member.name).unescaped()
            guard let name = Name(text) else {
                if problem == nil { note(Self.unknown(text.string)) }
                continue
            }
            let value = RawJSON(trusted: json.text.slice(member.value))
            if seen & (1 << name.rawValue) != 0 {
                note("The field \"\(name)\" is repeated.")
            } else if value.kind != .null, let expectation = read(name, value) {
                note("The field \"\(name)\" must be \(expectation).")
            }
            seen |= 1 << name.rawValue
        }
    }

    func request() throws(Fault) -> Request {
        if let problem { throw Fault(.badRequest, problem) }
        guard let command else { throw Fault(.badRequest, #"The field "command" is missing."#) }
        guard !key.isEmpty || command.isBusCommand else { throw Fault(.badRequest, #"The field "key" is missing."#) }
        var request = Request(command: command, key: key, data: data)
        (request.id, request.expect, request.expires) = (id, expect, expires)
        (request.waitsForFlow, request.meta) = (waitsForFlow, meta)
        return request
    }

    /// Takes a field's value, or returns what it should have been.
    private mutating func read(_ name: Name, _ value: RawJSON) -> String? {
        switch name {
        case .command:
            command = value.string.flatMap(CommandName.init)
            if command == nil { return CommandName.expectation }
        case .key:
            guard let text = value.string, TextForm.key.admits(text) else { return TextForm.key.expectation }
            key = text
        case .id:
            guard let text = value.string, TextForm.id.admits(text) else { return TextForm.id.expectation }
            id = text
        case .data:
            guard value.kind == .object else { return "an object" }
            data = value
        case .expect:
            guard let version = value.integer, version >= 0 else { return "a version: a whole number, 0 or more" }
            expect = version
        case .expires:
            expires = value.string.flatMap(Timestamp.init(rfc3339:))
            if expires == nil { return #"an RFC 3339 time such as "2026-01-31T09:30:00Z""# }
        case .wait:
            guard value.string == "commit" || value.string == "flow" else { return #""commit" or "flow""# }
            waitsForFlow = value.string == "flow"
        case .meta:
            // Measured as the daemon writes it, so that a client's escapes and spaces do not count.
            let isStrings = value.kind == .object && value.members.allSatisfy { $0.value.kind == .string }
            guard isStrings, case let text = JSON(value).raw.text, text.count <= Limit.metaBytes else {
                return "an object of strings, of at most \(Limit.metaBytes) bytes"
            }
            meta = text == "{}" ? Bytes() : text
        }
        return nil
    }

    private mutating func note(_ message: String) {
        problem = problem ?? message
    }

    private static func unknown(_ name: String) -> String {
        "The field \(name.quoted) is not known." + name.suggestion(among: Name.allCases.map { "\($0)" })
    }
}
