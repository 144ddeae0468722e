import FoundationEssentials

/// Fills `Decodable` types from valid JSON text. One instance serves many values, one after another.
///
/// It splits an object or array into nodes only when a type asks for it. The nodes remember which members were read,
/// which is how unknown arguments are found, and their parents, so that a path costs nothing until there is an error.
package final class ValueDecoder {
    struct Node {
        var name: Range<Int>
        var value: Range<Int>
        var parent: Int
        var children: Range<Int>?
        /// The child after the last one found. Types mostly ask for members in the order written.
        var cursor = 0
        var wasRead = false
    }

    private var text = Bytes()
    var nodes = NodeList<Node>()
    var containers: KeyCache
    var caseKeys: KeyCache
    private var isStrict = false
    private var rootName: StaticString = ""
    /// Set while decoding an enum's case. Node 0 is then an imagined object whose one member, node 1, has `caseName`.
    private(set) var isCase = false
    private(set) var caseName = Bytes()

    /// One that `isReused` takes longer to make, and is quicker from its second value on.
    package init(isReused: Bool = false) {
        containers = KeyCache(size: isReused ? 512 : 8)
        caseKeys = KeyCache(size: isReused ? 256 : 1)
    }

    /// Decodes a value. If `strict`, an unknown or repeated member is an error. Errors' paths begin with `root`.
    package func decode<Value: Decodable>(
        _ type: Value.Type, from json: RawJSON, strict: Bool = false, root: StaticString = ""
    ) throws(JSONError) -> Value {
        begin(json, isCase: false, strict: strict, root: root)
        return try finish(type)
    }

    /// Decodes the case of an enum that `name` names, with `data` as its associated values.
    package func decode<Value: Decodable>(
        _ type: Value.Type, case name: Bytes, data: RawJSON, strict: Bool
    ) throws(JSONError) -> Value {
        begin(data, isCase: true, strict: strict, root: "data")
        caseName = name
        defer { caseName = Bytes() }
        nodes[0].children = 1..<2
        nodes.append(Node(name: 0..<0, value: 0..<text.count, parent: 0))
        return try finish(type)
    }

    @inline(__always)
    private func begin(_ json: RawJSON, isCase: Bool, strict: Bool, root: StaticString) {
        text = json.text
        self.isCase = isCase
        isStrict = strict
        rootName = root
        nodes.removeAll()
        nodes.append(Node(name: 0..<0, value: 0..<text.count, parent: -1, wasRead: true))
    }

    @inline(__always)
    private func finish<Value: Decodable>(_ type: Value.Type) throws(JSONError) -> Value {
        // The text's memory can be used again only once nothing holds it.
        defer { text = Bytes() }
        do {
            let value = try decode(type, at: 0)
            if isStrict { try rejectUnreadMembers() }
            return value
        } catch {
            throw explain(error)
        }
    }

    private func rejectUnreadMembers() throws {
        for node in 0..<nodes.count where !nodes[node].wasRead && kind(of: nodes[node].parent) == .object {
            throw JSONError(.mismatch, "\(spelledPath(to: node)) is not known.")
        }
    }

    private func explain(_ error: any Error) -> JSONError {
        if isCase, !nodes[1].wasRead {
            return JSONError(.unknownCase, "There is no case named \(caseName.string.quoted).")
        }
        func sentence(_ path: [any CodingKey], _ predicate: String) -> JSONError {
            let subject = path.spelled(from: "\(rootName)")
            return JSONError(.mismatch, "\(subject.isEmpty ? "The value" : subject) \(predicate)")
        }
        switch error {
        case let error as JSONError: return error
        case DecodingError.keyNotFound(let key, let context): return sentence(context.codingPath + [key], "is missing.")
        case DecodingError.typeMismatch(_, let context), DecodingError.valueNotFound(_, let context),
            DecodingError.dataCorrupted(let context):
            let reason = context.debugDescription
            return sentence(context.codingPath, reason.hasPrefix("must ") ? reason : "is not valid: \(reason)")
        default: return sentence([], "is not valid: \(error)")
        }
    }
}

// MARK: Nodes

extension ValueDecoder {
    @inline(__always)
    func kind(of node: Int) -> RawJSON.Kind { text.unowned.kind(at: nodes[node].value.lowerBound) }

    func raw(_ node: Int) -> RawJSON { RawJSON(trusted: text.slice(nodes[node].value)) }

    func name(of node: Int) -> Bytes {
        node == 1 && isCase ? caseName : text.slice(nodes[node].name).unescaped()
    }

    func path(to node: Int) -> [any CodingKey] {
        guard node > (isCase ? 1 : 0) else { return [] }
        let parent = nodes[node].parent
        let index = node - (nodes[parent].children?.lowerBound ?? 0)
        let isMember = kind(of: parent) == .object
        return path(to: parent) + [isMember ? PathKey(stringValue: name(of: node).string) : PathKey(intValue: index)]
    }

    private func spelledPath(to node: Int) -> String { path(to: node).spelled(from: "\(rootName)") }

    /// The node's members or elements, split on first use.
    @inline(__always)
    func children(of node: Int, as expected: RawJSON.Kind) throws -> Range<Int> {
        guard kind(of: node) == expected else { throw mismatch(at: node, expected: expected.rawValue) }
        return try nodes[node].children ?? split(node, as: expected)
    }

    private func split(_ node: Int, as expected: RawJSON.Kind) throws -> Range<Int> {
        let first = nodes.count
        for child in Children(text.unowned, at: nodes[node].value.lowerBound, of: expected) {
            nodes.append(Node(name: child.name, value: child.value, parent: node))
        }
        let children = first..<nodes.count
        nodes[node].children = children
        if isStrict, expected == .object, children.count > 1 { try rejectRepeats(among: children) }
        return children
    }

    @inline(never)
    private func rejectRepeats(among members: Range<Int>) throws {
        var seen = Set<Bytes>()
        for member in members {
            let name = name(of: member)
            let isRepeat =
                members.count > 8
                ? !seen.insert(name).inserted : (members.lowerBound..<member).contains { self.name(of: $0) == name }
            if isRepeat { throw JSONError(.mismatch, "\(spelledPath(to: member)) is repeated.") }
        }
    }

    /// An escape only ever makes a name longer, so most names need not be looked at, let alone unescaped.
    @inline(__always)
    private func has(name wanted: Bytes, _ member: Int) -> Bool {
        if member == 1, isCase { return caseName.unowned == wanted }
        let name = nodes[member].name
        guard name.count >= wanted.count else { return false }
        guard text.unowned.endOfPlainText(from: name.lowerBound) != name.upperBound else {
            return text.unowned.slice(name) == wanted
        }
        return has(unescapedName: wanted, member)
    }

    @inline(never)
    private func has(unescapedName wanted: Bytes, _ member: Int) -> Bool { name(of: member) == wanted }

    /// The member of that name, which then counts as read.
    func member(_ wanted: consuming String, of node: Int) -> Int? {
        wanted.withUTF8 { Bytes.lend(UnsafeRawBufferPointer($0)) { member(named: $0, of: node) } }
    }

    @inline(__always)
    private func member(named wanted: Bytes, of node: Int) -> Int? {
        guard let members = nodes[node].children else { return nil }
        var offset = nodes[node].cursor
        for _ in members {
            if offset == members.count { offset = 0 }
            let member = members.lowerBound &+ offset
            if has(name: wanted, member) {
                nodes[node].cursor = offset
                nodes[member].wasRead = true
                return member
            }
            offset &+= 1
        }
        return nil
    }

    /// An error that names the kind of value found and never quotes it, since it may be a secret.
    @inline(never)
    func mismatch(at node: Int, expected: String) -> DecodingError {
        let found = kind(of: node)
        let isNearMiss =
            found == .number && expected.contains("number") || found == .string && expected.contains("string")
        let reason = "must be \(expected)" + (isNearMiss ? "." : ", not \(found.rawValue).")
        return .typeMismatch(JSON.self, .init(codingPath: path(to: node), debugDescription: reason))
    }
}

// MARK: Values

extension ValueDecoder {
    func bool(at node: Int) throws -> Bool {
        guard let value = raw(node).bool else { throw mismatch(at: node, expected: "true or false") }
        return value
    }

    func string(at node: Int) throws -> String {
        if node == 0, isCase {
            // An enum of plain strings: the case's name is all there is.
            _ = try children(of: 1, as: .object)
            nodes[1].wasRead = true
            return caseName.string
        }
        guard let value = raw(node).string else { throw mismatch(at: node, expected: "a string") }
        return value.string
    }

    @inline(__always)
    func integer<Integer: FixedWidthInteger>(at node: Int) throws -> Integer {
        guard kind(of: node) == .number, let value: Integer = Numeral.integer(text.unowned.slice(nodes[node].value))
        else {
            throw mismatch(at: node, expected: "a whole number from \(Integer.min) to \(Integer.max)")
        }
        return value
    }

    func real<Real: BinaryFloatingPoint & LosslessStringConvertible>(at node: Int) throws -> Real {
        guard kind(of: node) == .number, let value = Real(raw(node).text.string), value.isFinite else {
            throw mismatch(at: node, expected: "a number within the range of \(Real.self)")
        }
        return value
    }

    @inline(__always)
    func decode<Value: Decodable>(_ type: Value.Type, at node: Int) throws -> Value {
        if SpecialTypes.contains(type) { return try decode(special: type, at: node) }
        return try Value(from: NodeDecoder(decoder: self, node: node))
    }

    @inline(never)
    private func decode<Value>(special type: Value.Type, at node: Int) throws -> Value {
        // A cast would search the runtime's metadata.
        type == JSON.self ? unsafeBitCast(JSON(raw(node)), to: type) : try specialValue(type, at: node) as! Value
    }

    private func specialValue(_ type: Any.Type, at node: Int) throws -> Any {
        func text(_ expected: String, _ read: (Bytes) -> Any?) throws -> Any {
            guard let value = raw(node).string.flatMap(read) else { throw mismatch(at: node, expected: expected) }
            return value
        }
        if type == RawJSON.self { return raw(node) }
        if type == Bytes.self { return try text("a string") { $0 } }
        if type == Date.self {
            return try text("an RFC 3339 string such as \"2026-01-31T09:30:00Z\"") { Timestamp(rfc3339: $0)?.date }
        }
        if type == Data.self { return try text("a Base64 string") { Data(base64Encoded: $0.string) } }
        if type == URL.self { return try text("a string that holds a URL") { URL(string: $0.string) } }
        guard kind(of: node) == .number, nodes[node].value.count <= 200,
            let value = Decimal(string: raw(node).text.string)
        else { throw mismatch(at: node, expected: "a number within the range of Decimal") }
        return value
    }
}

/// These conformances let the two types stand in `Decodable` structs; only `ValueDecoder` can fill them.
extension RawJSON: Decodable {
    package init(from decoder: any Decoder) throws { self = try JSON(from: decoder).raw }
}

extension Bytes: Decodable {
    @usableFromInline package init(from decoder: any Decoder) throws { self.init(try String(from: decoder)) }
}
