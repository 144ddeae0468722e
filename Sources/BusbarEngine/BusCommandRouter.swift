import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Checks what all `bus.*` requests have in common, and sends each to the code of its family.
final class BusCommandRouter {
    private let runtime: EngineRuntime
    private let gate: ReplyGate
    private let pipeline: Pipeline
    private let node: NodeQueries
    private let entities: EntityQueries
    private let commands: CommandQueries
    private let listings: FollowUpQueries
    private let feed: FeedCommands
    private let followUps: FollowUpCommands
    private let work: WorkCommand
    private let groups: GroupCommands
    private let repairs: RepairCommands
    /// Those that were not ready, and are asked again in a moment.
    private var postponed: [BusCall] = []

    init(
        runtime: EngineRuntime, gate: ReplyGate, pipeline: Pipeline, followUps: FollowUps, broker: WorkerBroker,
        feed: ChangeFeed, consumers: ConsumerOffsets, groups: Groups, indexes: Indexes, eraser: Eraser, links: Links
    ) {
        self.runtime = runtime
        self.gate = gate
        self.pipeline = pipeline
        node = NodeQueries(context: runtime.context)
        entities = EntityQueries(
            runtime: runtime, gate: gate, followUps: followUps, pipeline: pipeline, indexes: indexes,
            longReads: eraser.longReads, links: links, groups: groups)
        repairs = RepairCommands(runtime: runtime, pipeline: pipeline, indexes: indexes, eraser: eraser)
        commands = CommandQueries(
            deduplicator: pipeline.deduplicator, tracer: FlowTracer(ledger: runtime.ledger, followUps: followUps))
        listings = FollowUpQueries(runtime: runtime, followUps: followUps)
        self.feed = FeedCommands(
            runtime: runtime, gate: gate, feed: feed, consumers: consumers, deduplicator: pipeline.deduplicator)
        self.followUps = FollowUpCommands(
            runtime: runtime, followUps: followUps, groups: groups, replies: pipeline.replies)
        self.groups = GroupCommands(runtime: runtime, gate: gate, groups: groups)
        work = WorkCommand(runtime: runtime, broker: broker)
    }

    func stats(for reader: Client) -> JSON {
        node.leaderStats(
            for: reader, runtime: runtime, followUps: followUps.followUps.store, consumers: feed.consumers,
            broker: work.broker, indexes: entities.indexes, groups: groups.groups, links: entities.links)
    }

    func perform(_ request: Request, from pending: PendingRequest) {
        do {
            let call = try BusCall(request, pending: pending, context: runtime.context)
            let storesOutcome = call.command.traits.effect == .storesOutcome
            if storesOutcome, try pipeline.admission.answerIfRepeated(request, pending, from: call.client) { return }
            let arguments = try call.arguments()
            if let expiry = pending.expiry, expiry.hasPassed(in: runtime) { throw expiry.fault(in: runtime) }
            if storesOutcome { try runtime.requireWritable() }
            try route(call, arguments)
        } catch {
            gate.fail(pending, runtime.context.fault(for: error, in: request.command.description))
        }
    }

    func removeAll() -> [PendingRequest] {
        exchange(&postponed, with: []).map(\.pending) + entities.longReads.removeAll()
    }

    private func route(_ call: BusCall, _ arguments: Arguments) throws {
        let pending = call.pending
        switch call.command {
        case .ping:
            let ledger = runtime.ledger
            let result = node.ping(
                bus: ledger.identity.bus, store: ledger.identity.store, head: ledger.journal.synced.seq, role: "leader",
                idsSince: ledger.idsSince
            )
            gate.answerAtOnce(pending, result: result.raw.text)
        case .reload: gate.answerAtOnce(pending, result: try runtime.context.environment.reload().raw.text)
        case .describe:
            gate.answer(
                pending, result: try node.describe(announced: AnnouncedCommands(runtime: runtime).commands).raw.text)
        case .stats: gate.answer(pending, result: stats(for: call.client).raw.text)
        case .get: try entities.get(call, arguments)
        case .put: try repairs.put(call, arguments)
        case .erase: if try !repairs.erase(call, arguments) { postpone(call) }
        case .find: if try !entities.find(call, arguments) { postpone(call) }
        case .count: if try !entities.count(call, arguments) { postpone(call) }
        case .inspect: if try !entities.inspect(call, arguments) { postpone(call) }
        case .list: if try !entities.list(call, arguments) { postpone(call) }
        case .history: try entities.history(call, arguments)
        case .status: gate.answer(pending, result: try commands.status(arguments, for: call.client))
        case .trace: gate.answer(pending, result: try commands.trace(arguments, for: call.client))
        case .timers: gate.answer(pending, result: try listings.timers(arguments, for: call.client))
        case .pending: gate.answer(pending, result: try listings.pending(arguments, for: call.client))
        case .parked: gate.answer(pending, result: try listings.parked(arguments, and: groups.groups, for: call.client))
        case .changes: try feed.changes(call, arguments)
        case .consume: try groups.consume(call, arguments)
        case .batch: pipeline.start(try Batch(call, arguments, catalog: runtime.context.catalog), from: pending)
        case .forget where try arguments.value("link") != nil: try entities.links.forget(call, arguments)
        case .forget where try arguments.value("group") != nil: try groups.forget(call, arguments)
        case .forget: try feed.forget(call, arguments)
        case .schedule: try followUps.schedule(call, arguments)
        case .unschedule: try followUps.unschedule(call, arguments)
        case .retry: try followUps.retry(call, arguments)
        case .discard: try followUps.discard(call, arguments)
        case .work: try work.perform(call, arguments)
        }
    }

    private func postpone(_ call: BusCall) {
        postponed.append(call)
        guard postponed.count == 1 else { return }
        runtime.deadlines.after(.milliseconds(2)) { [unowned self] in
            for call in exchange(&postponed, with: []) {
                pipeline.enqueue(busCommand: call.request, from: call.pending)
            }
        }
    }
}
