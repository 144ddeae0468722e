import BusbarJSON
import CBusbarLinux
import Glibc
import Synchronization

/// Wakes a thread that is waiting in `poll`, from any other thread or from a signal handler.
package final class Doorbell: Sendable {
    package let descriptor: Int32

    package init() throws(SystemError) {
        descriptor = try system("make an eventfd") { eventfd(0, Int32(EFD_CLOEXEC | EFD_NONBLOCK)) }
    }

    deinit {
        close(descriptor)
    }

    package func ring() {
        eventfd_write(descriptor, 1)
    }

    /// Call it before looking for the news, so that none that comes later is missed.
    package func reset() {
        var count: eventfd_t = 0
        eventfd_read(descriptor, &count)
    }

    /// Waits for a ring, for ever if `timeout` is `nil`, and resets.
    package func wait(_ timeout: Duration?) {
        if waitUntilReady(descriptor, for: POLLIN, timeout: timeout) { reset() }
    }
}

/// Returns whether the descriptor became ready. A signal may end the wait early.
package func waitUntilReady(_ descriptor: Int32, for events: Int32, timeout: Duration?) -> Bool {
    var item = pollfd(fd: descriptor, events: Int16(events), revents: 0)
    return poll(&item, 1, timeout.map { Int32(clamping: max($0.milliseconds, 0)) } ?? -1) > 0
}

/// Passes values to one thread from any others.
package final class Mailbox<Message: Sendable>: Sendable {
    package let doorbell: Doorbell
    private let messages = Mutex<[Message]>([])

    package init(doorbell: Doorbell) {
        self.doorbell = doorbell
    }

    package func post(_ message: Message) {
        let wasEmpty = messages.withLock { messages in
            messages.append(message)
            return messages.count == 1
        }
        if wasEmpty { doorbell.ring() }
    }

    /// Posts several with one ring.
    package func post(contentsOf batch: [Message]) {
        let wasEmpty = messages.withLock { messages in
            messages += batch
            return messages.count == batch.count
        }
        if wasEmpty, !batch.isEmpty { doorbell.ring() }
    }

    package func takeAll() -> [Message] {
        messages.withLock { exchange(&$0, with: []) }
    }

    /// Waits for messages. Returns none if the time runs out.
    package func wait(_ timeout: Duration?) -> [Message] {
        let deadline = timeout.map(Deadline.init)
        while true {
            let messages = takeAll()
            if !messages.isEmpty || deadline?.hasPassed == true { return messages }
            doorbell.wait(deadline?.remaining)
        }
    }
}
