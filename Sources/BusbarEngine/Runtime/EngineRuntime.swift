import BusbarJSON
import BusbarProtocol
import BusbarStore

/// What all parts of one engine work with: its ledger, its clocks and deadlines, and its phase.
final class EngineRuntime {
    enum Phase {
        /// The first commit is not yet durable, and so neither is all that recovery read.
        case opening
        case serving
        /// The disk is full. Reads are answered.
        case full
        case stopping
    }

    let context: NodeContext
    let ledger: Ledger
    let clock: BusClock
    let deadlines: DeadlineQueue
    let ids: IDGenerator
    private(set) var phase = Phase.opening
    /// The uptime until which the bus counts as busy with requests and follow-ups.
    private var busyUntil: Int64 = 0

    /// How many replies the last commit that had any has let go, and the uptime then.
    var lastAnswered: (count: Int, uptime: Int64) = (0, .min / 2)

    static var diskFull: Fault { Fault(.unavailable, "The disk is full. Writes resume when there is room.") }
    static var stopping: Fault { Fault(.unavailable, "The daemon is stopping.") }

    /// Recovers the ledger from the store.
    init(context: NodeContext, store: any StoreReader, provenance: Provenance, progress: () -> Void) throws(StoreError)
    {
        let environment = context.environment
        var entropy = environment.entropy
        defer { environment.entropy = entropy }
        let now = ClockSample(boot: environment.boot, uptime: environment.uptime, time: environment.time)
        self.context = context
        ledger = try Ledger(
            store: store, provenance: provenance, tuning: context.settings.tuning,
            retention: context.settings.retention, now: now, entropy: &entropy, progress: progress)
        clock = ledger.clock
        deadlines = DeadlineQueue(now: environment.uptime)
        ids = IDGenerator(term: entropy.next())
    }

    /// The time to give a use case. It has whole milliseconds, so that a record can keep it.
    var commandTime: Timestamp { Timestamp(milliseconds: clock.time.milliseconds) }

    var isBusy: Bool { context.uptime < busyUntil }

    func noteBusy() { busyUntil = context.uptime + 20_000 }

    /// Does one slice of long work. Returns how long to leave the thread to others, so that they keep two thirds of it.
    func pause(after slice: () -> Void) -> Duration {
        let began = context.environment.uptime
        slice()
        let ended = context.environment.uptime
        return isBusy ? .microseconds(ended - deadlines.now + 2 * (ended - began)) : .zero
    }

    func enter(_ next: Phase) {
        precondition(next != .opening && (phase != .stopping || next == .stopping), "An engine never starts over.")
        phase = next
    }

    /// Throws unless a record may be appended.
    @inline(__always)
    func requireWritable() throws(Fault) {
        guard phase == .serving else { throw phase == .full ? Self.diskFull : Self.stopping }
    }

    /// Whether the entity is left of a link or a plugin that has been removed. Only an erasure can reach such a one.
    func isOrphan(_ key: Bytes, of plugin: Bytes) throws(StoreError) -> Bool {
        guard TextForm.plugin.admits(plugin), context.catalog[plugin]?.hasOrphan(key) != false else { return false }
        return try ledger.rows.entity(at: Entity.key(plugin: plugin, key: key)).seq > 0
    }

    /// Moves the clocks on to the present. Returns how far the machine's clock has stepped, if it has.
    func readClocks() -> Duration? {
        let environment = context.environment
        context.readUptime()
        clock.advance(to: context.uptime)
        let time = environment.time
        // If this thread was held up between the two readings, their difference is no step.
        guard environment.uptime - context.uptime < 1000 else { return nil }
        return ledger.followClock(time)
    }
}

/// Makes the tickets and ids of commands that come without one.
final class IDGenerator {
    /// Names this engine's term. It is random, so a store that was rewound never repeats an id.
    let term: Bytes
    private var lastPosition: Int64 = 0
    private var serial: UInt32 = 0

    init(term: UInt64) {
        self.term = Buffer.build { $0.append(base36: term) }
    }

    /// `position` is that of the next record.
    func next(at position: Int64, due: Int64 = 0, followsClock: Bool = false) -> (ticket: Ticket, id: Bytes) {
        serial = position == lastPosition ? (serial + 1) % Ticket.clockFlag : 0
        lastPosition = position
        let ticket = Ticket(due: due, position: position, serial: followsClock ? serial | Ticket.clockFlag : serial)
        return (ticket, ticket.id(term: term))
    }
}
