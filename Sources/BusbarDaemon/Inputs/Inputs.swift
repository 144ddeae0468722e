import BusbarEngine
import BusbarJSON
import BusbarSystem

/// The sockets that take commands and send no replies, as the configuration has them from one reload to the next.
final class Inputs {
    private let binder: Binder
    private let node: Node
    private let rejections: Rejections
    private let spool: InputSpool
    private let push: InputSource?
    private var subscriptions: [InputSource] = []
    /// Those that a reload has removed, until they have passed on what they had read.
    private var removed: [InputSource] = []
    /// Whether this daemon leads, once that is known.
    private var isLeading: Bool?

    /// At a stop, how long what is on its way has to arrive.
    private static let stopGrace = Duration.milliseconds(20)

    init(push endpoints: [Endpoint], spool: InputSpool, binder: Binder, node: Node, rejections: Rejections) throws {
        self.spool = spool
        self.binder = binder
        self.node = node
        self.rejections = rejections
        push =
            endpoints.isEmpty
            ? nil : try InputSource(nil, bindingTo: endpoints, binder: binder, node: node, rejections: rejections)
        push?.start()
    }

    private var all: [InputSource] { (push.map { [$0] } ?? []) + subscriptions + removed }

    /// Whether all that was pushed or published before `finish` is stored, or cannot be.
    var haveSettled: Bool { !node.canCommit || all.allSatisfy(\.isDone) }

    /// The `subscriptions` of `bus.stats`.
    var stats: JSON { .object(JSON.Object(subscriptions.map { ($0.name, $0.stats) })) }

    /// Makes these the subscriptions. One whose connection stays the same keeps its socket and its counts. If this
    /// throws, nothing has changed.
    func apply(_ wanted: [Subscription], access: Access) throws {
        var spare = subscriptions
        var sources = [InputSource?](repeating: nil, count: wanted.count)
        let likenesses: [(Subscription, Subscription) -> Bool] = [
            {
                $0.topics == $1.topics && $0.mapping == $1.mapping && $0.client == $1.client
                    && ($0.name == $1.name || !$0.hasGivenName)
            },
            { $0.name == $1.name }, { _, _ in true },
        ]
        for isAlike in likenesses {
            for (index, new) in wanted.enumerated() where sources[index] == nil {
                let match = spare.firstIndex {
                    $0.subscription.map { $0.connection == new.connection && isAlike($0, new) } == true
                }
                sources[index] = match.map { spare.remove(at: $0) }
            }
        }
        try binder.requireDescriptors(forSockets: sources.count { $0 == nil })
        // Binding goes first, since it is what can fail. Last comes an endpoint that another socket must give up.
        func holder(of new: Subscription) -> InputSource? {
            (spare + removed).first {
                new.binds && $0.subscription?.binds == true && $0.subscription?.endpoint == new.endpoint
            }
        }
        func rank(_ new: Subscription) -> Int { holder(of: new) != nil ? 2 : new.binds ? 0 : 1 }
        for index in wanted.indices.sorted(by: { rank(wanted[$0]) < rank(wanted[$1]) }) where sources[index] == nil {
            let new = wanted[index]
            if let old = holder(of: new) { Self.awaitClosing(of: old) }
            sources[index] = try InputSource(
                new, bindingTo: new.binds ? [new.endpoint] : [], binder: binder, node: node, rejections: rejections)
        }

        for source in spare { source.end(after: .zero) }
        removed += spare
        subscriptions = sources.compactMap(\.self)
        push?.apply(nil, access: access)
        for (source, subscription) in zip(subscriptions, wanted) {
            source.apply(subscription, access: access)
            if let isLeading { source.setLeading(isLeading) }
            source.start()
        }
    }

    private static func awaitClosing(of source: InputSource) {
        source.endAtOnce()
        let limit = Deadline(after: .seconds(1))
        while !source.isClosed, !limit.hasPassed { SystemClock.sleep(.milliseconds(1)) }
    }

    /// Passes on what has been read. Returns whether there is more that the node has room for.
    func resume() -> Bool {
        guard push != nil || !subscriptions.isEmpty || !removed.isEmpty else { return false }
        return all.reduce(false) { hasMore, source in
            source.resume()
            return hasMore || source.hasMore
        }
    }

    /// Hears that this daemon leads, or that another does.
    func setLeading(_ isLeading: Bool) {
        if exchange(&self.isLeading, with: isLeading) == nil { takeUpSpool() }
        for source in all { source.setLeading(isLeading) }
    }

    /// What is done each second.
    func tick() {
        for source in all {
            for incident in source.peers.takeIncidents() { rejections.note(from: source.name, incident) }
        }
        removed.removeAll(where: \.isDone)
    }

    /// Reads what has arrived, and then no more.
    func finish() {
        for source in subscriptions + (push.map { [$0] } ?? []) { source.finish(after: Self.stopGrace) }
    }

    func close() {
        for source in all { source.close() }
    }

    // MARK: Across a stop

    /// Keeps what still waits, as for a worker or a link, for the next start. Call it once the node has settled.
    func fillSpool() {
        guard let mark = node.mark else { return }
        var inputs = all.flatMap { source in source.takeHeld().map { (source: source.name, held: $0) } }
        inputs.removeAll { source, held in
            let command = held.request.command
            let isSecret = node.mayBeSecret(plugin: command.plugin, command: command)
            if isSecret { rejections.note(from: source, InputSource.stopped) }
            return isSecret
        }
        guard !inputs.isEmpty else { return }
        do {
            try spool.write(InputSpool.Contents(place: (mark.store, mark.head), inputs: inputs), under: node.access)
            rejections.log.write(.info, "Inputs kept for the next start: \(inputs.count).", always: true)
        } catch {
            for input in inputs { rejections.note(from: input.source, "\(InputSource.stopped) \(error)") }
        }
    }

    /// They run only if the store is as they left it, since they would otherwise overwrite what is newer.
    private func takeUpSpool() {
        do {
            guard let kept = try spool.take(onMalformed: { rejections.note(from: $0, $1.description) }) else { return }
            let isCurrent = node.mark.map { ($0.store, $0.head) == kept.place } ?? false
            let sources = Dictionary(all.map { ($0.name, $0) }) { first, _ in first }
            for (name, held) in kept.inputs {
                if isCurrent, let source = sources[name] {
                    source.add(earlier: held)
                } else {
                    let cause = isCurrent ? "Its source has been removed." : "The store has moved on since."
                    rejections.note(from: name, "\(InputSource.stopped) \(cause)")
                }
            }
        } catch {
            rejections.note(from: "the last stop", "unavailable: The inputs that it kept are lost. \(error)")
        }
    }
}
