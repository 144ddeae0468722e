import BusbarJSON
import BusbarProtocol
import BusbarSystem

/// Splits a file into requests: JSON Lines, or the elements of one JSON array, however it was saved.
struct RequestFile {
    struct Entry: Sendable {
        /// The line that it starts on.
        let line: Int
        let request: Result<RawJSON, Fault>
    }

    private enum Layout {
        case lines
        case array
        case afterArray
    }

    private var reader: TextReader
    private var chunk = Bytes()
    private var index = 0
    private var line = 1
    private var layout: Layout?

    init(_ file: File) {
        reader = TextReader(file)
    }

    var offset: Int64 { reader.offset }

    mutating func next() throws(SystemError) -> Entry? {
        while let start = try startOfNext() {
            let text = try request()
            // Files that were joined keep their byte order marks, and the last one's may stand alone.
            if text != "\u{FEFF}" { return Entry(line: start, request: Self.validate(text)) }
        }
        guard layout.take() == .array else { return nil }
        return Entry(line: line, request: .failure(Fault(.badJSON, "The file ends before its array is closed.")))
    }

    /// Moves on to the next request, and returns its line.
    private mutating func startOfNext() throws(SystemError) -> Int? {
        while let byte = try peek() {
            if byte.isJSONSpace || byte == 0x1A || layout == .array && byte == UInt8(ascii: ",") {
                take()
            } else if layout == nil || layout == .array && byte == UInt8(ascii: "]") {
                layout = layout == .array ? .afterArray : byte == UInt8(ascii: "[") ? .array : .lines
                if layout != .lines { take() }
            } else {
                return line
            }
        }
        return nil
    }

    private mutating func request() throws(SystemError) -> Bytes {
        guard layout != .array else { return try element() }
        let text = try restOfLine()
        // A brace alone on its line opens an indented request, as jq prints them.
        let isOpening = text.first == UInt8(ascii: "{") && text.dropFirst().allSatisfy(\.isJSONSpace)
        return isOpening ? try "{" + restOfObject() : text
    }

    private static func validate(_ text: Bytes) -> Result<RawJSON, Fault> {
        guard text.count <= Limit.frameBytes else {
            return .failure(Fault(.tooLarge, "The request has more than \(Limit.bodyBytes) bytes."))
        }
        return Result { () throws(JSONError) in try RawJSON(validating: text) }.mapError(Fault.init)
    }

    private mutating func peek() throws(SystemError) -> UInt8? {
        if index == chunk.count { (chunk, index) = (try reader.read(), 0) }
        return index < chunk.count ? chunk[index] : nil
    }

    private mutating func take() {
        if chunk[index] == 0x0A { line += 1 }
        index += 1
    }

    /// Up to the first byte that `ends`. What is past any limit is read and dropped.
    private mutating func read(until ends: (UInt8) -> Bool) throws(SystemError) -> Bytes {
        var text = Buffer()
        while let byte = try peek(), !ends(byte) {
            if text.count <= Limit.frameBytes { text.append(byte) }
            take()
        }
        return text.bytes()
    }

    /// A carriage return inside a request is only white space; after one, it ends the line, as on old Macs.
    private mutating func restOfLine() throws(SystemError) -> Bytes {
        var nesting = Nesting()
        let text = try read { $0 == 0x0A || nesting.isOutside(after: $0) && $0 == 0x0D }
        if try peek() == 0x0D {
            take()
            if try peek() != 0x0A { line += 1 }
        }
        return text
    }

    private mutating func restOfObject() throws(SystemError) -> Bytes {
        var nesting = Nesting()
        _ = nesting.isOutside(after: UInt8(ascii: "{"))
        var (isClosed, previous) = (false, UInt8(0))
        return try read { byte in
            defer { (isClosed, previous) = (nesting.isOutside(after: byte), byte) }
            // A brace at the margin starts the next request, so one that is never closed takes no others with it.
            return isClosed || previous == 0x0A && byte == UInt8(ascii: "{")
        }
    }

    private mutating func element() throws(SystemError) -> Bytes {
        var nesting = Nesting()
        return try read { byte in
            let wasOutside = nesting.isOutside
            _ = nesting.isOutside(after: byte)
            return wasOutside && (byte == UInt8(ascii: ",") || byte == UInt8(ascii: "]"))
        }
    }
}

/// Tracks whether a place in JSON text is inside a string or brackets.
private struct Nesting {
    private var depth = 0
    private var isInString = false
    private var isEscaped = false

    var isOutside: Bool { depth <= 0 && !isInString }

    mutating func isOutside(after byte: UInt8) -> Bool {
        if isEscaped {
            isEscaped = false
        } else if byte == UInt8(ascii: "\"") {
            isInString.toggle()
        } else if isInString {
            isEscaped = byte == UInt8(ascii: "\\")
        } else if byte | 0x20 == UInt8(ascii: "{") {
            depth += 1
        } else if byte | 0x20 == UInt8(ascii: "}") {
            depth -= 1
        }
        return isOutside
    }
}
