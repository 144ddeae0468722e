import BusbarEngine
import BusbarJSON
import BusbarStore
import BusbarSystem

/// Ends the program with a message and one of the documented statuses.
package struct Exit: Error, CustomStringConvertible {
    package enum Status: Int32 {
        case failure = 1
        case usage = 2
        case noDaemon = 69
        case syncFailed = 74
        case configuration = 78
    }

    package let status: Status
    package let description: String

    package init(_ status: Status, _ description: String) {
        self.status = status
        self.description = description
    }

    /// What a program of that name writes to standard error as it ends.
    package func text(from program: String) -> String {
        let lines = description.split(separator: "\n").map { String($0).printable }
        let prefix = LogLevel.error.journalPrefix ?? ""
        return lines.isEmpty ? "" : "\(prefix)\(program): \(lines.joined(separator: "\n" + prefix))\n"
    }

    /// The way to end for any error.
    package init(_ error: any Error) {
        self = error as? Exit ?? Exit((error as? StoreError)?.kind == .inDoubt ? .syncFailed : .failure, "\(error)")
    }
}
