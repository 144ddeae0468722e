import BusbarKit
import Synchronization

/// Thrown by a group's handler to park its change at once, since no retry would help.
public struct Park: Error, CustomStringConvertible {
    /// What `bus.parked` shows of it.
    public let description: String

    /// `reason` is for the operator.
    public init(_ reason: String) {
        description = reason
    }
}

extension BusClient {
    /// Handles a share of a group's changes until the task is cancelled, and then reports on what it has.
    ///
    /// Each change is handled at least once, and each entity's in order. Leases are extended while `handle` runs. If it
    /// throws, the change is tried again and in the end parked, and only its own entity waits meanwhile.
    ///
    /// - Parameters:
    ///   - topic: What the group covers. The first member fixes it, and `nil` is that or everything.
    ///   - fromHead: Whether a new group leaves out the changes that there are already.
    ///   - limit: How many changes to take at once.
    public func consume(
        group: String, topic: String? = nil, fromHead: Bool = false, limit: Int = 100, lease: Duration = .seconds(30),
        handle: (Change) async throws -> Void
    ) async throws {
        try await consume(group: group, topic: topic, fromHead: fromHead, limit: limit, lease: lease, handle: handle) {}
    }

    /// `beforeReporting` may wait until what `handle` has done can no longer be lost. If it is cancelled, all is given
    /// back.
    package func consume(
        group: String, topic: String?, fromHead: Bool, limit: Int, lease: Duration,
        handle: (Change) async throws -> Void,
        beforeReporting: () async throws -> Void
    ) async throws {
        let query: JSON = [
            "group": .string(group), "topic": topic.map(JSON.string) ?? .null, "start": fromHead ? "head" : "oldest",
            "lease_ms": JSON(lease.milliseconds),
        ]
        @Sendable func request(_ done: [JSON], limit: Int) -> JSON {
            var request = query
            (request["done"], request["limit"], request["wait_ms"]) = (.array(done), JSON(limit), 20_000)
            return request
        }
        let held = HeldDeliveries()
        let extender = Task {
            while (try? await Task.sleep(for: lease / 3)) != nil {
                let reports = held.tokens.map { ["delivery": $0, "extend": true] as JSON }
                // If this is lost, the lease ends and the changes are handed out again.
                if !reports.isEmpty { _ = try? await bus("consume", request(reports, limit: 0)) }
            }
        }
        defer { extender.cancel() }
        var done: [JSON] = []
        while !Task.isCancelled {
            let result: JSON
            do { result = try await keepAsking("consume", request(done, limit: limit)) } catch is CancellationError {
                break
            }
            let deliveries = result["deliveries"]?.array ?? []
            held.tokens = deliveries.compactMap { $0["delivery"] }
            done = []
            for var delivery in deliveries {
                delivery["store"] = result["store"]
                done.append(await Self.report(on: delivery, handle: handle))
            }
            do { try await beforeReporting() } catch is CancellationError {
                done = held.tokens.map { ["delivery": $0, "handled": 0] }
                break
            }
            held.tokens = []
        }
        // A task of its own is not cancelled with this one.
        if !done.isEmpty { _ = try await Task { [done] in try await bus("consume", request(done, limit: 0)) }.value }
    }

    private static func report(on delivery: JSON, handle: (Change) async throws -> Void) async -> JSON {
        var report: JSON = ["delivery": delivery["delivery"] ?? .null]
        for (index, change) in delivery.changes.enumerated() {
            do {
                try Task.checkCancellation()
                try await handle(change)
            } catch {
                report["handled"] = JSON(index)
                if !Task.isCancelled {
                    report[error is Park ? "park" : "fail"] = .string(String("\(error)".prefix(2000)))
                }
                break
            }
        }
        return report
    }
}

private final class HeldDeliveries: Sendable {
    private let held = Mutex<[JSON]>([])

    var tokens: [JSON] {
        get { held.withLock { $0 } }
        set { held.withLock { $0 = newValue } }
    }
}
