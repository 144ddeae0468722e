import BusbarJSON

/// Reads the members of an object in the protocol itself: a bus command's `data`, or a worker's report.
///
/// Any fault is `bad_data` with the member's path. `null` is the same as leaving a member out.
package struct Arguments {
    private let text: Bytes
    private let known: [Bytes]
    /// A bit for each of the known members that is written, and where those lie in the text.
    private var given: UInt16 = 0
    private var starts = SIMD16<UInt32>()
    private var ends = SIMD16<UInt32>()
    private let path: MemberPath

    /// Throws if the object has a member that is not among `known`, or has one twice.
    package init(_ json: RawJSON, at path: MemberPath = "data", known: [Bytes]) throws(Fault) {
        guard json.kind == .object else {
            throw Fault(.badData, "\(path) must be an object, not \(json.kind.rawValue).")
        }
        assert(known.count <= UInt16.bitWidth, "An object has no more known members than there are bits for.")
        text = json.text
        self.known = known
        self.path = path
        for member in Children(text.unowned, of: .object) {
            let name = text.unowned.slice(member.name).unescaped()
            guard let index = index(of: name) else {
                let hint = name.string.suggestion(among: known.map(\.string))
                throw Fault(.badData, "\(path) has the unknown member \(name.string.quoted).\(hint)")
            }
            guard given & 1 << index == 0 else { throw Fault(.badData, "\(path).\(name) is repeated.") }
            given |= 1 << index
            starts[index] = UInt32(member.value.lowerBound)
            ends[index] = UInt32(member.value.upperBound)
        }
    }

    @inline(__always)
    private func index(of name: Bytes) -> Int? {
        for index in known.indices where known[index].unowned == name { return index }
        return nil
    }

    /// The member's value, even if it is `null`.
    package func written(_ name: Bytes) -> RawJSON? {
        var rest = given
        while rest != 0, case let index = rest.trailingZeroBitCount {
            if known[index].unowned == name {
                return RawJSON(trusted: text.slice(Int(starts[index])..<Int(ends[index])))
            }
            rest &= rest - 1
        }
        return nil
    }

    package func value(_ name: Bytes, _ kind: RawJSON.Kind? = nil) throws(Fault) -> RawJSON? {
        guard let value = written(name), value.kind != .null else { return nil }
        if let kind, value.kind != kind { throw fault(name, "must be \(kind.rawValue), not \(value.kind.rawValue)") }
        return value
    }

    package func flag(_ name: Bytes) throws(Fault) -> Bool { try value(name, .bool)?.bool ?? false }

    /// The value as it would be stored, unless that is too large.
    package func storable(_ name: Bytes, _ kind: RawJSON.Kind? = nil, limit: Int = Limit.stateBytes) throws(Fault)
        -> RawJSON?
    {
        guard let compact = try value(name, kind)?.compacted() else { return nil }
        guard compact.text.count <= limit else {
            throw Fault(.tooLarge, "\(path(to: name)) has \(compact.text.count) bytes, and the limit is \(limit).")
        }
        return compact
    }

    package func string(_ name: Bytes, _ form: TextForm? = nil) throws(Fault) -> Bytes? {
        guard let text = try value(name, .string)?.string else { return nil }
        if let form, !form.admits(text) { throw fault(name, "must be \(form.expectation)") }
        return text
    }

    package func requiredString(_ name: Bytes, _ form: TextForm? = nil) throws(Fault) -> Bytes {
        guard let text = try string(name, form) else { throw fault(name, "is missing") }
        return text
    }

    package func command(_ name: Bytes) throws(Fault) -> CommandName {
        guard let command = CommandName(try requiredString(name)) else {
            throw fault(name, "must be \(CommandName.expectation)")
        }
        return command
    }

    package func integer(_ name: Bytes, in range: ClosedRange<Int64> = 0...Int64.max) throws(Fault) -> Int64? {
        guard let value = try value(name) else { return nil }
        guard let number = value.integer, range.contains(number) else {
            throw fault(name, "must be a whole number from \(range.lowerBound) to \(range.upperBound)")
        }
        return number
    }

    package func time(_ name: Bytes) throws(Fault) -> Timestamp? {
        guard let text = try string(name) else { return nil }
        guard let time = Timestamp(rfc3339: text) else {
            throw fault(name, #"must be an RFC 3339 time such as "2026-01-31T09:30:00Z""#)
        }
        return time
    }

    package func valuePath(_ name: Bytes) throws(Fault) -> ValuePath? {
        guard let text = try string(name) else { return nil }
        guard let path = ValuePath(text.string) else { throw fault(name, "must be \(ValuePath.expectation)") }
        return path
    }

    /// An array of strings, or one string in its place.
    package func strings(_ name: Bytes) throws(Fault) -> [Bytes]? {
        guard let value = try value(name) else { return nil }
        let elements = value.kind == .array ? Array(value.elements) : [value]
        let strings = elements.compactMap(\.string)
        guard strings.count == elements.count else { throw fault(name, "must be a string or an array of strings") }
        return strings
    }

    /// The `limit` of a page.
    package func limit(default: Int = Limit.defaultPageItems, atLeast least: Int64 = 1) throws(Fault) -> Int {
        try integer("limit", in: least...Int64(Limit.pageItems)).map { Int($0) } ?? `default`
    }

    /// The `limit_bytes` of a page.
    package func byteLimit() throws(Fault) -> Int {
        try integer("limit_bytes", in: 1...Int64(Limit.pageBytes)).map { Int($0) } ?? Limit.pageBytes
    }

    /// The `wait_ms` of a long poll.
    package func wait() throws(Fault) -> Duration {
        .milliseconds(try integer("wait_ms", in: 0...Int64(Limit.waitMilliseconds)) ?? 0)
    }

    package func path(to name: Bytes) -> String { "\(path).\(name)" }

    package func fault(_ name: Bytes, _ predicate: String) -> Fault {
        Fault(.badData, "\(path(to: name)) \(predicate).")
    }
}
