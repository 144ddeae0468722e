import BusbarJSON
import BusbarProtocol
import BusbarStore

/// `bus.get`, `bus.list` and `bus.history`. Each returns its result.
extension Engine {
    /// How many rows a list passes, and how many blocks a history reads, before it ends its page early.
    private static let rowBudget = 50_000
    private static let blockBudget = 2000

    private func namedEntity(_ arguments: Arguments, for client: Client) throws -> (
        plugin: Bytes, key: Bytes, entity: Entity
    ) {
        let (plugin, key) = (try arguments.requiredString("plugin"), try arguments.requiredString("key", .key))
        _ = try bus.registry.require(plugin)
        guard client.mayRead(plugin: plugin, key: key) else {
            throw client.forbidden("read \("\(plugin)/\(key)/".quoted)")
        }
        return (plugin, key, try ledger.rows.entity(at: Entity.key(plugin: plugin, key: key)))
    }

    func get(_ arguments: Arguments, for client: Client) throws -> Bytes {
        let entity = try namedEntity(arguments, for: client).entity
        return Buffer.build { result in
            result.append("{")
            result.member("version", integer: entity.version)
            result.member("state", json: entity.exists ? entity.view : "null")
            result.append("}")
        }
    }

    func list(_ arguments: Arguments, for client: Client) throws -> Bytes {
        let plugin = try arguments.requiredString("plugin")
        let (prefix, after, limit) = (
            try arguments.string("prefix") ?? Bytes(), try arguments.string("after"), try arguments.limit()
        )
        _ = try bus.registry.require(plugin)
        let topic = plugin + "/" + prefix
        guard client.mayRead(topic: topic) else {
            throw client.forbidden("read all that begins with \(topic.string.quoted)")
        }
        let range = Entity.key(plugin: plugin, key: prefix).asPrefix
        let start =
            after.map { max(Entity.key(plugin: plugin, key: $0).successor, range.lowerBound) } ?? range.lowerBound

        var result = Buffer()
        var (count, passed) = (0, 0)
        var last = Bytes()
        var isCutShort = false
        result.append(#"{"entities":["#)
        try ledger.rows.scan(min(start, range.upperBound)..<range.upperBound) { rowKey, row throws(StoreError) in
            let entity = try Entity(row: row)
            isCutShort =
                passed == Self.rowBudget || entity.exists && (count == limit || result.count >= Limit.pageBytes)
            guard !isCutShort else { return false }
            last = Entity.name(ofRow: rowKey).key
            passed += 1
            guard entity.exists else { return true }
            count += 1
            result.element()
            result.append("{")
            result.member("key", string: last)
            result.member("version", integer: entity.seq)
            result.member("state", json: entity.view)
            result.append("}")
            return true
        }
        result.append("]")
        if isCutShort { result.member("next", string: last) } else { result.member("next", json: "null") }
        result.member("store", string: ledger.identity.store)
        result.member("head", integer: ledger.journal.end.seq)
        result.append("}")
        return result.bytes()
    }

    func history(_ arguments: Arguments, for client: Client) throws -> Bytes {
        let (before, limit) = (try arguments.integer("before") ?? .max, try arguments.limit())
        let (plugin, key, entity) = try namedEntity(arguments, for: client)
        var result = Buffer()
        var next: Int64?
        result.append(#"{"changes":["#)
        switch try lastChange(before: before, plugin: plugin, key: key, latest: entity.seq) {
        case .notAbove(let seq):
            next = seq + 1
        case .found(var seq):
            var (count, budget) = (0, Self.blockBudget)
            while count < limit, result.count < Limit.pageBytes, budget > 0, let record = try ledger.journal.change(seq)
            {
                result.element()
                result.appendChange(record, withData: true)
                (seq, count) = (record.prev, count + 1)
                next = seq > ledger.journal.pruned.seq ? record.seq : nil
                if record.seq - record.prev > 16 { budget -= 1 }
            }
        }
        result.append("]")
        if let next { result.member("next", integer: next) } else { result.member("next", json: "null") }
        result.append("}")
        return result.bytes()
    }

    private enum Search {
        /// The seq of the change, or 0 if there is none.
        case found(Int64)
        /// The search ran out of budget, and knows only this much.
        case notAbove(Int64)
    }

    /// Searches from both sides at once: back along the entity's own changes, which is quick if it has few, and back
    /// through the journal, which is quick if it has many.
    private func lastChange(before: Int64, plugin: Bytes, key: Bytes, latest: Int64) throws(StoreError) -> Search {
        var (own, unsearched) = (latest, before)
        for _ in 0..<Self.blockBudget / 2 {
            guard own >= before else { return .found(own) }
            guard let block = try ledger.journal.block(withChange: unsearched) else { return .found(0) }
            var found: Int64?
            try block.forEachRecord(seqs: 1...unsearched) { _, record in
                unsearched = min(unsearched, record.seq - 1)
                if record.key == key, record.plugin == plugin { found = record.seq < before ? record.seq : record.prev }
                return true
            }
            if let found { return .found(found) }
            own = try ledger.journal.change(own)?.prev ?? 0
        }
        return .notAbove(unsearched)
    }
}
