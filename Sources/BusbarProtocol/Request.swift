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

    /// `extraBytes` is what is held for it besides its body, such as an envelope.
    package init(parsing body: Bytes, holding extraBytes: Int = 0) throws(Malformed) {
        (command, key, data, size) = (CommandName(trusted: Bytes()), Bytes(), .emptyObject, body.count + extraBytes)
        // A worker's request may be larger and deeper than others, since the limits apply to each of its reports.
        var scanner = Scanner(body.unowned, depthLimit: 4 * Limit.nesting)
        var reading = Reading()
        let whole: Range<Int>
        do {
            whole = try scanner.document { name, value in read(name, value, of: body, &reading) }
        } catch {
            let fault =
                body.count > Limit.bodyBytes ? Self.tooLong(body) : error.kind == .tooDeep ? Self.tooDeep : Fault(error)
            throw Malformed(fault: fault, id: Bytes(), command: nil)
        }
        if body.count > Limit.bodyBytes || scanner.deepest > Limit.nesting, command.text != "bus.work" {
            throw malformed(body.count > Limit.bodyBytes ? Self.tooLong(body) : Self.tooDeep)
        }
        if let problem = reading.problem { throw malformed(Fault(.badRequest, problem)) }
        if command.text.isEmpty || key.isEmpty && !command.isBusCommand {
            throw incomplete(body.kind(at: whole.lowerBound))
        }
    }

    private func malformed(_ fault: Fault) -> Malformed {
        Malformed(fault: fault, id: id, command: command.text.isEmpty ? nil : command)
    }

    private func incomplete(_ kind: RawJSON.Kind) -> Malformed {
        let missing = #"The field "\#(command.text.isEmpty ? "command" : "key")" is missing."#
        return malformed(
            Fault(.badRequest, kind == .object ? missing : "A request must be a JSON object, not \(kind.rawValue)."))
    }

    private static func tooLong(_ body: Bytes) -> Fault {
        Fault(.tooLarge, "The request has \(body.count) bytes, and the limit of a body is \(Limit.bodyBytes).")
    }

    private static var tooDeep: Fault {
        Fault(.tooLarge, "The request nests deeper than the limit of \(Limit.nesting) levels.")
    }
}

// MARK: Fields

extension Request {
    private enum Field: UInt8, CaseIterable {
        case command, key, data, id, expect, expires, wait, meta

        @inline(__always)
        init?(_ name: Bytes) {
            switch name.count {
            case 2 where name == "id": self = .id
            case 3 where name == "key": self = .key
            case 4 where name == "data": self = .data
            case 4 where name == "wait": self = .wait
            case 4 where name == "meta": self = .meta
            case 6 where name == "expect": self = .expect
            case 7 where name == "command": self = .command
            case 7 where name == "expires": self = .expires
            default: return nil
            }
        }

        /// What its value must be.
        var expectation: String {
            switch self {
            case .command: CommandName.expectation
            case .key: TextForm.key.expectation
            case .data: "an object"
            case .id: TextForm.id.expectation
            case .expect: "a version: a whole number, 0 or more"
            case .expires: #"an RFC 3339 time such as "2026-01-31T09:30:00Z""#
            case .wait: #""commit" or "flow""#
            case .meta: "an object of strings, of at most \(Limit.metaBytes) bytes"
            }
        }
    }

    /// Every field is read even after a bad one, so that the error can carry the request's id.
    private struct Reading {
        /// A bit for each field.
        var seen: UInt8 = 0
        private(set) var problem: String?

        @inline(never)
        mutating func note(_ message: @autoclosure () -> String) {
            problem = problem ?? message()
        }
    }

    @inline(__always)
    private mutating func read(_ name: Range<Int>, _ value: Range<Int>, of body: Bytes, _ reading: inout Reading) {
        let name = body.unowned.slice(name)
        guard let field = Field(name) ?? Field(name.unescaped()) else {
            return reading.note(Self.unknown(name.unescaped().string))
        }
        if reading.seen & (1 << field.rawValue) != 0 {
            reading.note("The field \"\(field)\" is repeated.")
        } else if body[value.lowerBound] != UInt8(ascii: "n"), !take(field, from: body, at: value) {
            reading.note("The field \"\(field)\" must be \(field.expectation).")
        }
        reading.seen |= 1 << field.rawValue
    }

    /// Returns whether the value is one that the field admits.
    @inline(__always)
    private mutating func take(_ field: Field, from body: Bytes, at value: Range<Int>) -> Bool {
        // No field that is a string admits an empty one.
        @inline(__always) var text: Bytes {
            body[value.lowerBound] == UInt8(ascii: "\"")
                ? body.slice(value.lowerBound &+ 1..<value.upperBound &- 1).unescaped() : Bytes()
        }
        switch field {
        case .command:
            guard let name = CommandName(text) else { return false }
            command = name
        case .key:
            guard case let text = text, TextForm.key.admits(text) else { return false }
            key = text
        case .id:
            guard case let text = text, TextForm.id.admits(text) else { return false }
            id = text
        case .data:
            guard body[value.lowerBound] == UInt8(ascii: "{") else { return false }
            data = RawJSON(trusted: body.slice(value))
        case .expect, .expires, .wait, .meta:
            return take(option: field, RawJSON(trusted: body.slice(value)))
        }
        return true
    }

    @inline(never)
    private mutating func take(option field: Field, _ value: RawJSON) -> Bool {
        switch field {
        case .expect:
            expect = value.integer
            return expect ?? -1 >= 0
        case .expires:
            expires = value.string.flatMap(Timestamp.init(rfc3339:))
            return expires != nil
        case .wait:
            waitsForFlow = value.string == "flow"
            return waitsForFlow || value.string == "commit"
        default:
            // Measured as the daemon writes it, so that a client's escapes and spaces do not count.
            guard value.kind == .object, value.members.allSatisfy({ $0.value.kind == .string }) else { return false }
            let text = JSON(value).raw.text
            meta = text == "{}" ? Bytes() : text
            return text.count <= Limit.metaBytes
        }
    }

    private static func unknown(_ name: String) -> String {
        "The field \(name.quoted) is not known." + name.suggestion(among: Field.allCases.map { "\($0)" })
    }
}
