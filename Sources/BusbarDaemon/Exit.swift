import BusbarStore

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

    /// The way to end for any error.
    package init(_ error: any Error) {
        self = error as? Exit ?? Exit((error as? StoreError)?.kind == .inDoubt ? .syncFailed : .failure, "\(error)")
    }
}
