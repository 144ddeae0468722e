import BusbarSystem

/// A line on standard error that shows how far some work has come, if that is a terminal.
final class Progress {
    private let isShown = File.standardError.takesEscapes
    private var nextDrawing = Deadline(after: .milliseconds(200))
    private var isDrawn = false

    /// Without a total there is only the label.
    func show(_ label: @autoclosure () -> String, done: Int64 = 0, of total: Int64? = nil) {
        guard isShown, nextDrawing.hasPassed else { return }
        nextDrawing = Deadline(after: .milliseconds(100))
        isDrawn = true
        var bar = ""
        if let total, total > 0 {
            let percent = Int(min(done * 100 / total, 100))
            let (filled, empty) = (String(repeating: "#", count: percent / 4), 25 - percent / 4)
            bar = "[\(filled)\(String(repeating: "-", count: empty))] \(percent)% "
        }
        try? File.standardError.write("\r\u{1B}[K\(bar)\(label())")
    }

    /// Makes way for other output.
    func clear() {
        if exchange(&isDrawn, with: false) { try? File.standardError.write("\r\u{1B}[K") }
    }
}
