import BusbarJSON
import BusbarKit
import BusbarProtocol
import BusbarStore

/// The results of `bus.ping`, `bus.describe` and `bus.stats`, as far as a standby knows them too.
struct NodeQueries {
    let context: NodeContext

    func ping(bus: Bytes, store: Bytes, head: Int64, role: String, idsSince: Timestamp) -> JSON {
        var ping: JSON = [
            "store": .string(store.string), "head": JSON(head), "role": .string(role),
            "ids_since": .string(idsSince.description), "ordered": true,
        ]
        if !bus.isEmpty { ping["bus"] = .string(bus.string) }
        return ping
    }

    /// The counters, with the gauges at zero.
    func standbyStats(for reader: Client) -> JSON {
        var stats = context.statistics.json(for: reader)
        stats["subscriptions"] = context.environment.subscriptionStats
        for gauge in ["pending", "timers", "parked", "erasing"] { stats[gauge] = 0 }
        for table in ["consumers", "consumer_lag", "workers", "indexes", "groups", "links"] { stats[table] = [:] }
        stats["role"] = "standby"
        stats["uptime_ms"] = JSON((context.environment.uptime - context.started) / 1000)
        stats["waiting_bytes"] = JSON(context.accounts.bytes)
        return stats
    }

    func leaderStats(
        for reader: Client, runtime: EngineRuntime, followUps: FollowUpStore, consumers: ConsumerOffsets,
        broker: WorkerBroker, indexes: Indexes, groups: Groups, links: Links
    )
        -> JSON
    {
        var stats = standbyStats(for: reader)
        let journal = runtime.ledger.journal
        let seqs = consumers.seqsByLabel
        stats["role"] = "leader"
        stats["pending"] = JSON(followUps.pending)
        stats["timers"] = JSON(followUps.timers)
        stats["parked"] = JSON(Int(followUps.parked) + groups.parkedCount)
        stats["groups"] = groups.stats
        stats["links"] = links.stats
        stats["consumers"] = .object(JSON.Object(seqs.map { ($0.label, JSON($0.seq)) }))
        stats["consumer_lag"] = .object(JSON.Object(seqs.map { ($0.label, JSON(max(journal.synced.seq - $0.seq, 0))) }))
        stats["workers"] = broker.stats
        stats["store"] = .string(runtime.ledger.identity.store.string)
        stats["head"] = JSON(journal.synced.seq)
        stats["oldest"] = JSON(journal.pruned.seq + 1)
        stats["journal_bytes"] = JSON(journal.size)
        let usage = journal.summary.usage.plugins.filter { $0.bytes > 0 }.sorted { $0.name < $1.name }
        stats["plugin_bytes"] = .object(JSON.Object(usage.map { ($0.name.string, JSON($0.bytes)) }))
        stats["erasing"] = JSON(journal.erasures.count)
        stats["indexes"] = indexes.stats
        stats["disk_full"] = .bool(runtime.phase == .full)
        return stats
    }

    /// `announced` gives the commands that a plugin's workers have described.
    func describe<Failure>(announced: (Bytes) throws(Failure) -> [CommandDescription]) throws(Failure) -> JSON {
        let plugins = try context.catalog.plugins.map { plugin throws(Failure) -> JSON in
            var commands: [CommandDescription]
            if case .swift(let host) = plugin.service {
                commands = host.commands
            } else {
                let known = try announced(plugin.name)
                commands = plugin.offered?.map { name in known.first { $0.name == name } ?? .init(name: name) } ?? known
                // A link must hear of a secret before any worker has described it.
                for name in plugin.secret where plugin.offered == nil && !commands.contains(where: { $0.name == name })
                {
                    commands.append(CommandDescription(name: name))
                }
            }
            let described = commands.map { command -> JSON in
                var json: JSON = [
                    "name": .string(command.name.string), "summary": .string(command.summary), "schema": command.schema,
                ]
                if plugin.isSecret(CommandName(trusted: plugin.name + "." + command.name)) { json["secret"] = true }
                return json
            }
            let server: JSON = plugin.isSwift ? "swift" : plugin.isLinked ? "links" : "workers"
            return ["name": .string(plugin.name.string), "served_by": server, "commands": .array(described)]
        }
        var routes: [JSON] = []
        for route in context.catalog.plugins.flatMap({ $0.noticeRoutes + $0.refusalRoutes }) {
            let json: JSON = [
                "from": .string(route.source.name), "to": .string(route.target.name),
                "on": .string(route.trigger.rawValue),
            ]
            if !routes.contains(json) { routes.append(json) }
        }
        for (source, targets) in context.workerRoutes.sorted(by: { $0.key < $1.key }) {
            routes += targets.sorted().map {
                ["from": .string(source.string), "to": .string($0.string), "on": "worker"]
            }
        }
        return [
            "protocol": JSON(Version.wireProtocol), "version": .string(Version.release),
            "changes": .array(context.settings.changesEndpoints.map(JSON.string)), "plugins": .array(plugins),
            "routes": .array(routes), "limits": Limit.json,
        ]
    }
}
