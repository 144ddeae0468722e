import BusbarJSON

/// Reads a text file as people save it, in UTF-8 or UTF-16 and with or without a byte order mark, and yields UTF-8.
package struct TextReader {
    private enum Encoding {
        case utf8
        case utf16(isBigEndian: Bool)
    }

    private let file: File
    private var encoding: Encoding?
    private var undecoded = Bytes()
    /// How much of the file has been read.
    package private(set) var offset: Int64 = 0

    package init(_ file: File) {
        self.file = file
    }

    /// The whole text of a file of at most `limit` bytes.
    package static func contents(of path: String, limit: Int) throws(SystemError) -> Bytes {
        var reader = TextReader(try File(reading: path))
        reader.undecoded = try reader.file.readAll(limit: limit)
        return reader.decode(isAtEnd: true)
    }

    /// The next piece of text. None means the end.
    package mutating func read() throws(SystemError) -> Bytes {
        while true {
            let chunk = try file.read()
            offset += Int64(chunk.count)
            undecoded = undecoded.isEmpty ? chunk : undecoded + chunk
            let text = decode(isAtEnd: chunk.isEmpty)
            if !text.isEmpty || chunk.isEmpty { return text }
        }
    }

    private mutating func decode(isAtEnd: Bool) -> Bytes {
        if encoding == nil {
            guard undecoded.count >= 3 || isAtEnd else { return Bytes() }
            detectEncoding()
        }
        guard case .utf16(let isBigEndian) = encoding else { return exchange(&undecoded, with: Bytes()) }
        var units = stride(from: 0, to: undecoded.count - 1, by: 2).map { offset in
            UInt16(undecoded[offset + (isBigEndian ? 0 : 1)]) << 8 | UInt16(undecoded[offset + (isBigEndian ? 1 : 0)])
        }
        if !isAtEnd, let last = units.last, UTF16.isLeadSurrogate(last) { units.removeLast() }
        undecoded = undecoded.slice(from: units.count * 2)
        return Buffer.build { text in
            var (decoder, input) = (UTF16(), units.makeIterator())
            while true {
                switch decoder.decode(&input) {
                case .scalarValue(let scalar): UTF8.encode(scalar) { text.append($0) }
                // Half a character stays an error for the parser to report, rather than becoming U+FFFD in someone's
                // data.
                case .error: text.append(0xFF)
                case .emptyInput: return
                }
            }
        }
    }

    /// Goes by the byte order mark. Without one, a NUL beside the first character, which is ASCII, gives UTF-16 away.
    private mutating func detectEncoding() {
        let marks: [(Bytes, Encoding)] = [
            ("\u{FEFF}", .utf8), (Bytes([0xFF, 0xFE]), .utf16(isBigEndian: false)),
            (Bytes([0xFE, 0xFF]), .utf16(isBigEndian: true)),
        ]
        if let (mark, marked) = marks.first(where: { undecoded.hasPrefix($0.0) }) {
            (encoding, undecoded) = (marked, undecoded.slice(from: mark.count))
        } else if undecoded.count >= 2, (undecoded[0] == 0) != (undecoded[1] == 0) {
            encoding = .utf16(isBigEndian: undecoded[0] == 0)
        } else {
            encoding = .utf8
        }
    }
}
