import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Reads a link's home page by page, first its entities and then its journal, and has them copied slice by slice.
///
/// It holds two pages at most: one that is being copied, and the next.
final class LinkReader {
    private struct Page {
        var items: ArraySlice<HomeChange>
        let end: End
    }

    /// Where the page after one begins.
    private enum End {
        case key(Bytes)
        case snapshot
        case seq(Int64, term: Bytes)
    }

    var place: LinkPlace
    /// The home's head, as last heard.
    private(set) var head: Int64
    /// The most bytes that its pages may have.
    var pageShare = Limit.pageBytes
    /// Called when the copy has come further, and when it is about to be replaced by a snapshot.
    var onProgress: () -> Void = {}
    var onSnapshot: () -> Void = {}
    let writer: CopyWriter
    private let settings: Settings.Link
    private let runtime: EngineRuntime
    private let connection: HomeConnection
    private var storedPlace: LinkPlace
    /// The position of the last record that stored the place.
    private var storedAt: Int64 = 0
    /// The seq that the home is to hear next, once the record at that position is durable.
    private var unacknowledged: (seq: Int64, term: Bytes, position: Int64)?
    private var acknowledged: Int64?
    private var pages = Queue<Page>()
    private var isAsking = false
    /// Counts the times that pages which were on their way have become useless.
    private var generation = 0
    /// A later term of the home that is known to have all that the snapshot saw.
    private var confirmedTerm = Bytes()
    private var pageBytes = leastPageBytes
    /// Set when a change has to wait, until the next tick.
    private var isHeldUp = false

    private static let leastPageBytes = 32 << 10

    init(_ settings: Settings.Link, runtime: EngineRuntime, connection: HomeConnection, parts: CopyWriter.Parts)
        throws(StoreError)
    {
        self.settings = settings
        self.runtime = runtime
        self.connection = connection
        writer = CopyWriter(settings, runtime: runtime, parts: parts)
        place = try LinkPlace(of: settings, in: runtime.ledger)
        storedPlace = place
        head = place.seq
    }

    var isFollowing: Bool { place.cursor == nil }
    var hasWork: Bool { !pages.isEmpty && !isHeldUp }

    private var topic: JSON { .string((settings.plugin + "/" + settings.prefix).string) }

    /// Hears which history the home has, before anything is read of it.
    func start(store: Bytes, head: Int64) {
        self.head = head
        if !place.store.isEmpty, place.store != store { takeSnapshot(because: "has another history") }
        askForPage()
    }

    func stop() {
        (pages, isAsking, pageBytes, acknowledged, unacknowledged) = (Queue(), false, Self.leastPageBytes, nil, nil)
        confirmedTerm = Bytes()
        generation += 1
    }

    func tick() { isHeldUp = false }

    /// Forgets the home, and has the next one copied anew. Returns the position of the record that says so.
    func forget() -> Int64 {
        place.beginSnapshot()
        (place.home, head) = (Bytes(), 0)
        return runtime.ledger.write { $0.put(place.row, at: Table.links.key(settings.name)) }
    }

    private func takeSnapshot(because cause: String) {
        if isFollowing {
            runtime.context.log(
                .warning, "The home of the link \(settings.name) \(cause), so changes were lost. Taking a new snapshot."
            )
        }
        stop()
        place.beginSnapshot()
        onSnapshot()
    }

    // MARK: Asking

    private func askForPage() {
        guard !isAsking, pages.count < 2, connection.isOpen else { return }
        isAsking = true
        var query: JSON = ["limit": JSON(Limit.pageItems), "limit_bytes": JSON(min(pageBytes, pageShare))]
        var start = pages.isEmpty ? place.cursor.map(End.key) ?? .snapshot : pages[pages.count - 1].end
        if case .snapshot = start { start = .seq(place.seq, term: place.term) }
        var command = BusCommand.list
        if case .key(let key) = start {
            (query["plugin"], query["prefix"]) = (.string(settings.plugin.string), .string(settings.prefix.string))
            if !key.isEmpty { query["after"] = .string(key.string) }
        } else if case .seq(let seq, let term) = start {
            command = .changes
            (query["topic"], query["readable"]) = (topic, [topic])
            (query["after"], query["term"], query["wait_ms"]) = (JSON(seq), .string(term.string), 1000)
        }
        let asked = (generation: generation, uptime: runtime.context.uptime)
        connection.ask(command, query) { [unowned self] reply in
            guard generation == asked.generation else { return }
            isAsking = false
            try take(reply, from: start)
            fitPages(to: reply, taking: .microseconds(runtime.context.uptime - asked.uptime))
            askForPage()
        }
    }

    private func take(_ reply: HomeReply, from start: End) throws(LinkProblem) {
        if !reply.isOK, reply.fault.code == .gone { return takeSnapshot(because: "no longer has the link's place") }
        try reply.requireSuccess()
        let (store, term) = (try reply.text("store"), try reply.text("term"))
        head = try reply.seq("head")
        if place.store.isEmpty { (place.store, place.term, place.seq) = (store, term, head) }
        guard store == place.store else { return takeSnapshot(because: "has another history") }
        if case .seq(let after, let earlierTerm) = start {
            guard after >= place.snapshotHead || term == earlierTerm || term == confirmedTerm else {
                return confirmSnapshot(of: earlierTerm)
            }
            let next = try reply.seq("next")
            var last = after
            guard reply.items.allSatisfy({ exchange(&last, with: $0.seq) < $0.seq }), last <= next else {
                throw .foreign
            }
            return pages.append(Page(items: reply.items[...], end: .seq(next, term: term)))
        }
        // What an earlier term showed may have been undone since.
        guard term == place.term, case .key(var last) = start else { return takeSnapshot(because: "has restarted") }
        let next = reply.result["next"] == nil ? nil : try reply.text("next")
        guard next ?? last.successor > last,
            reply.items.allSatisfy({ exchange(&last, with: $0.key) < $0.key && $0.key.hasPrefix(settings.prefix) }),
            next.map({ $0 >= last && $0.hasPrefix(settings.prefix) }) ?? true
        else { throw .foreign }
        place.snapshotHead = head
        pages.append(Page(items: reply.items[...], end: next.map(End.key) ?? .snapshot))
    }

    /// Asks whether the home still has the changes that were made while the snapshot was read. Were they undone, the
    /// link's place would stay valid, and the copies of their entities wrong.
    private func confirmSnapshot(of term: Bytes) {
        isAsking = true
        let query: JSON = ["topic": topic, "after": JSON(place.snapshotHead), "term": .string(term.string), "limit": 1]
        connection.ask(.changes, query) { [unowned self, asked = generation] reply in
            guard generation == asked else { return }
            isAsking = false
            if !reply.isOK, reply.fault.code == .gone {
                takeSnapshot(because: "has undone changes that the snapshot saw")
            } else {
                try reply.requireSuccess()
                confirmedTerm = try reply.text("term")
            }
            askForPage()
        }
    }

    /// Pages grow while the line carries them quickly, so that a slow one is not taken for dead.
    private func fitPages(to reply: HomeReply, taking time: Duration) {
        connection.noteProgress(wasQuick: time < .seconds(2))
        if time >= .seconds(2) {
            pageBytes = max(pageBytes / 2, Self.leastPageBytes)
        } else if time < .milliseconds(700), reply.byteCount >= pageBytes {
            pageBytes = min(pageBytes * 4, Limit.pageBytes)
        }
    }

    /// Moves the consumer by which the link holds the home's journal, as far as the copy is durable.
    func acknowledge(as consumer: Bytes) {
        if let (seq, term, position) = unacknowledged, position <= runtime.ledger.journal.synced.position {
            (acknowledged, unacknowledged) = (seq, nil)
            let query: JSON = [
                "consumer": .string(consumer.string), "topic": topic, "after": JSON(seq), "term": .string(term.string),
                "limit": 1,
            ]
            connection.ask(.changes, query) { [unowned self] reply in
                guard !reply.isOK else { return }
                acknowledged = nil
                guard reply.fault.code == .tooLarge else { return }
                runtime.context.log(
                    .warning, "The link \(settings.name) cannot hold its home's journal, which has too many consumers.")
            }
        }
        guard unacknowledged == nil, !storedPlace.store.isEmpty, storedPlace.store == place.store,
            storedPlace.seq != acknowledged
        else { return }
        unacknowledged = (storedPlace.seq, storedPlace.term, storedAt)
    }

    // MARK: Copying

    /// Copies a slice of the first page.
    func work() throws {
        guard hasWork, var page = pages.first else { return }
        defer { storePlace() }
        let isDone: Bool
        if case .seq(let next, let term) = page.end {
            place.term = term
            isDone = try follow(&page.items)
            if isDone { place.seq = next }
        } else {
            isDone = try snapshot(&page)
        }
        if isDone { pages.popFirst() } else { pages[0] = page }
        onProgress()
        askForPage()
    }

    func storePlace() {
        guard place != storedPlace else { return }
        storedPlace = place
        storedAt = runtime.ledger.write { $0.put(place.row, at: Table.links.key(settings.name)) }
    }

    private func follow(_ changes: inout ArraySlice<HomeChange>) throws -> Bool {
        let rows = runtime.ledger.rows
        var slice = Slice(for: runtime.ledger)
        let usualReads = rows.upcomingReads
        defer { rows.upcomingReads = usualReads }
        var upcoming = changes
        rows.upcomingReads = { [writer] in
            UpcomingReads(keys: upcoming.prefix(512).map { writer.entityKey($0.key) })
        }
        while let change = changes.first {
            if change.key.hasPrefix(settings.prefix), fits(change.key) {
                // A reply that shows the entity is recorded before its erasure, which then takes that record too.
                if change.command == "bus.erase" { onProgress() }
                let key = writer.entityKey(change.key)
                isHeldUp = try !writer.copy(change, at: key, over: rows.entity(at: key))
                guard !isHeldUp else { return false }
            }
            place.seq = change.seq
            changes.removeFirst()
            upcoming.removeFirst()
            guard slice.goesOn(after: change.state) || change.continuesBatch else { break }
        }
        return changes.isEmpty
    }

    /// Makes the copies between the cursor and some later key what the page says, and deletes those that it lacks.
    private func snapshot(_ page: inout Page) throws -> Bool {
        var slice = Slice(for: runtime.ledger, atMost: 1024)
        var limit = slice
        let count = page.items.prefix { limit.goesOn(after: $0.state) }.count + 1
        var end = count < page.items.count ? .key(page.items[page.items.startIndex + count - 1].key) : page.end
        var isWhole = count >= page.items.count
        let all = writer.entityKey(settings.prefix).asPrefix
        let start = place.cursor.flatMap { $0.isEmpty ? nil : writer.entityKey($0).successor } ?? all.lowerBound
        let stop = if case .key(let key) = end { writer.entityKey(key).successor } else { all.upperBound }
        var copies: [Bytes: Entity] = [:]
        let keyStart = writer.entityKey(Bytes()).count
        try runtime.ledger.rows.scan(min(start, stop)..<stop) { key, row throws(StoreError) in
            copies[key.slice(from: keyStart)] = try Entity(row: row)
            guard !slice.goesOn(after: row), key.count > keyStart else { return true }
            (end, isWhole) = (.key(key.slice(from: keyStart)), false)
            return false
        }
        let last: Bytes? = if case .key(let key) = end { key.detached() } else { nil }
        var versions: [(key: Bytes, version: Int64?)] = []
        while let entity = page.items.first, last.map({ entity.key <= $0 }) ?? true {
            page.items.removeFirst()
            guard fits(entity.key) else { continue }
            let (key, old) = (writer.entityKey(entity.key), copies.removeValue(forKey: entity.key) ?? .absent)
            if entity.seq > place.seq {
                // It has changed since the snapshot began, and following will bring that change.
                versions.append((key, nil))
            } else if old.exists,
                RawJSON(trusted: old.view).isEquivalent(
                    to: RawJSON(trusted: entity.state.isEmpty ? "null" : entity.state))
            {
                versions.append((key, entity.seq))
            } else {
                _ = try writer.copy(entity, at: key, over: old)
            }
        }
        for (key, old) in copies.sorted(by: { $0.key < $1.key }) where old.exists {
            _ = try writer.copy(HomeChange(absent: key, at: place.seq), at: writer.entityKey(key), over: old)
        }
        if !versions.isEmpty {
            runtime.ledger.write { for (key, version) in versions { writer.noteVersion(version, of: key, in: &$0) } }
        }
        place.cursor = last
        return isWhole
    }

    /// Counts and logs a key that would be too long here.
    private func fits(_ key: Bytes) -> Bool {
        guard settings.under.count + key.count > Limit.keyBytes else { return true }
        place.skipped += 1
        runtime.context.log(
            .warning,
            "The link \(settings.name) skips \(key.string.quoted), which would have more than \(Limit.keyBytes) bytes here."
        )
        return false
    }
}
