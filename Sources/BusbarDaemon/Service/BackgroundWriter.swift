import BusbarJSON
import BusbarSystem
import Synchronization

/// Makes writes that can block, to a log's pipe or the service manager, on a thread of its own.
final class BackgroundWriter: Sendable {
    private let messages: Mailbox<String>
    private let waitingBytes = Atomic(0)
    private let limit: Int

    /// Past `limit` bytes that wait, further messages are refused.
    init(name: String, limit: Int, write: @escaping @Sendable (String) -> Void) throws(SystemError) {
        messages = Mailbox(doorbell: try Doorbell())
        self.limit = limit
        startThread(named: name) { [self] in
            while true {
                for message in messages.wait(nil) {
                    write(message)
                    waitingBytes.subtract(message.utf8.count, ordering: .releasing)
                }
            }
        }
    }

    var isIdle: Bool { waitingBytes.load(ordering: .acquiring) == 0 }

    /// Returns whether there was room for it.
    @discardableResult
    func post(_ message: String) -> Bool {
        guard waitingBytes.load(ordering: .relaxed) < limit else { return false }
        waitingBytes.add(message.utf8.count, ordering: .relaxed)
        messages.post(message)
        return true
    }

    /// Gives what is waiting a moment to be written, before the process ends.
    func flush() {
        let limit = Deadline(after: .milliseconds(200))
        while !isIdle, !limit.hasPassed { SystemClock.sleep(.milliseconds(1)) }
    }
}
