import BusbarJSON

/// An entity as its latest change left it. A deleted one keeps its row, without a view, while that change is retained.
package struct Entity: Equatable {
    /// The seq of its latest change, or 0 if none is known.
    package let seq: Int64
    package let schemaVersion: Int64
    package let view: Bytes
    /// The whole state, if the view is not that.
    package let hidden: Bytes

    package init(seq: Int64 = 0, schemaVersion: Int64 = 0, view: Bytes = Bytes(), hidden: Bytes = Bytes()) {
        self.seq = seq
        self.schemaVersion = schemaVersion
        self.view = view
        self.hidden = hidden
    }

    package init(row: Bytes) throws(StoreError) {
        var reader = BinaryReader(row.unowned)
        let (seq, schemaVersion, count) = (try reader.number(), try reader.number(), try reader.field().count)
        let end = reader.offset
        self.init(
            seq: seq, schemaVersion: schemaVersion, view: row.slice(end - count..<end),
            hidden: reader.isAtEnd ? Bytes() : row.slice(from: end))
    }

    package static var absent: Entity { Entity() }

    package var exists: Bool { !view.isEmpty }
    package var version: Int64 { exists ? seq : 0 }

    /// The key of an entity's row.
    package static func key(plugin: Bytes, key: Bytes) -> Bytes {
        Buffer.build { appendKey(plugin: plugin, key: key, to: &$0) }
    }

    /// The plugin and key that a row's key was made of.
    package static func name(ofRow key: Bytes) -> (plugin: Bytes, key: Bytes) {
        let slash = key.firstIndex(of: UInt8(ascii: "/")) ?? key.count
        return (key.slice(min(1, slash)..<slash), key.slice(from: min(slash + 1, key.count)))
    }

    package static func appendKey(plugin: Bytes, key: Bytes, to buffer: inout Buffer) {
        buffer.append(Table.entities.rawValue)
        buffer.append(plugin)
        buffer.append(UInt8(ascii: "/"))
        buffer.append(key)
    }
}
