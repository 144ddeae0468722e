/// Finds where the members of an object, or the elements of an array, lie in valid text.
package struct Children: Sequence, IteratorProtocol {
    fileprivate let text: Bytes
    private let isObject: Bool
    private var offset: Int

    /// Yields nothing if the value at `start` is of another kind.
    @inline(__always)
    package init(_ text: Bytes, at start: Int = 0, of kind: RawJSON.Kind) {
        self.text = text
        self.isObject = kind == .object
        self.offset = text.kind(at: start) == kind ? start + 1 : text.count
    }

    /// The inside of the name's quotes, which is empty in an array, and the value.
    @inline(__always)
    package mutating func next() -> (name: Range<Int>, value: Range<Int>)? {
        while offset < text.count, text[offset].isJSONSpace || text[offset] == UInt8(ascii: ",") { offset &+= 1 }
        guard offset < text.count, text[offset] | 0x20 != UInt8(ascii: "}") else { return nil }
        var name = 0..<0
        if isObject {
            let end = text.endOfString(at: offset)
            name = offset &+ 1..<end &- 1
            offset = end
            while text[offset].isJSONSpace || text[offset] == UInt8(ascii: ":") { offset &+= 1 }
        }
        let start = offset
        offset = text.endOfValue(at: start)
        return (name, start..<offset)
    }

    /// Goes through the rest of an object for a member whose name, as written, stands for the same text.
    mutating func mayYetHave(_ name: Bytes) -> Bool {
        while let member = next() {
            if text.slice(member.name).unescaped() == name.unescaped() { return true }
        }
        return false
    }
}

/// These are named, since another module could step through `some Sequence` only by way of the runtime.
extension RawJSON {
    package struct Members: Sequence, IteratorProtocol {
        var children: Children

        package mutating func next() -> (name: Bytes, value: RawJSON)? {
            guard let (name, value) = children.next() else { return nil }
            return (children.text.slice(name).unescaped(), RawJSON(trusted: children.text.slice(value)))
        }
    }

    package struct Elements: Sequence, IteratorProtocol {
        var children: Children

        package mutating func next() -> RawJSON? {
            guard let (_, value) = children.next() else { return nil }
            return RawJSON(trusted: children.text.slice(value))
        }
    }
}

extension Bytes {
    @inline(__always)
    package func kind(at offset: Int) -> RawJSON.Kind {
        switch self[offset] {
        case UInt8(ascii: "{"): .object
        case UInt8(ascii: "["): .array
        case UInt8(ascii: "\""): .string
        case UInt8(ascii: "n"): .null
        case UInt8(ascii: "t"), UInt8(ascii: "f"): .bool
        default: .number
        }
    }

    /// The offset after the string whose opening quote is at `start`.
    @inline(__always)
    func endOfString(at start: Int) -> Int {
        let end = endOfPlainText(from: start &+ 1)
        return self[end] == UInt8(ascii: "\"") ? end &+ 1 : endOfString(resumingAt: end)
    }

    @inline(never)
    private func endOfString(resumingAt start: Int) -> Int {
        var offset = start
        while true {
            offset = endOfPlainText(from: offset)
            if self[offset] == UInt8(ascii: "\"") { return offset &+ 1 }
            offset &+= self[offset] == UInt8(ascii: "\\") ? 2 : 1
        }
    }

    func endOfValue(at start: Int) -> Int {
        guard self[start] != UInt8(ascii: "\"") else { return endOfString(at: start) }
        var offset = start
        var depth = 0
        while offset < count, self[offset].isDigit { offset &+= 1 }
        while offset < count {
            switch self[offset] {
            case UInt8(ascii: "\""):
                offset = endOfString(at: offset)
                continue
            case UInt8(ascii: "{"), UInt8(ascii: "["):
                depth &+= 1
            case UInt8(ascii: "}"), UInt8(ascii: "]"):
                if depth <= 1 { return offset &+ depth }
                depth &-= 1
            case UInt8(ascii: ","), 0...0x20:
                if depth == 0 { return offset }
            default:
                break
            }
            offset &+= 1
        }
        return offset
    }
}
