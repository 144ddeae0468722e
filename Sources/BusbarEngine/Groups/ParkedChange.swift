import BusbarJSON
import BusbarProtocol
import BusbarStore

/// A change that a group has given up on, as `bus.parked` lists it.
struct ParkedChange {
    /// It spells out where the change is, and sorts so.
    struct ID: Comparable {
        let group: Int64
        let seq: Int64

        init(group: Int64, seq: Int64) {
            self.group = group
            self.seq = seq
        }

        init?(_ text: Bytes) {
            let parts = text.string.split(separator: ".").dropFirst().compactMap { Int64($0, radix: 36) }
            guard text.hasPrefix("~group."), parts.count == 2 else { return nil }
            self.init(group: parts[0], seq: parts[1])
        }

        var text: Bytes { Bytes("~group.\(String(group, radix: 36)).\(String(seq, radix: 36))") }

        static func < (left: ID, right: ID) -> Bool { (left.group, left.seq) < (right.group, right.seq) }
    }

    let id: ID
    let group: Bytes
    let entity: Bytes
    let attempts: Int64
    let command: Bytes
    let detail: Bytes

    init(of group: Bytes, number: Int64, entity: Bytes, row: Bytes) throws(StoreError) {
        var reader = BinaryReader(row)
        let line = try LineRow(from: &reader)
        id = ID(group: number, seq: line.oldest)
        self.group = group
        self.entity = entity
        attempts = line.attempts
        command = try reader.field()
        detail = try reader.field()
    }

    func append(for client: Client, to list: inout Buffer) {
        let (plugin, key) = Entity.name(ofRow: entity)
        list.element()
        list.append("{")
        list.member("id", string: id.text)
        list.member("command", string: command)
        list.member("plugin", string: plugin)
        list.member("key", string: key)
        list.member("data", json: "{}")
        list.member("attempts", integer: attempts)
        list.member("error", json: Fault(.internal, "A member of the group could not handle the change.").json.raw.text)
        if !detail.isEmpty, client.mayRead(plugin: plugin, key: key) { list.member("detail", string: detail) }
        list.member("group", string: group)
        list.member("seq", integer: id.seq)
        list.append("}")
    }
}
