import BusbarClient
import BusbarDaemon
import BusbarProtocol
import BusbarSystem

/// The requests of a file, as the commands of one batch.
struct AtomicFile {
    let data: RawJSON
    /// The line that each command starts on.
    let lines: [Int]

    /// Throws at the first line that is not JSON, so that nothing is sent.
    init(_ file: File) throws {
        var requests = RequestFile(file)
        var (commands, lines): ([Bytes], [Int]) = ([], [])
        var size = 0
        while let entry = try requests.next() {
            func failure(_ message: String) -> Exit {
                Exit(.failure, "line \(entry.line): \(message.printable) Nothing was sent.")
            }
            let request: RawJSON
            do { request = try entry.request.get() } catch { throw failure(error.description) }
            if let name = ["id", "meta", "wait", "expires", "expires_ms"].first(where: { request[Bytes($0)] != nil }) {
                throw failure("With --atomic a command has no \(name) of its own. The flags give the batch's.")
            }
            size += request.text.count + 1
            guard commands.count < Limit.batchCommands, size <= Limit.bodyBytes else {
                throw failure("A batch has up to \(Limit.batchCommands) commands and \(Limit.bodyBytes) bytes.")
            }
            commands.append(request.text)
            lines.append(entry.line)
        }
        guard !commands.isEmpty else { throw Exit(.failure, "The file has no command.") }
        self.lines = lines
        let text = Buffer.build { text in
            text.append(#"{"commands":["#)
            for command in commands {
                text.element()
                text.append(command)
            }
            text.append("]}")
        }
        data = RawJSON(trusted: text)
    }
}
