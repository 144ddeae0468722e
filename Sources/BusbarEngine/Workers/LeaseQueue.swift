import BusbarJSON
import BusbarStore

/// Items that are offered to whoever asks, each under a lease. When a lease ends, its item is offered again under a
/// new token. All of an item's tokens stay good until it is removed.
final class LeaseQueue<Item: AnyObject> {
    /// An item's place in the queue.
    final class Entry {
        fileprivate enum State {
            case offered
            /// Neither on offer nor under a lease.
            case setAside
            case leased(end: DeadlineQueue.Alarm, whenOver: () -> Void)
        }

        /// `nil` once it is removed.
        fileprivate var item: Item?
        fileprivate var state = State.setAside
        /// Most items have only one token.
        fileprivate var token: Bytes?
        fileprivate var earlierTokens: [Bytes] = []

        fileprivate var isOffered: Bool { if case .offered = state { true } else { false } }

        var hasItem: Bool { item != nil }
        var isLeased: Bool { if case .leased = state { true } else { false } }

        /// How often it has been leased.
        var leases: Int { token == nil ? 0 : earlierTokens.count + 1 }
    }

    private let deadlines: DeadlineQueue
    private let makeToken: () -> Bytes
    private let didOffer: () -> Void
    private let didLapse: (Item) -> Void
    private var fresh = Queue<Entry>()
    /// Those whose lease has ended. They have waited longest, and go first.
    private var returned = Queue<Entry>()
    private var byToken: [Bytes: Entry] = [:]
    private(set) var count = 0
    private(set) var offeredCount = 0

    /// `didLapse` is told of an item whose lease has run out.
    init(
        deadlines: DeadlineQueue, makeToken: @escaping () -> Bytes, didOffer: @escaping () -> Void,
        didLapse: @escaping (Item) -> Void = { _ in }
    ) {
        self.didLapse = didLapse
        self.deadlines = deadlines
        self.makeToken = makeToken
        self.didOffer = didOffer
    }

    func add(_ item: Item) -> Entry {
        let entry = Entry()
        entry.item = item
        count += 1
        offer(entry)
        return entry
    }

    func item(under token: Bytes) -> Item? { byToken[token]?.item }

    /// Sets the next item aside, for the caller to lease or leave there.
    func takeNext() -> Item? {
        while let entry = returned.popFirst() ?? fresh.popFirst() {
            guard entry.isOffered else { continue }
            setAside(entry)
            return entry.item
        }
        return nil
    }

    /// Leases an item that is set aside, and returns its token. `whenOver` is called however the lease ends.
    func lease(_ entry: Entry, for duration: Duration, whenOver: @escaping () -> Void = {}) -> Bytes {
        guard case .setAside = entry.state, entry.item != nil else { preconditionFailure("The item is not set aside.") }
        let token = makeToken()
        if let earlier = exchange(&entry.token, with: token) { entry.earlierTokens.append(earlier) }
        byToken[token] = entry
        begin(leaseOf: entry, for: duration, whenOver: whenOver)
        return token
    }

    /// Starts a lease afresh, unless its token has been replaced. Returns whether it did.
    func extendLease(under token: Bytes, for duration: Duration, whenOver: @escaping () -> Void = {}) -> Bool {
        guard let entry = byToken[token], entry.token == token else { return false }
        setAside(entry)
        begin(leaseOf: entry, for: duration, whenOver: whenOver)
        return true
    }

    /// Undoes a lease under which nothing was begun, unless its token has been replaced. Returns whether it did.
    func undoLease(under token: Bytes) -> Bool {
        guard let entry = byToken[token], entry.token == token else { return false }
        byToken[token] = nil
        entry.token = entry.earlierTokens.popLast()
        setAside(entry)
        offer(entry, hasWaited: true)
        return true
    }

    private func begin(leaseOf entry: Entry, for duration: Duration, whenOver: @escaping () -> Void) {
        let end = deadlines.after(duration) { [unowned self] in
            setAside(entry)
            offer(entry)
            entry.item.map(didLapse)
        }
        entry.state = .leased(end: end, whenOver: whenOver)
    }

    /// Offers an item that is set aside. Any other stays as it is.
    func offer(_ entry: Entry, hasWaited: Bool = false) {
        guard case .setAside = entry.state, entry.item != nil else { return }
        entry.state = .offered
        offeredCount += 1
        if entry.token == nil, !hasWaited { fresh.append(entry) } else { returned.append(entry) }
        didOffer()
    }

    func remove(_ entry: Entry) {
        guard entry.item.take() != nil else { return }
        setAside(entry)
        count -= 1
        if let token = entry.token { byToken[token] = nil }
        for token in entry.earlierTokens { byToken[token] = nil }
        // Entries that are removed stay in line until they are met, or outnumber the rest.
        guard fresh.count + returned.count > 2 * offeredCount + 64 else { return }
        fresh.removeAll { !$0.isOffered }
        returned.removeAll { !$0.isOffered }
    }

    private func setAside(_ entry: Entry) {
        switch entry.state {
        case .offered: offeredCount -= 1
        case .leased(let end, let whenOver):
            deadlines.cancel(end)
            whenOver()
        case .setAside: break
        }
        entry.state = .setAside
    }
}
