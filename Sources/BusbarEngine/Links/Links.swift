import BusbarJSON
import BusbarProtocol
import BusbarStore

/// The links that the settings name.
final class Links {
    private let runtime: EngineRuntime
    private let gate: ReplyGate
    private let copying: CopyWriter.Parts
    private let sending: Forward.Parts
    private var links: [ActiveLink] = []
    /// Which of them copies next.
    private var turn = 0
    private var nextTick: DeadlineQueue.Alarm?

    /// The bytes of one page of each link, together.
    private static let pageBudget = 12 << 20

    init(runtime: EngineRuntime, gate: ReplyGate, copying: CopyWriter.Parts, sending: Forward.Parts)
        throws(StoreError)
    {
        self.runtime = runtime
        self.gate = gate
        self.copying = copying
        self.sending = sending
        try load()
    }

    var hasWork: Bool {
        !links.isEmpty && runtime.phase == .serving && !gate.isFull && links.contains(where: \.hasWork)
    }

    var stats: JSON { .object(JSON.Object(links.map { ($0.settings.name.string, $0.stats) })) }

    /// Makes the links what the settings say, and starts them if records may be appended.
    func followSettings() {
        guard runtime.phase != .stopping else { return }
        do { try load() } catch { runtime.context.log(.error, "A link's place could not be read: \(error)") }
        guard runtime.phase == .serving else { return }
        runtime.deadlines.cancel(nextTick.take())
        tick(after: .zero)
    }

    private func load() throws(StoreError) {
        let wanted = runtime.context.settings.links
        for link in links where !wanted.contains(link.settings) { link.end() }
        links.removeAll { !wanted.contains($0.settings) }
        for settings in wanted where !links.contains(where: { $0.settings == settings }) {
            links.append(try ActiveLink(settings, runtime: runtime, copying: copying, sending: sending))
        }
        for link in links {
            link.markSecrets()
            link.reader.pageShare = min(Self.pageBudget / links.count, Limit.pageBytes)
        }
    }

    private func tick(after pause: Duration) {
        guard !links.isEmpty else { return }
        nextTick = runtime.deadlines.after(pause) { [unowned self] in
            for link in links { link.tick() }
            tick(after: ActiveLink.tickInterval)
        }
    }

    /// Lets every link talk to its home, and one copy a slice.
    @inline(__always)
    func work() {
        if !links.isEmpty { takeTurns() }
    }

    private func takeTurns() {
        guard runtime.phase == .serving else { return }
        for link in links { link.converse() }
        for _ in links.indices where !gate.isFull {
            turn = (turn + 1) % links.count
            if links[turn].reader.hasWork { return links[turn].copySlice() }
        }
    }

    /// Hangs up. The commands have ended already.
    func stop() {
        for link in links { link.end() }
    }

    // MARK: Requests

    private func link(covering key: Bytes, of plugin: Bytes) -> ActiveLink? {
        links.first { $0.settings.localPlugin == plugin && $0.settings.covers(key) }
    }

    func forward(_ execution: Execution, after earlier: Forward?) throws(Fault) {
        let (plugin, key) = (execution.request.command.plugin, execution.request.key)
        guard let link = link(covering: key, of: plugin) else {
            let prefixes = links.filter { $0.settings.localPlugin == plugin }.prefix(8).map(
                \.settings.localPrefix.string.quoted)
            throw Fault(
                .notFound,
                "No link covers the key \(key.string.quoted). Keys of \(plugin) begin with \(prefixes.joined(separator: " or "))."
            )
        }
        try link.sender.add(execution, after: earlier)
    }

    /// The `link` of a linked entity's `bus.get`. It has no name if the entity's link has been removed.
    func status(ofKey key: Bytes, in plugin: Bytes) -> JSON {
        guard let link = link(covering: key, of: plugin) else { return ["connected": false, "last_contact_ms": .null] }
        var status = link.contact
        status["name"] = .string(link.settings.name.string)
        return status
    }

    /// `bus.forget` of a link.
    func forget(_ call: BusCall, _ arguments: Arguments) throws {
        guard call.client.isAdmin else { throw call.client.forbidden("forget a link, which is for admins") }
        for other in ["consumer", "client", "group"] as [Bytes] where try arguments.value(other) != nil {
            throw arguments.fault("link", "cannot stand beside \(other)")
        }
        let name = try arguments.requiredString("link", .label)
        try runtime.requireWritable()
        if let link = links.first(where: { $0.settings.name == name }) {
            call.pending.noteRecord(at: link.forget())
        } else if try runtime.ledger.rows.value(at: Table.links.key(name)) != nil {
            call.pending.noteRecord(at: runtime.ledger.write { $0.remove(Table.links.key(name)) })
        } else {
            throw Fault(.notFound, "There is no link \(name.string.quoted).")
        }
        gate.answer(call.pending, result: "{}")
    }
}
