import BusbarEngine
import BusbarJSON
import BusbarSystem
import Synchronization

/// All that the HTTP thread and the daemon's own share.
final class HTTPChannel: Sendable {
    enum Event: Sendable {
        case answer(HTTPAnswer, exchange: Int)
        case accessChanged
        /// The daemon is about to exit, and waits for the doorbell.
        case stop(Doorbell)
    }

    let queries: Mailbox<HTTPQuery>
    let events: Mailbox<Event>
    let replies = UnreadBytes(limit: 128 << 20)
    let streams = UnreadBytes(limit: 64 << 20)
    private let rights: Mutex<Access>

    /// `doorbell` is the daemon's.
    init(ringing doorbell: Doorbell, access: Access) throws(SystemError) {
        queries = Mailbox(doorbell: doorbell)
        events = Mailbox(doorbell: try Doorbell())
        rights = Mutex(access)
    }

    var access: Access { rights.withLock { $0 } }

    func enforce(_ access: Access) {
        rights.withLock { $0 = access }
        events.post(.accessChanged)
    }

    /// Gives the answers that have been posted a moment to leave.
    func finish() {
        guard let done = try? Doorbell() else { return }
        events.post(.stop(done))
        done.wait(.milliseconds(500))
    }
}

/// The memory that answers of one kind hold until their clients have taken them.
final class UnreadBytes: Sendable {
    private let limit: Int
    fileprivate let count = Atomic(0)

    init(limit: Int) {
        self.limit = limit
    }

    var isExceeded: Bool { count.load(ordering: .relaxed) > limit }
}

/// What the daemon's thread has answered. It counts as unread for as long as it lives.
final class HTTPAnswer: Sendable {
    let text: Bytes
    let account: UnreadBytes

    init(_ text: Bytes, in account: UnreadBytes) {
        self.text = text
        self.account = account
        account.count.add(text.count, ordering: .relaxed)
    }

    deinit {
        account.count.subtract(text.count, ordering: .relaxed)
    }
}
