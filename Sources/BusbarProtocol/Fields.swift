import BusbarJSON

/// The fields of a request that few requests have.
struct Options {
    var expect: Int64?
    var expires: Timestamp?
    var expiresMilliseconds: Int64?
    var ageMilliseconds: Int64?
    var waitsForFlow = false
    var meta = Bytes()
    var after = Bytes()
}

/// Where a request's top-level fields lie in its body. Finding that out is one pass, which also checks the JSON.
///
/// A good request is then only sliced. Why a bad one is bad is worked out apart, and may take its time.
struct Fields {
    enum Name: Int, CaseIterable, CustomStringConvertible {
        case command, key, data, id, expect, expires, wait, meta, expiresMilliseconds, ageMilliseconds, after

        @inline(__always)
        fileprivate init?(_ text: Bytes) {
            switch text.count {
            case 2 where text == "id": self = .id
            case 3 where text == "key": self = .key
            case 4 where text == "data": self = .data
            case 4 where text == "wait": self = .wait
            case 4 where text == "meta": self = .meta
            case 5 where text == "after": self = .after
            case 6 where text == "expect": self = .expect
            case 6 where text == "age_ms": self = .ageMilliseconds
            case 7 where text == "command": self = .command
            case 7 where text == "expires": self = .expires
            case 10 where text == "expires_ms": self = .expiresMilliseconds
            default: return nil
            }
        }

        var description: String {
            let names = [
                "command", "key", "data", "id", "expect", "expires", "wait", "meta", "expires_ms", "age_ms", "after",
            ]
            return names[rawValue]
        }

        fileprivate var bit: UInt16 { 1 &<< rawValue }
    }

    private var values = InlineArray<11, Range<Int>>(repeating: 0..<0)
    /// A bit for each field that is written, and for each that is not `null` either.
    private var (written, given): (UInt16, UInt16) = (0, 0)
    /// The first name that is unknown or repeated.
    private var stray: Range<Int>?
    private var start = 0
    private var hasEscapes = false
    /// A request that carries states may be larger and deeper than others, since the limits apply to each of those.
    private(set) var isWithinLimits = true

    @inline(__always)
    init(of body: Bytes) throws(Request.Malformed) {
        var scanner = Scanner(body.unowned, depthLimit: 4 * Limit.nesting)
        do {
            start = try scanner.document { note($0, $1, in: body.unowned) }.lowerBound
        } catch {
            let isPastLimit = body.count > Limit.bodyBytes || error.kind == .tooDeep
            throw .init(fault: isPastLimit ? Self.tooLarge(body) : Fault(error), id: Bytes(), command: nil)
        }
        hasEscapes = scanner.hasMetEscapes
        isWithinLimits = body.count <= Limit.bodyBytes && scanner.deepest <= Limit.nesting
    }

    @inline(__always)
    private mutating func note(_ name: Range<Int>, _ value: Range<Int>, in body: Bytes) {
        guard let field = Name(body.slice(name)) ?? Self.name(escaped: body.slice(name)), written & field.bit == 0
        else {
            stray = stray ?? name
            return
        }
        written |= field.bit
        if body[value.lowerBound] != UInt8(ascii: "n") { given |= field.bit }
        values[field.rawValue] = value
    }

    @inline(never)
    private static func name(escaped text: Bytes) -> Name? { Name(text.unescaped()) }

    var isSound: Bool { stray == nil }
    var hasOptions: Bool { given >= Name.expect.bit }

    func has(_ name: Name) -> Bool { given & name.bit != 0 }

    /// A field's string. It is empty if there is none, which no field admits.
    @inline(__always)
    func text(_ name: Name, in body: Bytes) -> Bytes {
        let value = values[name.rawValue]
        guard has(name), body[value.lowerBound] == UInt8(ascii: "\"") else { return Bytes() }
        let inside = body.slice(value.lowerBound &+ 1..<value.upperBound &- 1)
        return hasEscapes ? inside.unescaped() : inside
    }

    /// `nil` if it is no object.
    @inline(__always)
    func data(in body: Bytes) -> RawJSON? {
        guard has(.data) else { return .emptyObject }
        let value = values[Name.data.rawValue]
        return body[value.lowerBound] == UInt8(ascii: "{") ? RawJSON(trusted: body.slice(value)) : nil
    }

    /// `nil` if one is not what it must be.
    @inline(never)
    func options(in body: Bytes) -> Options? {
        var options = Options()
        for index in Name.expect.rawValue..<values.count {
            guard let name = Name(rawValue: index), read(name, in: body, into: &options) else { return nil }
        }
        return options
    }

    /// Returns whether the field is left out or well formed. `Request` asks the same of the first four, more quickly.
    private func read(_ name: Name, in body: Bytes, into options: inout Options) -> Bool {
        guard has(name) else { return true }
        let (value, text) = (RawJSON(trusted: body.slice(values[name.rawValue])), text(name, in: body))
        switch name {
        case .command: return CommandName(text) != nil
        case .key: return TextForm.key.admits(text)
        case .data: return data(in: body) != nil
        case .id: return TextForm.id.admits(text)
        case .expect:
            options.expect = value.integer
            return options.expect ?? -1 >= 0
        case .expires:
            options.expires = Timestamp(rfc3339: text)
            return options.expires != nil
        case .expiresMilliseconds:
            options.expiresMilliseconds = value.integer
            return options.expiresMilliseconds ?? 0 >= 1
        case .ageMilliseconds:
            options.ageMilliseconds = value.integer
            return options.ageMilliseconds ?? -1 >= 0 && has(.id)
        case .after:
            options.after = text
            return TextForm.id.admits(text) && text != self.text(.id, in: body)
                && !self.text(.command, in: body).hasPrefix("bus.")
        case .wait:
            options.waitsForFlow = text == "flow"
            return options.waitsForFlow || text == "commit"
        case .meta:
            guard value.kind == .object, value.members.allSatisfy({ $0.value.kind == .string }) else { return false }
            // Measured as the daemon writes it, so that a client's escapes and spaces do not count.
            let meta = JSON(value).raw.text
            options.meta = meta == "{}" ? Bytes() : meta
            return meta.count <= Limit.metaBytes
        }
    }
}

// MARK: Explaining

extension Fields {
    @inline(never)
    func malformed(_ body: Bytes) -> Request.Malformed {
        let (id, command) = (text(.id, in: body), CommandName(text(.command, in: body)))
        let isTooLarge = !isWithinLimits && command?.carriesStates != true
        return .init(
            fault: isTooLarge ? Self.tooLarge(body) : Fault(.badRequest, problem(in: body)),
            id: TextForm.id.admits(id) ? id : Bytes(), command: command)
    }

    private func problem(in body: Bytes) -> String {
        if case let kind = body.kind(at: start), kind != .object {
            return "A request must be a JSON object, not \(kind.rawValue)."
        }
        if let name = stray.map({ body.slice($0).unescaped() }) {
            let hint = name.string.suggestion(among: Name.allCases.map { "\($0)" })
            return "The field \(name.string.quoted) " + (Name(name) == nil ? "is not known.\(hint)" : "is repeated.")
        }
        var options = Options()
        if let name = Name.allCases.first(where: { !read($0, in: body, into: &options) }) {
            return "The field \"\(name)\" must be \(Self.expectation(of: name))."
        }
        return "The field \"\(has(.command) ? "key" : "command")\" is missing."
    }

    private static func expectation(of name: Name) -> String {
        switch name {
        case .command: CommandName.expectation
        case .key: TextForm.key.expectation
        case .data: "an object"
        case .id: TextForm.id.expectation
        case .expect: "a version: a whole number, 0 or more"
        case .expires: #"an RFC 3339 time such as "2026-01-31T09:30:00Z""#
        case .expiresMilliseconds: "a whole number of milliseconds, 1 or more"
        case .ageMilliseconds: "a whole number of milliseconds, 0 or more, in a request that has an id"
        case .after: "an earlier command's id, in a request that is no bus command"
        case .wait: #""commit" or "flow""#
        case .meta: "an object of strings, of at most \(Limit.metaBytes) bytes"
        }
    }

    private static func tooLarge(_ body: Bytes) -> Fault {
        Fault(
            .tooLarge,
            body.count > Limit.bodyBytes
                ? "The request has \(body.count) bytes, and the limit of a body is \(Limit.bodyBytes)."
                : "The request nests deeper than the limit of \(Limit.nesting) levels.")
    }
}
