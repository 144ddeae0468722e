import BusbarJSON
import BusbarProtocol
import BusbarSystem

/// The daemon's measurements in Prometheus' text format.
struct Metrics {
    private typealias Sample = (labels: KeyValuePairs<String, String>, value: JSON?)

    private(set) var text = ""

    init(_ stats: JSON, usage: ProcessUsage?) {
        func flag(_ isSet: Bool) -> JSON { isSet ? 1 : 0 }

        // Every series is there from the start, since `rate` cannot see the step with which one begins.
        var byPlugin = stats["outcomes"] ?? [:]
        byPlugin[""] = byPlugin[""] ?? [:]
        let codes = ["ok"] + ErrorCode.allCases.filter { $0 != .gone && $0 != .notFound }.map(\.rawValue)
        let outcomes = byPlugin.members.flatMap { plugin, counts in
            codes.map { Sample(["plugin": plugin, "outcome": $0], counts[$0] ?? 0) }
        }
        family(
            "busbar_commands_total",
            "Plugin commands and follow-ups, by outcome. The plugin is empty where none was named that exists.",
            outcomes)
        single("busbar_duplicates_total", "Repeats that were answered with a stored outcome.", stats["duplicates"])
        single(
            "busbar_dropped_replies_total", "Replies that a client left before, or did not read.",
            stats["dropped_replies"])
        single(
            "busbar_rejected_inputs_total", "Inputs that could not be run and had nobody to be told.",
            stats["rejected_inputs"])
        histogram("busbar_command_seconds", "The time from a command's arrival to its reply.", stats["command_seconds"])
        histogram(
            "busbar_commit_seconds", "The time that the store takes to make a batch durable.", stats["commit_seconds"])

        family("busbar_build_info", "The daemon's version.", [(["version": Version.release], 1)])
        single("busbar_leader", "1 while this daemon leads.", flag(stats["role"] == "leader"))
        single("busbar_healthy", "1 while this daemon can commit.", flag(stats["healthy"] == true))
        single("busbar_disk_full", "1 while writes are refused for lack of room.", flag(stats["disk_full"] == true))
        single("busbar_head_seq", "The seq of the latest change.", stats["head"])
        single("busbar_oldest_seq", "The first seq that has not been pruned.", stats["oldest"])
        single("busbar_journal_bytes", "The size of the journal that is retained.", stats["journal_bytes"])
        family(
            "busbar_plugin_journal_bytes", "A plugin's share of the journal that is retained.",
            (stats["plugin_bytes"] ?? [:]).members.map { (["plugin": $0.name], $0.value) })
        single("busbar_erasures_unfinished", "Erasures whose bytes are yet to be overwritten.", stats["erasing"])
        family(
            "busbar_index_ready", "1 once an index is whole, and so is used.",
            (stats["indexes"] ?? [:]).members.map { (["index": $0.name], flag($0.value["ready"] == true)) })
        single("busbar_store_bytes", "The size of the SQLite files.", stats["store_bytes"])
        single(
            "busbar_follow_ups_pending", "Follow-ups that are yet to finish, without timers and parked ones.",
            stats["pending"])
        single(
            "busbar_follow_ups_parked", "Follow-ups, timers and groups' changes that wait for an operator.",
            stats["parked"])
        single("busbar_follow_ups_given_up_total", "Follow-ups and timers that gave up.", stats["gave_up"])
        single("busbar_timers", "Timers that are yet to finish.", stats["timers"])
        family(
            "busbar_consumer_lag", "The head less a consumer's place.",
            (stats["consumer_lag"] ?? [:]).members.map { (["consumer": $0.name], $0.value) })
        for (name, field, help) in [
            ("busbar_group_lag", "lag", "The head less the seq before a group's oldest change that is not handled."),
            ("busbar_group_deliveries_out", "out", "Deliveries that a member has taken and not reported on."),
            ("busbar_group_changes_parked", "parked", "A group's changes that wait for an operator."),
        ] {
            family(name, help, (stats["groups"] ?? [:]).members.map { (["group": $0.name], $0.value[field]) })
        }
        single("busbar_connections", "Connections to the commands socket.", stats["connections"])
        single("busbar_waiting_bytes", "The memory held by commands that have no reply yet.", stats["waiting_bytes"])
        single(
            "busbar_unread_reply_bytes", "The memory held by replies that clients have not read.", stats["unread_bytes"]
        )

        for (name, field, help) in [
            ("busbar_worker_tasks_waiting", "waiting", "Tasks that no worker has taken."),
            ("busbar_worker_tasks_out", "out", "Tasks that a worker has taken and not reported on."),
            ("busbar_workers_idle", "idle_workers", "Workers that are waiting for a task."),
        ] {
            family(name, help, (stats["workers"] ?? [:]).members.map { (["plugin": $0.name], $0.value[field]) })
        }

        for (name, field, help) in [
            ("busbar_subscription_connected", "connected", "1 while a peer is connected, past its handshake."),
            ("busbar_subscription_messages_total", "messages", "Messages that came."),
            ("busbar_subscription_rejected_total", "rejected", "Messages and elements that could not be run."),
            ("busbar_subscription_missed_total", "missed", "Sequence numbers that were skipped."),
            ("busbar_subscription_superseded_total", "superseded", "Commands that made way for a newer one."),
        ] {
            let samples = (stats["subscriptions"] ?? [:]).members.map { name, counts in
                Sample(["name": name], counts[field]?.bool.map(flag) ?? counts[field])
            }
            family(name, help, samples)
        }

        for (name, field, help) in [
            ("busbar_link_connected", "connected", "1 while a link's home answers."),
            ("busbar_link_lag", "lag", "The home's head less the link's place, as last heard."),
            ("busbar_link_last_contact_seconds", "last_contact_ms", "How long ago the home last answered."),
            ("busbar_link_snapshots_total", "snapshots", "Snapshots that a link has taken."),
            ("busbar_link_skipped_total", "skipped", "Changes and entities whose keys would be too long here."),
        ] {
            let samples = (stats["links"] ?? [:]).members.map { link, figures in
                let value = figures[field]
                let seconds = value?.double.map { JSON(floatLiteral: $0 / 1000) }
                return Sample(["link": link], name.hasSuffix("_seconds") ? seconds : value?.bool.map(flag) ?? value)
            }
            family(name, help, samples)
        }

        single(
            "process_cpu_seconds_total", "User and system CPU time.", usage.map { JSON(floatLiteral: $0.cpuSeconds) })
        single("process_resident_memory_bytes", "Resident memory.", usage.map { JSON($0.residentBytes) })
        single("process_open_fds", "Open file descriptors.", usage.map { JSON($0.descriptors) })
        single("process_max_fds", "The limit on open file descriptors.", stats["descriptor_limit"])
        single("process_start_time_seconds", "When the process started, in seconds since 1970.", stats["start_seconds"])
    }

    private mutating func single(_ name: String, _ help: String, _ value: JSON?) {
        family(name, help, [([:], value)])
    }

    private mutating func family(_ name: String, _ help: String, _ samples: [Sample]) {
        text += "# HELP \(name) \(help)\n# TYPE \(name) \(name.hasSuffix("_total") ? "counter" : "gauge")\n"
        for sample in samples { add(name, sample) }
    }

    private mutating func histogram(_ name: String, _ help: String, _ histogram: JSON?) {
        text += "# HELP \(name) \(help)\n# TYPE \(name) histogram\n"
        let bounds = (histogram?["bounds"]?.array ?? []).map(\.description) + ["+Inf"]
        var total = 0
        for (bound, count) in zip(bounds, histogram?["counts"]?.array ?? []) {
            total += count.int ?? 0
            add(name + "_bucket", (["le": bound], JSON(total)))
        }
        add(name + "_sum", ([:], histogram?["sum"]))
        add(name + "_count", ([:], JSON(total)))
    }

    /// Labels hold no control character, so JSON's escapes are Prometheus' too.
    private mutating func add(_ name: String, _ sample: Sample) {
        guard let value = sample.value else { return }
        let labels = sample.labels.map { "\($0.key)=\(JSON.string($0.value))" }.joined(separator: ",")
        text += "\(name)\(labels.isEmpty ? "" : "{\(labels)}") \(value)\n"
    }
}
