import BusbarJSON

/// Member names and array indexes that lead into a value, such as `racks.1.id`.
package struct ValuePath: Equatable, Sendable {
    private struct Step: Equatable {
        let name: Bytes
        /// Set if the name is digits.
        let index: Int?
    }

    private let steps: [Step]
    /// As it was written, with its root.
    let text: String

    /// Reads `ROOT` or `ROOT.PATH`, in which `\.` is a dot of a name.
    package init?(_ text: String, root: String) {
        var names: [[UInt8]] = [[]]
        for byte in text.utf8 {
            if byte != UInt8(ascii: ".") {
                names[names.count - 1].append(byte)
            } else if names[names.count - 1].last == UInt8(ascii: "\\") {
                names[names.count - 1] = names[names.count - 1].dropLast() + [byte]
            } else {
                names.append([])
            }
        }
        guard names[0].elementsEqual(root.utf8), !names.contains(where: \.isEmpty) else { return nil }
        self.text = text
        steps = names.dropFirst().map {
            Step(name: Bytes($0), index: $0.allSatisfy(\.isDigit) ? Int(Bytes($0).string) : nil)
        }
    }

    /// The path to one member, whatever its name.
    package init(member name: String) {
        text = name.quoted
        steps = [Step(name: Bytes(name), index: nil)]
    }

    package var isRoot: Bool { steps.isEmpty }

    /// Of two members with one name the later counts, as it does in a stored value.
    func value(in root: RawJSON) -> RawJSON? {
        var value = root
        for step in steps {
            let element =
                value.kind == .array ? step.index.flatMap { value.elements.dropFirst($0).first { _ in true } } : nil
            guard let next = element ?? value.lastMember(named: step.name) else { return nil }
            value = next
        }
        return value
    }
}

extension RawJSON {
    /// A string's text, or a whole number's digits.
    var templateText: Bytes? {
        guard kind == .number else { return string }
        if let integer { return Buffer.build { $0.append(decimal: integer) } }
        return text.dropFirst().allSatisfy(\.isDigit) ? text : nil
    }
}
