import BusbarJSON

/// An entity as its latest change left it. A deleted one keeps its row, without a view, while that change is retained.
package struct Entity: Equatable {
    /// The seq of its latest change, or 0 if none is known.
    package var seq: Int64 = 0
    package var schemaVersion: Int64 = 0
    package var view = Bytes()
    /// The whole state, if the view is not that.
    package var hidden = Bytes()

    package init() {}

    package init(row: Bytes) throws(StoreError) {
        var reader = BinaryReader(row)
        seq = try reader.number()
        schemaVersion = try reader.number()
        view = try reader.field()
        hidden = reader.rest()
    }

    package var exists: Bool { !view.isEmpty }
    package var version: Int64 { exists ? seq : 0 }

    /// The key of an entity's row.
    package static func key(plugin: Bytes, key: Bytes) -> Bytes {
        Bytes(Table.entities.rawValue, plugin, UInt8(ascii: "/"), key)
    }

    /// The plugin and key that a row's key was made of.
    package static func name(ofRow key: Bytes) -> (plugin: Bytes, key: Bytes) {
        let slash = key.firstIndex(of: UInt8(ascii: "/")) ?? key.count
        return (key.slice(min(1, slash)..<slash), key.slice(from: min(slash + 1, key.count)))
    }

    static func appendName(plugin: Bytes, key: Bytes, to buffer: inout Buffer) {
        buffer.append(plugin)
        buffer.append(UInt8(ascii: "/"))
        buffer.append(key)
    }
}
