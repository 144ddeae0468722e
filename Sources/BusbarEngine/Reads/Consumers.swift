import BusbarJSON
import BusbarProtocol
import BusbarStore

/// The named readers of the journal, and how far each has come.
final class Consumers {
    private let ledger: Ledger
    private(set) var places: [Bytes: Int64] = [:]

    init(ledger: Ledger) throws(StoreError) {
        self.ledger = ledger
        try ledger.rows.scan(Table.consumers.range) { key, value throws(StoreError) in
            var reader = BinaryReader(value)
            places[key.slice(from: 1)] = try reader.number()
            return true
        }
    }

    /// Changes above this are in some consumer's backlog.
    var lowestPlace: Int64 { places.values.min() ?? .max }

    func move(_ name: Bytes, to place: Int64, at time: Timestamp) throws(Fault) {
        guard places[name] != nil || places.count < Limit.consumers else {
            throw Fault(.tooLarge, "There are already \(Limit.consumers) consumers, which is the limit. Forget some.")
        }
        places[name.detached()] = place
        ledger.write([.put(Table.consumers.key(name), Buffer.build { $0.append(number: place) })], at: time)
    }

    func forget(_ name: Bytes, at time: Timestamp) throws(Fault) {
        guard places.removeValue(forKey: name) != nil else {
            throw Fault(.notFound, "There is no consumer \(name.string.quoted).")
        }
        ledger.write([.remove(Table.consumers.key(name))], at: time)
    }
}
