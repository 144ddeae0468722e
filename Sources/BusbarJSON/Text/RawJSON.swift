/// One valid JSON value, kept as its text and taken apart only as far as someone asks.
package struct RawJSON: Sendable {
    package enum Kind: String {
        case null
        case bool = "true or false"
        case number = "a number"
        case string = "a string"
        case array = "an array"
        case object = "an object"
    }

    /// The text, with no space around it.
    package let text: Bytes

    package static var null: RawJSON { RawJSON(trusted: "null") }
    package static var emptyObject: RawJSON { RawJSON(trusted: "{}") }

    /// Wraps text that has been scanned, or that our own writer made.
    package init(trusted text: Bytes) {
        self.text = text
    }

    package init(validating text: Bytes, depthLimit: Int = 256) throws(JSONError) {
        var scanner = Scanner(text, depthLimit: depthLimit)
        self = try scanner.document()
    }

    package var kind: Kind { text.kind(at: 0) }

    /// A string's text, without quotes and escapes.
    package var string: Bytes? {
        kind == .string ? text.slice(1..<text.count - 1).unescaped() : nil
    }

    package var bool: Bool? {
        kind == .bool ? text[0] == UInt8(ascii: "t") : nil
    }

    /// The number, if it is whole and fits, however it is spelled.
    package var integer: Int64? {
        kind == .number ? Numeral.integer(text) : nil
    }

    /// An object's members in the order written, repeats included.
    package var members: Members { Members(children: Children(text, of: .object)) }

    package var elements: Elements { Elements(children: Children(text, of: .array)) }

    /// An object's first member of that name, unless it is `null`.
    package subscript(name: Bytes) -> RawJSON? {
        for member in Children(text.unowned, of: .object) where text.unowned.slice(member.name).unescaped() == name {
            return text.kind(at: member.value.lowerBound) == .null ? nil : RawJSON(trusted: text.slice(member.value))
        }
        return nil
    }

    /// A name that two of an object's own members have.
    package var repeatedName: Bytes? {
        guard text.contains(UInt8(ascii: ",")) else { return nil }
        var seen = Set<Bytes>()
        return members.first { !seen.insert($0.name).inserted }?.name
    }

    /// Whether two texts stand for equal values, whatever their spacing, escapes, member order and numbers' spelling.
    package func isEquivalent(to other: RawJSON) -> Bool {
        text == other.text
            || !RawJSON(trusted: text.unowned).plainlyDiffers(from: RawJSON(trusted: other.text.unowned))
                && JSON(self) == JSON(other)
    }

    /// Whether the first place at which the texts part shows that the values do. Mostly it does, and that takes no
    /// tree.
    private func plainlyDiffers(from other: RawJSON) -> Bool {
        guard kind == other.kind else { return true }
        switch kind {
        case .null: return false
        case .bool: return bool != other.bool
        case .string: return string != other.string
        case .number: return integer != other.integer
        case .array:
            return zip(elements, other.elements).first { $0.text != $1.text }.map { $0.plainlyDiffers(from: $1) }
                ?? false
        case .object:
            var (mine, theirs) = (Children(text, of: .object), Children(other.text, of: .object))
            while let one = mine.next(), let two = theirs.next() {
                let (name, value) = (text.slice(one.name), RawJSON(trusted: text.slice(one.value)))
                guard value.text != other.text.slice(two.value) else { continue }
                guard name == other.text.slice(two.name), !mine.mayYetHave(name), !theirs.mayYetHave(name) else {
                    return false
                }
                return value.plainlyDiffers(from: RawJSON(trusted: other.text.slice(two.value)))
            }
            return false
        }
    }

    /// The same value with no white space outside strings.
    package func compacted() -> RawJSON {
        guard text.contains(where: \.isJSONSpace) else { return RawJSON(trusted: text.detached()) }
        var result = Buffer(capacity: text.count)
        var offset = 0
        while offset < text.count {
            let end = text[offset] == UInt8(ascii: "\"") ? text.endOfString(at: offset) : offset + 1
            if !text[offset].isJSONSpace { result.append(text.slice(offset..<end)) }
            offset = end
        }
        return RawJSON(trusted: result.bytes())
    }
}
