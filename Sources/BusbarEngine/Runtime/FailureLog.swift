import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Each entity's latest attempts that ended in an error which is not stored, for `bus.inspect`.
struct FailureLog {
    private struct Failures {
        /// As JSON, oldest first.
        var entries: [Bytes] = []
        var serial = 0
    }

    private var byEntity: [Bytes: Failures] = [:]
    /// The entities in the order that they failed. Only an entity's last place here counts.
    private var order = Queue<(entity: Bytes, serial: Int)>()
    private var serial = 0
    private var bytes = 0

    private static let limits = (each: 20, entities: 10_000, bytes: 32 << 20)

    /// What a secret command's use case says of a failure may quote its data, and so is left out.
    mutating func add(_ fault: Fault, detail: String, of request: borrowing Request, isSecret: Bool, at time: Timestamp)
    {
        var error = fault.json
        if isSecret, fault.code == .badData || fault.code == .unknownCommand {
            error["message"] = "The message is withheld, since the command is secret."
        }
        let entry = Buffer.build { entry in
            entry.append("{")
            entry.member("time", time: time)
            entry.member("id", string: request.id)
            entry.member("command", string: request.command.text)
            entry.member("error", json: error.raw.text)
            if !detail.isEmpty, !isSecret {
                entry.member("detail", string: Bytes(String(detail.unicodeScalars.prefix(2000))))
            }
            entry.append("}")
        }
        let entity = Entity.key(plugin: request.command.plugin, key: request.key)
        var failures = byEntity.removeValue(forKey: entity) ?? Failures()
        if failures.entries.count == Self.limits.each { bytes -= failures.entries.removeFirst().count }
        serial += 1
        failures.serial = serial
        failures.entries.append(entry)
        bytes += entry.count
        byEntity[entity] = failures
        order.append((entity, serial))
        if order.count > 2 * byEntity.count + 64 {
            order.removeAll { [byEntity] in byEntity[$0.entity]?.serial != $0.serial }
        }
        while byEntity.count > Self.limits.entities || bytes > Self.limits.bytes, let oldest = order.popFirst() {
            if byEntity[oldest.entity]?.serial == oldest.serial { forget(oldest.entity) }
        }
    }

    /// Newest first.
    func entries(of entity: Bytes) -> [Bytes] { byEntity[entity]?.entries.reversed() ?? [] }

    mutating func forget(_ entity: Bytes) {
        bytes -= byEntity.removeValue(forKey: entity)?.entries.reduce(0) { $0 + $1.count } ?? 0
    }
}
