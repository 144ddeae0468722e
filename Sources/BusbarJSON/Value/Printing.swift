extension JSON: CustomStringConvertible {
    /// The value as JSON text on one line.
    public var description: String { raw.text.string }

    package var raw: RawJSON { RawJSON(trusted: Buffer.build { $0.append(value: self) }) }

    /// A text that equal values share and others do not, for digests. Stored digests depend on it.
    package var canonicalText: Bytes { Buffer.build { appendCanonicalText(to: &$0) } }

    private func appendCanonicalText(to text: inout Buffer) {
        switch self {
        case .number(let number):
            text.append(text: number.description.lend(to: Numeral.init).canonicalText)
        case .array(let elements):
            text.append("[")
            for element in elements { element.appendCanonicalText(to: &text) }
        case .object(let object):
            text.append("{")
            for member in object.sorted(by: { $0.name.utf8.lexicographicallyPrecedes($1.name.utf8) }) {
                text.append(quoted: member.name)
                member.value.appendCanonicalText(to: &text)
            }
        default:
            text.append(value: self)
        }
        text.append(";")
    }

    /// The value as text for people, with a member or element to a line.
    package func indented(sortingNames: Bool = false, margin: String = "") -> String {
        let inner = margin + "  "
        func block(_ open: String, _ lines: [String], _ close: String) -> String {
            open + "\n" + lines.map { inner + $0 }.joined(separator: ",\n") + "\n" + margin + close
        }
        switch self {
        case .array(let elements) where !elements.isEmpty:
            return block("[", elements.map { $0.indented(sortingNames: sortingNames, margin: inner) }, "]")
        case .object(let object) where !object.isEmpty:
            let members = sortingNames ? object.sorted { Bytes($0.name) < Bytes($1.name) } : Array(object)
            let lines = members.map {
                "\(JSON.string($0.name)): \($0.value.indented(sortingNames: sortingNames, margin: inner))"
            }
            return block("{", lines, "}")
        default:
            return description
        }
    }
}

extension Buffer {
    package mutating func append(value: JSON) {
        switch value {
        case .null: append("null")
        case .bool(let value): append(value ? "true" : "false")
        case .number(let value): append(text: value.description)
        case .string(let value): append(quoted: value)
        case .array(let elements):
            append("[")
            for value in elements {
                element()
                append(value: value)
            }
            append("]")
        case .object(let object):
            if let written = object.written { return written.append(to: &self) }
            append("{")
            for (place, member) in object.enumerated() {
                if place > 0 { append(",") }
                append(quoted: member.name)
                append(":")
                append(value: member.value)
            }
            append("}")
        }
    }
}
