import BusbarJSON
import BusbarProtocol
import BusbarStore

/// What has been counted since the process started. `bus.stats`, the metrics and the dashboard all read it as JSON.
package final class Statistics {
    /// One plugin's commands by outcome.
    final class Tally {
        fileprivate var successes = 0
        fileprivate var errors: [ErrorCode: Int] = [:]
        private var stepErrors: [ErrorCode: Int] = [:]

        func count(_ error: ErrorCode?) {
            if let error { errors[error, default: 0] += 1 } else { successes += 1 }
        }

        /// Counts the command that ended a batch. The reply is counted as an error of the batch's own.
        func count(step error: ErrorCode) { stepErrors[error, default: 0] += 1 }

        fileprivate var failures: [ErrorCode: Int] { errors.merging(stepErrors, uniquingKeysWith: +) }
        fileprivate var total: Int { failures.values.reduce(successes, +) }
    }

    struct Histogram {
        /// Upper bounds, in microseconds.
        private static let bounds: [Int64] = [
            100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000,
            10_000_000, 30_000_000,
        ]

        private var counts = [Int](repeating: 0, count: bounds.count + 1)
        private var sum: Int64 = 0
        private var bucket = 0

        mutating func add(microseconds: Int64) {
            // Times that follow each other are mostly alike, so the search starts from the last one's bucket.
            while bucket > 0, microseconds <= Self.bounds[bucket - 1] { bucket -= 1 }
            while bucket < Self.bounds.count, microseconds > Self.bounds[bucket] { bucket += 1 }
            counts[bucket] += 1
            sum &+= microseconds
        }

        /// `counts` has one entry more than `bounds`, for all that is above the last.
        fileprivate var json: JSON {
            [
                "bounds": .array(Self.bounds.map { JSON(floatLiteral: Double($0) / 1e6) }),
                "counts": .array(counts.map { JSON($0) }), "sum": JSON(floatLiteral: Double(sum) / 1e6),
            ]
        }
    }

    /// What a rejected input was aimed at, as far as that is known.
    package struct Subject {
        fileprivate let plugin: Bytes
        fileprivate let key: Bytes?
        /// What is shown of a foreign feed's message, to those who may read all of the plugin.
        package var excerpt: (topic: String, sample: String)?

        package init(plugin: Bytes, key: Bytes?) {
            self.plugin = plugin.detached()
            self.key = key?.detached()
        }
    }

    private struct Rejection {
        let time: Timestamp
        let source: String
        let reason: String
        let subject: Subject?

        func json(for reader: Client) -> JSON {
            var json: JSON = ["time": .string(time.description), "source": .string(source), "reason": .string(reason)]
            guard let subject, let excerpt = subject.excerpt, reader.mayRead(topic: subject.plugin + "/") else {
                return json
            }
            json["topic"] = .string(excerpt.topic)
            json["sample"] = .string(excerpt.sample)
            return json
        }
    }

    package var droppedReplies = 0
    private var duplicates = 0
    private var givenUp = 0
    private var commandTimes = Histogram()
    private var commitTimes = Histogram()
    /// For requests that name no plugin that exists, since no label may be a name that only a client chose.
    let unattributed = Tally()
    /// For `bus.*` commands, of which only the errors are shown.
    let busCommands = Tally()
    private var tallies: [String: Tally] = [:]
    private var rejectedInputs = 0
    private var latestRejections = Queue<Rejection>()

    private static let rejectionsKept = 20

    func tally(for plugin: String) -> Tally {
        let tally = tallies[plugin] ?? Tally()
        tallies[plugin] = tally
        return tally
    }

    func countGivingUp() { givenUp += 1 }

    func countDuplicate() { duplicates += 1 }

    func timeCommand(microseconds: Int64) { commandTimes.add(microseconds: microseconds) }

    func timeCommit(microseconds: Int64) { commitTimes.add(microseconds: microseconds) }

    package func countRejection(from source: String, _ reason: String, subject: Subject?, at time: Timestamp) {
        rejectedInputs += 1
        latestRejections.append(
            Rejection(time: time, source: source, reason: String(reason.unicodeScalars.prefix(4000)), subject: subject))
        if latestRejections.count > Self.rejectionsKept { latestRejections.popFirst() }
    }

    /// Forgets the rejections that may quote the entity's data.
    func didErase(plugin: Bytes, key: Bytes) {
        latestRejections.removeAll { $0.subject?.plugin == plugin && $0.subject?.key ?? key == key }
    }

    func json(for reader: Client) -> JSON {
        func byCode(_ counts: [ErrorCode: Int], successes: Int? = nil) -> JSON {
            let errors = ErrorCode.allCases.compactMap { code in counts[code].map { (code.rawValue, JSON($0)) } }
            return .object(JSON.Object((successes.map { [("ok", JSON($0))] } ?? []) + errors))
        }
        let all = tallies.sorted { $0.key < $1.key } + [("", unattributed)]
        let outcomes = all.filter { !$0.key.isEmpty || $0.value.total > 0 }
            .map { ($0.key, byCode($0.value.failures, successes: $0.value.successes)) }
        return [
            "commands": JSON(all.reduce(0) { $0 + $1.value.total }), "duplicates": JSON(duplicates),
            "errors": byCode(all.reduce(busCommands.errors) { $0.merging($1.value.errors, uniquingKeysWith: +) }),
            "gave_up": JSON(givenUp), "dropped_replies": JSON(droppedReplies), "rejected_inputs": JSON(rejectedInputs),
            "outcomes": .object(JSON.Object(outcomes)), "command_seconds": commandTimes.json,
            "commit_seconds": commitTimes.json,
            "latest_rejections": .array(latestRejections.reversed().map { $0.json(for: reader) }),
        ]
    }
}
