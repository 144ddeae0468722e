import BusbarJSON
import BusbarSystem
import CBusbarLinux
import Glibc

/// Standard output: JSON lines for programs, or tables and colour for people.
struct Output: Sendable {
    enum Style: String {
        case plain = "0"
        case bold = "1"
        case dim = "2"
        case red = "31"
        case green = "32"
        case yellow = "33"
        case cyan = "36"
    }

    let isJSON: Bool
    /// Whether the work goes on when nobody reads the output any more, because printing is not its point.
    var outlivesReader = false
    private let hasColour: Bool

    init(_ input: Input) {
        isJSON = input.has(.json) || !File.standardOutput.isTerminal
        hasColour = !isJSON && environmentVariable("NO_COLOR") == nil && File.standardOutput.takesEscapes
    }

    /// Writes text that is ours, or has been through `paint`. When the reader has gone, the program ends quietly.
    func line(_ text: String) {
        do {
            try File.standardOutput.write(text + "\n")
        } catch {
            if error.code == EPIPE, outlivesReader { return }
            if error.code != EPIPE { note(error.description) }
            _exit(error.code == EPIPE ? 0 : 1)
        }
    }

    /// Ends the program once nobody reads the output any more, even if there is nothing to write.
    func endWithReader() {
        startThread(named: "output") {
            while !File.standardOutput.hasLostReader(within: nil) {}
            _exit(0)
        }
    }

    /// Waits until the reader of a pipe has taken all that was written. If it goes first, the program ends.
    func awaitDelivery() async {
        if await !isDelivered() { _exit(0) }
    }

    /// Waits until the reader of a pipe has taken all that was written, unless the task is cancelled first.
    func isDelivered() async -> Bool {
        while File.standardOutput.hasUnreadBytes {
            guard (try? await Task.sleep(for: .milliseconds(2))) != nil else {
                return !File.standardOutput.hasUnreadBytes && !File.standardOutput.isSocket
            }
        }
        // A socket that is closed drops what it had not read.
        return !File.standardOutput.isSocket || !File.standardOutput.hasLostReader(within: .zero)
    }

    /// The escapes that keep a terminal safe are JSON's own, so the value is the same.
    func json(_ values: [JSON]) {
        if !values.isEmpty { line(values.map(\.description.printable).joined(separator: "\n")) }
    }

    /// Writes to standard error.
    func note(_ text: String) {
        try? File.standardError.write(text.printable + "\n")
    }

    /// Anyone's text, made safe for a terminal.
    func paint(_ text: String, _ style: Style = .plain) -> String {
        hasColour && style != .plain ? "\u{1B}[\(style.rawValue)m\(text.printable)\u{1B}[0m" : text.printable
    }

    func indented(_ value: JSON) -> String {
        value.indented().split(separator: "\n").map { paint(String($0)) }.joined(separator: "\n")
    }

    /// Columns in line, with those of numbers flush right.
    func table(_ header: [String], _ rows: [[String]]) -> String {
        let cells = ([header] + rows).map { $0.map(\.printable) }
        let widths = header.indices.map { column in cells.map { $0[column].width }.max() ?? 0 }
        let isNumeric = header.indices.map { column in !rows.isEmpty && rows.allSatisfy { Double($0[column]) != nil } }
        let lines = cells.map { row in
            header.indices.map { column in
                let padding = String(repeating: " ", count: widths[column] - row[column].width)
                return isNumeric[column]
                    ? padding + row[column] : row[column] + (column == header.count - 1 ? "" : padding)
            }.joined(separator: "  ")
        }
        return ([paint(lines[0], .bold)] + lines.dropFirst()).joined(separator: "\n")
    }
}

extension String {
    /// The columns that it takes in a terminal.
    fileprivate var width: Int {
        let former = uselocale(Self.unicodeLocale)
        defer { uselocale(former) }
        return unicodeScalars.reduce(0) { $0 + abs(Int(wcwidth(wchar_t($1.value)))) }
    }

    /// A locale never changes once it is made.
    private nonisolated(unsafe) static let unicodeLocale = newlocale(1 << LC_CTYPE, "C.UTF-8", nil)
}

extension File {
    /// Whether it is a terminal that can show colour and move its cursor.
    var takesEscapes: Bool { isTerminal && environmentVariable("TERM") != "dumb" }
}

extension JSON {
    /// A member for a table's cell: a string without its quotes, and nothing if it is absent.
    func cell(_ name: String) -> String { self[name].map { $0.string ?? $0.description } ?? "" }
}

extension Double {
    /// With so many digits after the point.
    func text(places: Int) -> String {
        let scale = (0..<places).reduce(1) { scale, _ in scale * 10 }
        guard let scaled = Int(exactly: (self * Double(scale)).rounded()), scaled >= 0 else { return description }
        return "\(scaled / scale)" + (places == 0 ? "" : "." + String(scale + scaled % scale).dropFirst())
    }
}
