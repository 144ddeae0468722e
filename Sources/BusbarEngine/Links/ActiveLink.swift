import BusbarJSON
import BusbarProtocol
import BusbarStore

/// One link: it makes sure that it has reached its home, and gives its reader and its sender their turns.
final class ActiveLink {
    let settings: Settings.Link
    let reader: LinkReader
    let sender: LinkSender
    private let runtime: EngineRuntime
    private let connection: HomeConnection
    private let bus: Bytes
    private var ticks = 0
    private var isProbing = false
    /// The plugin's commands as the home last described them.
    private var described = Bytes()

    static let tickInterval = Duration.milliseconds(250)

    init(_ settings: Settings.Link, runtime: EngineRuntime, copying: CopyWriter.Parts, sending: Forward.Parts)
        throws(StoreError)
    {
        self.settings = settings
        self.runtime = runtime
        bus = runtime.ledger.identity.bus
        connection = HomeConnection(settings, runtime: runtime)
        reader = try LinkReader(settings, runtime: runtime, connection: connection, parts: copying)
        sender = LinkSender(settings, runtime: runtime, connection: connection, reader: reader, parts: sending)
        reader.onProgress = { [unowned sender] in sender.concludeCaughtUp() }
        reader.onSnapshot = { [unowned sender] in sender.loseAll() }
        connection.onConnect = { [unowned self] in greet() }
        connection.onLoss = { [unowned self] in
            isProbing = false
            reader.stop()
            sender.loseAll()
        }
    }

    var hasWork: Bool { reader.hasWork || sender.hasWork || connection.hasOutgoing }

    // MARK: Turns

    /// Takes the home's replies, and sends it what is ready.
    func converse() {
        connection.takeReplies()
        sender.work()
        connection.flush()
    }

    func copySlice() {
        do { try reader.work() } catch { connection.fail(error) }
        connection.flush()
    }

    func tick() {
        ticks += 1
        connection.takeReplies()
        connection.tick()
        reader.tick()
        sender.tick()
        guard connection.isOpen else { return }
        if ticks.isMultiple(of: 2) { reader.acknowledge(as: settings.name + "@" + bus) }
        // A reader that is held up asks for nothing, and the home's plugin may change without a word.
        guard !isProbing, connection.silence > .milliseconds(1500) || ticks.isMultiple(of: 120) else { return }
        isProbing = true
        connection.ask(.describe) { [unowned self] in
            isProbing = false
            try learn(from: $0)
        }
    }

    func forget() -> Int64 {
        defer { connection.close(for: .zero) }
        return reader.forget()
    }

    func end() {
        connection.end()
        sender.end()
    }

    // MARK: The home

    private func greet() {
        connection.ask(.ping) { [unowned self] ping in
            try ping.requireSuccess()
            guard ping.result["role"]?.string != "standby" else { throw LinkProblem("it is a standby") }
            let (store, head) = (try ping.text("store"), try ping.seq("head"))
            guard let name = try? ping.text("bus"), !name.isEmpty else {
                throw LinkProblem("it runs a Busbar older than 0.2.0")
            }
            guard name != bus else { throw LinkProblem("it is this very bus") }
            guard reader.place.home.isEmpty || reader.place.home == name else {
                throw LinkProblem(
                    "it is the bus \(name.string.quoted) and not \(reader.place.home.string.quoted). To replace the copy with that bus's entities, forget the link"
                )
            }
            connection.ask(.describe) { [unowned self] description in
                try learn(from: description)
                reader.place.home = name
                connection.open()
                reader.start(store: store, head: head)
            }
        }
    }

    private func learn(from description: HomeReply) throws {
        try description.requireSuccess()
        let plugins = (description.result["plugins"] ?? .null).elements
        guard let plugin = plugins.first(where: { $0["name"]?.string == settings.plugin }) else {
            throw LinkProblem("it has no plugin \(settings.plugin.string.quoted)")
        }
        guard let list = plugin["commands"], list.text != described else { return }
        let commands = JSON(list).array ?? []
        let plain = commands.map {
            ["name": $0["name"] ?? .null, "summary": $0["summary"] ?? .null, "schema": $0["schema"] ?? .null] as JSON
        }
        _ = try AnnouncedCommands(runtime: runtime).store(JSON.array(plain).raw, for: settings.localPlugin)
        reader.place.secrets = commands.filter { $0["secret"] == true }.map { Bytes($0["name"]?.string ?? "") }
        described = list.text.detached()
        markSecrets()
    }

    func markSecrets() { runtime.context.catalog[settings.localPlugin]?.learn(secrets: reader.place.secrets) }

    // MARK: Seeing

    var contact: JSON {
        [
            "connected": .bool(connection.isConnected),
            "last_contact_ms": connection.millisecondsSinceContact.map { JSON($0) } ?? .null,
        ]
    }

    var stats: JSON {
        var stats = contact
        stats["lag"] = JSON(max(reader.head - reader.place.seq, 0))
        stats["snapshots"] = JSON(reader.place.snapshots - (reader.place.store.isEmpty ? 1 : 0))
        stats["skipped"] = JSON(reader.place.skipped)
        for (name, value) in [("plugin", settings.localPlugin), ("under", settings.under), ("prefix", settings.prefix)]
        {
            stats[name] = .string(value.string)
        }
        stats["problem"] = connection.problem.map(JSON.string)
        return stats
    }
}
