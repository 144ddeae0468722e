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
            case leased(DeadlineQueue.Alarm)
        }

        /// `nil` once it is removed.
        fileprivate var item: Item?
        fileprivate var state = State.setAside
        fileprivate var tokens: [Bytes] = []

        fileprivate var isOffered: Bool { if case .offered = state { true } else { false } }

        /// How often it has been leased.
        var leases: Int { tokens.count }
    }

    private let deadlines: DeadlineQueue
    private let makeToken: () -> Bytes
    private let didOffer: () -> Void
    private var fresh = Queue<Entry>()
    /// Those whose lease has ended. They have waited longest, and go first.
    private var returned = Queue<Entry>()
    private var byToken: [Bytes: Entry] = [:]
    private(set) var count = 0
    private(set) var offeredCount = 0

    init(deadlines: DeadlineQueue, makeToken: @escaping () -> Bytes, didOffer: @escaping () -> Void) {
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

    /// Leases an item that is set aside, and returns its token.
    func lease(_ entry: Entry, for duration: Duration) -> Bytes {
        guard case .setAside = entry.state, entry.item != nil else { preconditionFailure("The item is not set aside.") }
        let token = makeToken()
        entry.tokens.append(token)
        byToken[token] = entry
        let end = deadlines.after(duration) { [unowned self] in
            setAside(entry)
            offer(entry)
        }
        entry.state = .leased(end)
        return token
    }

    /// Undoes a lease that never reached anyone, unless it has ended already. Returns whether it did.
    func undoLease(under token: Bytes) -> Bool {
        guard let entry = byToken[token], case .leased = entry.state, entry.tokens.last == token else { return false }
        byToken[entry.tokens.removeLast()] = nil
        setAside(entry)
        offer(entry)
        return true
    }

    /// Offers an item that is set aside. Any other stays as it is.
    func offer(_ entry: Entry) {
        guard case .setAside = entry.state, entry.item != nil else { return }
        entry.state = .offered
        offeredCount += 1
        if entry.tokens.isEmpty { fresh.append(entry) } else { returned.append(entry) }
        didOffer()
    }

    func remove(_ entry: Entry) {
        guard entry.item.take() != nil else { return }
        setAside(entry)
        count -= 1
        for token in entry.tokens { byToken[token] = nil }
        // Entries that are removed stay in line until they are met, or outnumber the rest.
        guard fresh.count + returned.count > 2 * offeredCount + 64 else { return }
        fresh.removeAll { !$0.isOffered }
        returned.removeAll { !$0.isOffered }
    }

    private func setAside(_ entry: Entry) {
        switch entry.state {
        case .offered: offeredCount -= 1
        case .leased(let end): deadlines.cancel(end)
        case .setAside: break
        }
        entry.state = .setAside
    }
}
