import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Requests that have not been looked at. Each connection's keep their order, and connections take turns, so that one
/// with a long backlog delays another by a few commands only.
struct Inbox {
    enum Entry {
        case command(Execution)
        indirect case busCommand(Request, PendingRequest)

        var requests: [PendingRequest] {
            switch self {
            case .command(let execution): execution.requests
            case .busCommand(_, let pending): [pending]
            }
        }
    }

    private final class Line {
        let connection: Int
        let caller: any Caller
        var entries = Queue<Entry>()
        /// The uptime until which it sits out, after a very costly request.
        var restsUntil: Int64 = 0

        init(caller: any Caller) {
            connection = caller.connection
            self.caller = caller
        }
    }

    /// The connections that have requests waiting.
    private var lines: [Int: Line] = [:]
    /// The line whose turn it is, and how many more it may take.
    private var current: Line?
    private var share = 0
    private var others = Queue<Line>()
    /// Those that sit out, or whose callers have yet to take earlier replies.
    private var paused: [Line] = []
    private var uptime: Int64 = 0
    private var lastJoined: Line?

    private static let fullShare = 32

    var hasReady: Bool { current != nil || !others.isEmpty }
    var hasPaused: Bool { !paused.isEmpty }

    @inline(__always)
    mutating func append(_ entry: consuming Entry, from caller: any Caller) {
        if let line = lastJoined, line.connection == caller.connection { return line.entries.append(entry) }
        join(caller).entries.append(entry)
    }

    private mutating func join(_ caller: any Caller) -> Line {
        let line = lines[caller.connection] ?? Line(caller: caller)
        if lines.updateValue(line, forKey: line.connection) == nil { others.append(line) }
        lastJoined = line
        return line
    }

    @inline(__always)
    mutating func next() -> Entry? {
        if share == 0 { beginTurn() }
        guard let line = current, let entry = line.entries.popFirst() else { return nil }
        share -= 1
        if line.entries.isEmpty { close(line) }
        return entry
    }

    /// The entry that is likely to come so many after the next.
    @inline(__always)
    func peek(_ distance: Int) -> Entry? {
        guard let line = current, distance < line.entries.count else { return nil }
        return line.entries[distance]
    }

    /// The entries that are likely to come next, from whichever connections.
    func upcoming(_ count: Int) -> [Entry] {
        let lines = (current.map { [$0] } ?? []) + others.prefix(count)
        return lines.flatMap { $0.entries.prefix(max(count / lines.count, 1)) }
    }

    /// Ends the present connection's turn early, after a costly request.
    mutating func endTurn() { share = 0 }

    /// Has a connection sit out until that uptime.
    func rest(_ connection: Int, until moment: Int64) { lines[connection]?.restsUntil = moment }

    /// Looks again at the connections that were paused.
    mutating func resumePaused(at uptime: Int64) {
        self.uptime = uptime
        for line in exchange(&paused, with: []) { others.append(line) }
    }

    mutating func removeAll() -> [Entry] {
        defer { self = Inbox() }
        return ((current.map { [$0] } ?? []) + others + paused).flatMap(\.entries)
    }

    private mutating func beginTurn() {
        if let line = current.take() { others.append(line) }
        while let line = others.popFirst() {
            guard line.caller.isCongested || line.restsUntil > uptime else {
                current = line
                share = Self.fullShare
                return
            }
            paused.append(line)
        }
    }

    private mutating func close(_ line: Line) {
        lines[line.connection] = nil
        if lastJoined === line { lastJoined = nil }
        current = nil
        share = 0
    }
}
