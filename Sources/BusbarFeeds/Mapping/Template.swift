import BusbarJSON
import BusbarProtocol

/// Text with placeholders for the parts of a message, such as `tank/{body.header.id}`.
package struct Template: Equatable, Sendable {
    enum Part: Equatable {
        case literal(Bytes)
        case topic
        case frame(Int)
        case body(ValuePath)
        case sequence
        case received
        case item(ValuePath)
        case index
    }

    /// Why a template cannot work. It follows the name of the setting.
    package struct Malformed: Error {
        package let predicate: String
    }

    /// What a feed has for its templates to use.
    package struct Scope {
        let hasItems: Bool
        let hasSequence: Bool
        let isStructured: Bool

        package init(hasItems: Bool, hasSequence: Bool, isStructured: Bool) {
            self.hasItems = hasItems
            self.hasSequence = hasSequence
            self.isStructured = isStructured
        }
    }

    private let parts: [Part]

    /// No key, id, command or meta is longer.
    private static let longest = Limit.metaBytes

    package static let topic = Template(parts: [.topic])

    private init(parts: [Part]) {
        self.parts = parts
    }

    package init(_ text: String, in scope: Scope) throws(Malformed) {
        var parts: [Part] = []
        var literal: [UInt8] = []
        var rest = Array(text.utf8)[...]
        while let byte = rest.popFirst() {
            guard byte == UInt8(ascii: "{") || byte == UInt8(ascii: "}"), rest.first != byte else {
                literal.append(byte == UInt8(ascii: "{") || byte == UInt8(ascii: "}") ? rest.removeFirst() : byte)
                continue
            }
            guard byte == UInt8(ascii: "{"), let end = rest.firstIndex(of: UInt8(ascii: "}")) else {
                throw Malformed(predicate: "has a brace without its partner. Write {{ or }} for a brace of the text.")
            }
            if !literal.isEmpty { parts.append(.literal(Bytes(exchange(&literal, with: [])))) }
            parts.append(try Self.placeholder(Bytes(Array(rest[..<end])).string, in: scope))
            rest = rest[(end + 1)...]
        }
        self.parts = parts + (literal.isEmpty ? [] : [.literal(Bytes(literal))])
    }

    /// The value of one member of the item, or without `each` of the body.
    package init(member name: String) {
        parts = [.item(ValuePath(member: name))]
    }

    private static func placeholder(_ name: String, in scope: Scope) throws(Malformed) -> Part {
        func require(_ condition: Bool, _ need: String) throws(Malformed) {
            if !condition { throw Malformed(predicate: "has {\(name)}, which needs \(need).") }
        }
        if let path = ValuePath(name, root: "body") {
            try require(path.isRoot || scope.isStructured, "a format whose bodies have parts")
            return .body(path)
        }
        if name.hasPrefix("frames."), let index = Int(name.dropFirst("frames.".count)), Framing.frames.contains(index) {
            return .frame(index)
        }
        let plain: [String: Part] = ["topic": .topic, "sequence": .sequence, "received": .received, "index": .index]
        guard let part = plain[name] ?? ValuePath(name, root: "item").map(Part.item) else {
            throw Malformed(
                predicate:
                    "has {\(name)}, which is none of {topic}, {frames.N}, {body.PATH}, {sequence}, {received}, {item.PATH} and {index}."
            )
        }
        try require(part != .sequence || scope.hasSequence, "the setting sequence")
        try require(!part.isOfItem || scope.hasItems, "the setting each")
        return part
    }

    /// Its text, if it has no placeholder.
    package var constant: Bytes? { parts.allSatisfy { $0.text != nil } ? example : nil }

    /// Its text with one letter for each placeholder. If that is no good as a key or a name, nothing is.
    package var example: Bytes { parts.reduce(Bytes()) { $0 + ($1.text ?? "x") } }

    /// The text before its first placeholder.
    package var prefix: Bytes { parts.first?.text ?? Bytes() }

    /// Whether it differs from one element of a message to the next.
    package var usesItem: Bool { parts.contains(where: \.isOfItem) }

    /// The template with all but its item's parts filled in, so that a body is searched once for all its elements.
    func filled(from message: FeedMessage) throws(Fault) -> Template {
        Template(
            parts: try parts.map { part throws(Fault) in
                part.isOfItem ? part : .literal(try Self.text(of: part, in: message, item: .null, index: 0))
            })
    }

    func text(for message: FeedMessage, item: RawJSON, index: Int) throws(Fault) -> Bytes {
        if parts.count == 1 { return try Self.text(of: parts[0], in: message, item: item, index: index) }
        return try Buffer.build { text throws(Fault) in
            for part in parts { text.append(try Self.text(of: part, in: message, item: item, index: index)) }
        }
    }

    /// What is too long for any use is cut to just past that, and so is still refused.
    private static func text(of part: Part, in message: FeedMessage, item: RawJSON, index: Int) throws(Fault) -> Bytes {
        let text: Bytes
        switch part {
        case .literal(let literal): text = literal
        case .topic: text = message.topic
        case .received: text = Buffer.build { $0.append(message.received) }
        case .index: text = Buffer.build { $0.append(decimal: Int64(index)) }
        case .body(let path): text = try value(at: path, in: message.body)
        case .item(let path): text = try value(at: path, in: item)
        case .frame(let number): text = try Framing(frame: number, cut: .never).body(in: message.frames)
        case .sequence:
            guard let number = message.sequence else { throw Fault(.badRequest, "The sequence number cannot be read.") }
            text = Buffer.build { $0.append(decimal: number, width: 1) }
        }
        return text.count > longest ? text.slice(0..<longest + 1) : text
    }

    private static func value(at path: ValuePath, in root: RawJSON) throws(Fault) -> Bytes {
        guard let value = path.value(in: root) else { throw Fault(.badRequest, "The message has no \(path.text).") }
        guard let text = value.templateText else {
            throw Fault(.badRequest, "\(path.text) must be a string or a whole number.")
        }
        return text
    }
}

extension Template.Part {
    fileprivate var text: Bytes? { if case .literal(let text) = self { text } else { nil } }

    fileprivate var isOfItem: Bool {
        switch self {
        case .item, .index: true
        default: false
        }
    }
}

/// A message whose body has been decoded.
struct FeedMessage {
    let frames: [Bytes]
    let topic: Bytes
    let body: RawJSON
    let sequence: UInt64?
    let received: Timestamp
}

extension RawJSON {
    /// A string's text, or a whole number's digits.
    var templateText: Bytes? {
        guard kind == .number else { return string }
        if let integer { return Buffer.build { $0.append(decimal: integer) } }
        return text.dropFirst().allSatisfy(\.isDigit) ? text : nil
    }
}
