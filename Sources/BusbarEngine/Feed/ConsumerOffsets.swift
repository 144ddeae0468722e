import BusbarJSON
import BusbarProtocol
import BusbarStore

/// The named readers of the journal, and how far each has come. Each client has names of its own.
final class ConsumerOffsets {
    struct Name: Hashable {
        /// Empty unless the client is listed.
        let client: Bytes
        let name: Bytes

        fileprivate var key: Bytes { Table.consumers.key(client.isEmpty ? name : client + Bytes([0]) + name) }
    }

    struct Offset: Equatable {
        let seq: Int64
        /// The store's count of rewinds when the consumer was put there.
        let rewinds: Int64
        /// Those of its latest request.
        let topics: [Bytes]
        /// What its client could read then.
        let readable: [Bytes]
    }

    private let ledger: Ledger
    private var offsets: [Name: Offset] = [:]
    /// The position of the latest record that changed an offset.
    private var lastWrite: Int64 = 0

    init(ledger: Ledger) throws(StoreError) {
        self.ledger = ledger
        try ledger.rows.scan(Table.consumers.range) { key, value throws(StoreError) in
            let split = key.firstIndex(of: 0)
            let name = Name(client: key.slice(1..<(split ?? 1)), name: key.slice(from: (split ?? 0) + 1))
            var reader = BinaryReader(value)
            let seq = try reader.number()
            let rewinds = reader.isAtEnd ? 0 : try reader.number()
            var topics = [Bytes()]
            if !reader.isAtEnd { topics = try (0..<reader.number()).map { _ throws(StoreError) in try reader.field() } }
            var readable: [Bytes] = []
            while !reader.isAtEnd { readable.append(try reader.field()) }
            offsets[name] = Offset(seq: seq, rewinds: rewinds, topics: topics, readable: readable)
            return true
        }
    }

    /// The plugin's changes above this are in some consumer's backlog. `nil` stands for all plugins.
    func lowestSeq(covering plugin: Bytes?) -> Int64 {
        let covers = { (topic: Bytes) in plugin.map(topic.mayCover) ?? true }
        return offsets.values.lazy.filter { $0.topics.contains(where: covers) }.map(\.seq).min() ?? .max
    }

    var areDurable: Bool { lastWrite <= ledger.journal.synced.position }

    /// Each consumer's seq, by its name. Where several clients have one of that name, it is `CLIENT/NAME`, with primes
    /// if even that is taken.
    var seqsByLabel: [(label: String, seq: Int64)] {
        let counts = Dictionary(offsets.keys.map { ($0.name, 1) }, uniquingKeysWith: +)
        var seqs: [String: Int64] = [:]
        for (name, offset) in offsets.sorted(by: { $0.key.key < $1.key.key }) {
            var label = (counts[name.name] == 1 || name.client.isEmpty ? name.name : name.client + "/" + name.name)
                .string
            while seqs[label] != nil { label += "'" }
            seqs[label] = offset.seq
        }
        return seqs.sorted { $0.key < $1.key }.map { ($0.key, $0.value) }
    }

    subscript(name: Name) -> Offset? { offsets[name] }

    /// The consumers of that name, whoever's they are.
    func all(named name: Bytes) -> [Name] { offsets.keys.filter { $0.name == name } }

    /// Puts a consumer at a seq, and returns the record's position. `former` is a name that it has had until now.
    func move(_ name: Name, to offset: Offset, from former: Name? = nil) throws(Fault) -> Int64 {
        guard offsets[name] != nil || former != nil || offsets.count < Limit.consumers else {
            throw Fault(.tooLarge, "There are already \(Limit.consumers) consumers, which is the limit. Forget some.")
        }
        if let former { offsets[former] = nil }
        offsets[Name(client: name.client, name: name.name.detached())] = offset
        let row = Buffer.build { row in
            row.append(number: offset.seq)
            row.append(number: offset.rewinds)
            row.append(number: Int64(offset.topics.count))
            for prefix in offset.topics + offset.readable { row.append(field: prefix) }
        }
        lastWrite = ledger.write { transaction in
            if let former { transaction.remove(former.key) }
            transaction.put(row, at: name.key)
        }
        return lastWrite
    }

    /// Returns the record's position.
    func forget(_ name: Name) throws(Fault) -> Int64 {
        guard offsets.removeValue(forKey: name) != nil else {
            throw Fault(.notFound, "There is no consumer \(name.name.string.quoted).")
        }
        lastWrite = ledger.write { $0.remove(name.key) }
        return lastWrite
    }
}
