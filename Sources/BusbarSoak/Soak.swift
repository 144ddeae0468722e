import BusbarJSON
import BusbarSystem
import Glibc

/// Loads a daemon of its own under faults, and checks the guarantees all the while.
package final class Soak {
    package enum Fault: String, CaseIterable, Sendable {
        case kill
        case freeze
        case terminate
        case reload
        case worker
        case deploy
        case clock
        case peers
        case member
        case link
        case database
    }

    package struct Options: Sendable {
        package var duration = Duration.seconds(60)
        package var seed: UInt64 = 1
        package var faults = Fault.allCases
        /// The mean time between two faults.
        package var faultInterval = Duration.seconds(3)
        /// The most commands to send in a second.
        package var rate: Int?
        package var parentFolder = "/var/tmp"
        /// A PostgreSQL URL, and a shell command that restarts that server.
        package var database: String?
        package var databaseRestart: String?

        package init() {}
    }

    private let options: Options
    private let soak: SoakContext
    private let writers: [Writer]
    private let workers: [BankWorker]
    private let transferrer: Transferrer
    private let members: [GroupMember]
    private let centre: Centre
    private let publisher: ForeignPublisher
    private let auditor: Auditor
    private let followers: [Follower]
    private let observer: Observer
    private let misbehavingPeers: MisbehavingPeers
    private let peers: [any Peer]
    /// Apart from the peers' numbers, so that a seed gives the same faults however the load falls.
    private var faultRandom: SeededRandom
    private var injected: [Fault: Int] = [:]
    private var restarter: pid_t?
    private var samples: [JSON] = []
    private let began = SystemClock.uptime

    /// The load pauses while a reader is this far behind, so that pruning cannot overtake it.
    private static let lagLimit: Int64 = 100_000

    package init(_ options: Options) throws {
        raiseDescriptorLimit()
        let soak = try SoakContext(cluster: Cluster(options: options), seed: options.seed)
        self.options = options
        self.soak = soak
        faultRandom = SeededRandom(seed: ~options.seed)
        writers = (0..<16).map { Writer(soak, name: "w\($0)") }
        workers = (0..<4).map { BankWorker(soak, name: "teller-\($0)", release: $0 / 2) }
        followers = [Follower(soak, isSlow: false), Follower(soak, isSlow: true)]
        publisher = try ForeignPublisher(soak)
        auditor = Auditor(soak)
        observer = Observer(soak)
        misbehavingPeers = MisbehavingPeers(soak)
        transferrer = Transferrer(soak)
        members = (0..<3).map { _ in GroupMember(soak) }
        centre = try Centre(soak)
        let singles: [any Peer] = [publisher, auditor, observer, MisbehavingClient(soak), transferrer, centre]
        peers = writers + workers + followers + members + singles
    }

    /// Returns the report. `sample` is told the figures some sixty times along the way.
    package func run(sample: (JSON) -> Void) throws -> JSON {
        let end = Deadline(after: options.duration)
        let sampleInterval = max(options.duration / 60, .seconds(1))
        var (nextFault, nextSample) = (Deadline(after: options.faultInterval), Deadline(after: sampleInterval))
        var (turn, granted) = (0, 0)
        while !end.hasPassed, soak.checker.isClean {
            if nextFault.hasPassed, soak.cluster.isCalm, restarter == nil {
                try injectFault()
                nextFault = Deadline(after: options.faultInterval * Double.random(in: 0.3...1.7, using: &faultRandom))
            }
            let lag = auditor.daemonHead - (followers.map(\.digest.count) + [soak.checker.head]).min()!
            let due = options.rate.map { Int(Double($0) * elapsed) - granted } ?? .max
            let allowance = lag > Self.lagLimit ? 0 : min(due, 1024)
            soak.allowance = allowance
            // Starting with another writer each time shares a small allowance among them.
            turn += 1
            _ = try writers[turn % writers.count].step()
            try step()
            granted += allowance - soak.allowance
            if nextSample.hasPassed {
                nextSample = Deadline(after: sampleInterval)
                sample(takeSample())
            }
        }
        let loadSeconds = elapsed
        if soak.checker.isClean { try drain() }
        return report(loadSeconds: loadSeconds)
    }

    private var elapsed: Double { Double(SystemClock.uptime - began) / 1e6 }

    private func step() throws {
        if let complaint = try soak.cluster.supervise() { soak.checker.note(.conduct, complaint) }
        if let process = restarter, waitpid(process, nil, WNOHANG) == process { restarter = nil }
        var didWork = false
        for peer in peers where try peer.step() { didWork = true }
        if !didWork || options.rate != nil { SystemClock.sleep(.milliseconds(options.rate == nil ? 1 : 4)) }
    }

    private func injectFault() throws {
        let possible = options.faults.filter { $0 != .database || options.databaseRestart != nil }
        // Kills are what matters most, and come twice as often.
        guard let fault = (possible + possible.filter { $0 == .kill }).randomElement(using: &faultRandom) else {
            return
        }
        injected[fault, default: 0] += 1
        switch fault {
        case .kill: soak.cluster.signal(SIGKILL)
        case .freeze: soak.cluster.freeze(for: .milliseconds(100 + faultRandom.number(below: 1500)))
        case .terminate: soak.cluster.signal(SIGTERM)
        case .reload: soak.cluster.signal(SIGHUP)
        case .worker: for worker in workers { worker.vanishes = true }
        // The second release comes, or is rolled back.
        case .deploy: for worker in workers.suffix(2) { worker.isStopped.toggle() }
        case .clock:
            let steps: [Duration] = [.seconds(-3600), .seconds(-2), .zero, .seconds(2), .seconds(86_400 * 30)]
            soak.cluster.setClock(ahead: steps[faultRandom.number(below: steps.count)])
        case .peers: try misbehavingPeers.visit()
        case .member: for member in members { member.vanishes = true }
        case .link: centre.kill()
        case .database:
            restarter = try spawn(
                "/bin/sh", ["sh", "-c", options.databaseRestart ?? ""], log: soak.cluster.folder + "/log")
        }
    }

    /// Lets all that has begun come to its end, and then has the checker look for what is missing.
    private func drain() throws {
        soak.allowance = 0
        soak.isLoading = false
        let limit = Deadline(after: .seconds(90))
        while !limit.hasPassed, soak.checker.isClean {
            let isIdle =
                writers.allSatisfy(\.isIdle) && publisher.isIdle && transferrer.requests.isIdle && centre.isIdle
            if !isIdle || !soak.cluster.isCalm { observer.stats = nil }
            let head = observer.stats.flatMap { $0["pending"] == 0 && $0["timers"] == 0 ? $0["head"]?.int : nil }.map(
                Int64.init)
            let isCaughtUp =
                head == soak.checker.head && followers.allSatisfy { $0.digest.count == head } && centre.hasCaughtUp
                && observer.stats?["groups"]?["books"]?["lag"] == 0
            if isCaughtUp, soak.checker.unsettledTransfers == 0 || observer.stats?["parked"] != 0 { break }
            try step()
        }
        centre.finish()
        soak.checker.finish(followers: followers.map(\.digest))
    }

    private func takeSample() -> JSON {
        let usage = soak.cluster.usage
        samples.append([
            "seconds": JSON(Int(elapsed)), "commands": JSON(soak.latencies.count),
            "faults": JSON(injected.values.reduce(0, +)),
            "memory_mib": JSON((usage?.residentBytes ?? 0) >> 20), "descriptors": JSON(usage?.descriptors ?? 0),
            "disk_mib": JSON(soak.cluster.bytesOnDisk >> 20),
        ])
        return samples[samples.count - 1]
    }

    private func report(loadSeconds: Double) -> JSON {
        let (checker, latencies) = (soak.checker, soak.latencies)
        let percentiles = [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999), ("max", 1)].map {
            ($0, JSON(floatLiteral: latencies.milliseconds(at: $1)))
        }
        return [
            "ok": .bool(checker.isClean), "seed": JSON(options.seed), "seconds": JSON(Int(loadSeconds)),
            "commands": JSON(latencies.count),
            "changes": JSON(checker.head), "rate": JSON(Int(Double(latencies.count) / loadSeconds)),
            "latency_ms": .object(JSON.Object(percentiles)),
            "faults": .object(JSON.Object(Fault.allCases.map { ($0.rawValue, JSON(injected[$0] ?? 0)) })),
            "violations": .object(
                JSON.Object(Checker.Violation.allCases.map { ($0.rawValue, JSON(checker.counts[$0] ?? 0)) })),
            "examples": .array(checker.examples.map(JSON.string)), "folder": .string(soak.cluster.folder),
            "samples": .array(samples),
        ]
    }
}
