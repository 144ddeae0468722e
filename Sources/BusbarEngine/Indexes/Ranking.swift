import BusbarJSON
import BusbarProtocol
import BusbarStore

/// One page of `bus.find`: the first entities by rank, of all that are shown to it in any order.
struct Ranking: Findings {
    private struct Found {
        let rank: Bytes
        let keyStart: Int
        let version: Int64
        let view: Bytes

        var key: Bytes { rank.slice(from: keyStart) }
        var bytes: Int { view.count + rank.count - keyStart + 40 }
    }

    let cursor: (value: Bytes, key: Bytes)?
    private(set) var heldBytes = 0
    private let order: ValuePath?
    private let isDescending: Bool
    private let limit: Int
    private let start: Bytes?
    /// Ties a cursor to its order.
    private let seed: UInt64
    private var found: [Found] = []
    /// The last rank of the page, once more are known to follow.
    private var edge: Bytes?

    init(_ query: Query, _ arguments: Arguments) throws(Fault) {
        order = query.order
        isDescending = query.isDescending
        limit = try arguments.limit()
        seed = Bytes(query.order?.text ?? "").checksum(seed: query.isDescending ? 1 : 0)
        let given = try arguments.string("after")
        cursor = given.flatMap { [seed] in Self.cursor(in: $0, seed: seed) }
        guard (cursor == nil) == (given == nil) else {
            throw arguments.fault("after", "must be the next of an earlier page with the same order")
        }
        start = cursor.map { $0.value + $0.key }
    }

    var enough: Int { limit + 1 }

    func wants(key: Bytes) -> Bool { order != nil || wants(rank: key) }

    private func wants(rank: Bytes) -> Bool {
        start.map { isBefore($0, rank) } != false && edge.map { isBefore(rank, $0) } != false
    }

    private func isBefore(_ one: Bytes, _ other: Bytes) -> Bool { isDescending ? other < one : one < other }

    mutating func add(key: Bytes, _ entity: Entity) throws(Fault) {
        var rank = key
        if let order {
            let value = order.value(in: RawJSON(trusted: entity.view))
            guard
                value.map({ $0.text.count <= Limit.orderValueBytes + 2 || [.array, .object].contains($0.kind) })
                    != false
            else {
                throw Fault(
                    .tooLarge,
                    "The entity \(key.string.quoted) has more than the limit of \(Limit.orderValueBytes) bytes at data.order."
                )
            }
            rank = Buffer.build { rank in
                rank.append(sortKeyOf: value)
                rank.append(key)
            }
        }
        guard wants(rank: rank) else { return }
        found.append(
            Found(
                rank: rank.detached(), keyStart: rank.count - key.count, version: entity.seq,
                view: entity.view.detached()))
        heldBytes += found[found.count - 1].bytes + rank.count
        if found.count > 2 * limit + 16 || heldBytes > 4 * Limit.pageBytes { cutToPage() }
    }

    mutating func isComplete(at bound: Bytes) -> Bool {
        if found.count > limit || heldBytes >= Limit.pageBytes { cutToPage() }
        guard let edge else { return false }
        return isDescending ? bound < edge && !edge.hasPrefix(bound) : edge <= bound
    }

    func mayShow(key: Bytes) -> Bool { found.contains { $0.key == key } }

    private mutating func cutToPage() {
        found.sort { [isDescending] in isDescending ? $1.rank < $0.rank : $0.rank < $1.rank }
        var bytes = 0
        let page = found.prefix(limit).prefix { exchange(&bytes, with: bytes + $0.bytes) < Limit.pageBytes }
        if page.count < found.count { edge = page.last?.rank }
        found = Array(page)
        heldBytes = found.reduce(0) { $0 + $1.bytes + $1.rank.count }
    }

    mutating func appendMembers(to result: inout Buffer) {
        cutToPage()
        result.member("entities", json: "[")
        for entity in found { result.appendEntity(key: entity.key, version: entity.version, view: entity.view) }
        result.append("]")
        result.member(next: edge == nil ? nil : found.last.map(cursor(after:)))
    }

    // MARK: Cursors

    private func cursor(after last: Found) -> Bytes {
        let content = Buffer.build { content in
            content.append(field: last.rank.slice(0..<last.keyStart))
            content.append(field: last.key)
        }
        let signed = content + Buffer.build { $0.append(bigEndian: content.checksum(seed: seed), width: 4) }
        return Buffer.build { text in for byte in signed { text.append(hex: byte) } }
    }

    private static func cursor(in text: Bytes, seed: UInt64) -> (value: Bytes, key: Bytes)? {
        let pairs = stride(from: 0, to: text.count - 1, by: 2).compactMap {
            UInt8(text.slice($0..<$0 + 2).string, radix: 16)
        }
        guard pairs.count * 2 == text.count, pairs.count > 4 else { return nil }
        let signed = Bytes(pairs)
        var reader = BinaryReader(signed)
        guard let value = try? reader.field(), let key = try? reader.field(),
            case let checksum = signed.slice(0..<reader.offset).checksum(seed: seed),
            (try? reader.bigEndian(width: 4)) == checksum & 0xFFFF_FFFF
        else { return nil }
        return (value, key)
    }
}

extension Buffer {
    /// Appends an element of a page's `entities`.
    mutating func appendEntity(key: Bytes, version: Int64, view: Bytes) {
        element()
        append("{")
        member("key", string: key)
        member("version", integer: version)
        member("state", json: view)
        append("}")
    }
}
