import BusbarEngine
import BusbarFeeds
import BusbarJSON
import BusbarProtocol
import BusbarSystem
import Synchronization

/// One command that was pushed or published, or why a message or element makes none.
struct Input: Sendable {
    let command: Result<FeedCommand, Fault>
    let credential: Credential
    /// Set for a foreign feed.
    let origin: Origin?
    /// The uptime at which it was read.
    var arrival: Int64 = 0

    /// What a command costs in memory besides its text.
    static let overhead = 512

    var cost: Int { Self.overhead + ((try? command.get().request.size) ?? 0) }

    /// What a rejection may show of the message, and to whom.
    struct Origin: Sendable {
        let excerpt: Excerpt
        let feed: Feed
    }

    /// What the daemon's thread needs to know of the mapping that made it. A reload may have changed that since.
    final class Feed: Sendable {
        let plugin: Bytes
        /// `nil` if it is a template.
        let command: CommandName?
        let keyField: String?
        let keepsOnlyLatest: Bool

        init(_ mapping: FeedMapping) {
            plugin = mapping.plugin
            command = mapping.command.constant.flatMap(CommandName.init)
            keyField = mapping.keyField?.string
            keepsOnlyLatest = mapping.keepsOnlyLatest
        }
    }
}

/// All that an ``InputReader``'s thread and the daemon's share.
final class InputChannel: Sendable {
    /// What the daemon wants of the reader.
    struct Orders {
        enum Ending {
            case atOnce
            /// Once that moment has passed and the socket is empty.
            case whenEmpty(after: Deadline)
        }

        /// `nil` for `listen.push`.
        var subscription: Subscription?
        var access: Access
        var ending: Ending?
    }

    /// What the reader has seen.
    struct Counts {
        var isConnected = false
        var messages = 0
        var missed: UInt64 = 0
        /// The uptime at which the last message was read.
        var lastMessage: Int64?
    }

    private struct State {
        var orders: Orders?
        var inputs: [Input] = []
        var bytes = 0
        var counts = Counts()
        var hasEnded = false
    }

    /// Wakes the reader.
    let doorbell: Doorbell
    private let daemonDoorbell: Doorbell
    private let state = Mutex(State())

    /// The reader leaves its socket unread while the daemon has this much to take.
    static let capacity = 1 << 20

    init(ringing daemonDoorbell: Doorbell) throws(SystemError) {
        self.daemonDoorbell = daemonDoorbell
        doorbell = try Doorbell()
    }

    // MARK: On the daemon's thread

    var counts: Counts { state.withLock { $0.counts } }
    var isEmpty: Bool { state.withLock { $0.inputs.isEmpty } }
    /// Whether the reader has closed its socket.
    var hasEnded: Bool { state.withLock { $0.hasEnded } }

    func order(_ orders: Orders) {
        state.withLock { $0.orders = orders }
        doorbell.ring()
    }

    func takeInputs() -> [Input] {
        let (inputs, bytes) = state.withLock { (exchange(&$0.inputs, with: []), exchange(&$0.bytes, with: 0)) }
        if bytes >= Self.capacity { doorbell.ring() }
        return inputs
    }

    // MARK: On the reader's thread

    var hasRoom: Bool { state.withLock { $0.bytes < Self.capacity } }

    /// The orders, if they are new.
    func takeOrders() -> Orders? { state.withLock { $0.orders.take() } }

    func post(_ inputs: [Input], bytes: Int, messages: Int, missed: UInt64) {
        let now = SystemClock.uptime
        let wasEmpty = state.withLock { state in
            state.counts.messages += messages
            state.counts.missed += min(missed, .max - state.counts.missed)
            state.counts.lastMessage = now
            guard !inputs.isEmpty else { return false }
            state.bytes += bytes
            if state.inputs.isEmpty { state.inputs = inputs } else { state.inputs += inputs }
            return state.inputs.count == inputs.count
        }
        if wasEmpty { daemonDoorbell.ring() }
    }

    func note(isConnected: Bool) { state.withLock { $0.counts.isConnected = isConnected } }

    func noteEnd() {
        state.withLock { $0.hasEnded = true }
        daemonDoorbell.ring()
    }
}
