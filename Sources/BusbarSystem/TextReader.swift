import BusbarJSON
import CBusbarLinux
import Glibc

/// Reads a text file as people save it, in UTF-8 or UTF-16 and with or without a byte order mark, and yields UTF-8.
package struct TextReader {
    private enum Encoding {
        case utf8
        case other(name: String)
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
        return Buffer.build { text in
            while !reader.undecoded.isEmpty { text.append(reader.decode(isAtEnd: true)) }
        }
    }

    /// The next piece of text. None means the end.
    package mutating func read() throws(SystemError) -> Bytes {
        while true {
            if encoding != nil, case let rest = decode(isAtEnd: false), !rest.isEmpty { return rest }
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
        guard case .other(let name) = encoding, let converter = iconv_open("UTF-8", name),
            Int(bitPattern: converter) != -1
        else { return exchange(&undecoded, with: Bytes()) }
        defer { iconv_close(converter) }
        var input = undecoded.map { CChar(bitPattern: $0) }
        var inputLeft = input.count
        var output = [CChar](repeating: 0, count: 2 * input.count)
        var outputLeft = output.count
        let failure = input.withUnsafeMutableBufferPointer { input in
            output.withUnsafeMutableBufferPointer { output in
                var source = input.baseAddress
                var target = output.baseAddress
                return iconv(converter, &source, &inputLeft, &target, &outputLeft) == -1 ? errno : 0
            }
        }
        let text = Bytes(output.dropLast(outputLeft).map { UInt8(bitPattern: $0) })
        undecoded = undecoded.slice(from: input.count - inputLeft)
        guard failure == EILSEQ || failure != 0 && isAtEnd else { return text }
        // Half a character stays an error for the parser to report, rather than becoming U+FFFD in someone's data.
        undecoded = undecoded.slice(from: min(2, undecoded.count))
        return text + Bytes([0xFF])
    }

    /// Goes by the byte order mark. Without one, a NUL beside the first character, which is ASCII, gives UTF-16 away.
    private mutating func detectEncoding() {
        let marks: [(Bytes, Encoding)] = [
            ("\u{FEFF}", .utf8), (Bytes([0xFF, 0xFE]), .other(name: "UTF-16LE")),
            (Bytes([0xFE, 0xFF]), .other(name: "UTF-16BE")),
        ]
        if let (mark, marked) = marks.first(where: { undecoded.hasPrefix($0.0) }) {
            encoding = marked
            undecoded = undecoded.slice(from: mark.count)
        } else if undecoded.count >= 2, (undecoded[0] == 0) != (undecoded[1] == 0) {
            encoding = .other(name: undecoded[0] == 0 ? "UTF-16BE" : "UTF-16LE")
        } else {
            encoding = .utf8
        }
    }
}
