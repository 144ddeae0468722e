/// Member names and array indexes that lead into a value, such as `racks.1.id`.
package struct ValuePath: Equatable, Sendable {
    private struct Step: Equatable {
        let name: Bytes
        /// Set if the name is digits.
        let index: Int?

        init(_ name: [UInt8]) {
            self.name = Bytes(name)
            index = name.allSatisfy(\.isDigit) ? Int(self.name.string) : nil
        }
    }

    private let steps: [Step]
    /// As it was written, with any root.
    package let text: String

    package static let expectation =
        #"names and array indexes joined by dots, with \. for a dot and \\ for a backslash"#

    package init?(_ text: String) {
        var names: [[UInt8]] = [[]]
        var isEscaped = false
        for byte in text.utf8 {
            let isSpecial = byte == UInt8(ascii: ".") || byte == UInt8(ascii: "\\")
            if isEscaped || !isSpecial {
                guard isSpecial || !isEscaped else { return nil }
                names[names.count - 1].append(byte)
                isEscaped = false
            } else if byte == UInt8(ascii: ".") {
                names.append([])
            } else {
                isEscaped = true
            }
        }
        guard !isEscaped, !names.contains(where: \.isEmpty) else { return nil }
        self.text = text
        steps = names.map(Step.init)
    }

    /// Reads `ROOT` or `ROOT.PATH`.
    package init?(_ text: String, root: String) {
        guard let whole = ValuePath(text), whole.steps[0].name == Bytes(root) else { return nil }
        self.text = text
        steps = Array(whole.steps.dropFirst())
    }

    /// The path to one member, whatever its name.
    package init(member name: String) {
        text = name.quoted
        steps = [Step(Array(name.utf8))]
    }

    /// A member's name as a path spells it.
    package static func escaping(_ name: String) -> String {
        String(name.unicodeScalars.flatMap { $0 == "." || $0 == "\\" ? ["\\", Character($0)] : [Character($0)] })
    }

    package var isRoot: Bool { steps.isEmpty }

    package static func == (left: ValuePath, right: ValuePath) -> Bool { left.steps == right.steps }

    /// Of two members with one name the later counts, as it does in a stored value.
    package func value(in root: RawJSON) -> RawJSON? {
        var found: Range<Int>?
        _ = steps.withUnsafeBufferPointer { Self.follow($0, from: 0, in: root.text.unowned, at: 0, found: &found) }
        return found.map { RawJSON(trusted: root.text.slice($0)) }
    }

    /// Passes once over the value that begins at `start`, and returns where that ends.
    private static func follow(
        _ steps: UnsafeBufferPointer<Step>, from step: Int, in text: Bytes, at start: Int, found: inout Range<Int>?
    ) -> Int {
        let isObject = text[start] == UInt8(ascii: "{")
        guard step < steps.count, isObject || text[start] == UInt8(ascii: "[") else {
            let end = text.endOfValue(at: start)
            if step == steps.count { found = start..<end }
            return end
        }
        let (name, index) = (steps[step].name.unowned, steps[step].index)
        var (offset, count) = (start &+ 1, 0)
        while true {
            while text[offset] == UInt8(ascii: ",") || text[offset].isJSONSpace { offset &+= 1 }
            guard text[offset] | 0x20 != UInt8(ascii: "}") else { return offset &+ 1 }
            var isWanted = count == index
            count &+= 1
            if isObject {
                var end = text.endOfPlainText(from: offset &+ 1)
                if text[end] == UInt8(ascii: "\"") {
                    isWanted = text.slice(offset &+ 1..<end) == name
                } else {
                    end = text.endOfString(at: offset) &- 1
                    isWanted = text.slice(offset &+ 1..<end).unescaped() == name
                }
                offset = end &+ 1
                while text[offset] == UInt8(ascii: ":") || text[offset].isJSONSpace { offset &+= 1 }
            }
            if isWanted { found = nil }
            offset =
                isWanted
                ? follow(steps, from: step &+ 1, in: text, at: offset, found: &found) : text.endOfValue(at: offset)
        }
    }
}
