import BusbarJSON

/// An index as the store has it. Its entries follow this, and not the configuration, so they are never stale.
///
/// An entry's key is the plugin, the index's number, each field's sort key, and the entity's key. Its value is the
/// lengths of those sort keys.
package struct IndexDefinition: Equatable {
    package enum Stage: Equatable {
        /// The entities from this key on may lack their entries.
        case building(from: Bytes)
        case ready
        /// The record at this position dropped it, and entries are left.
        case dropped(position: Int64)
    }

    package struct Entry {
        /// The sort keys of the fields, together.
        package let fields: Bytes
        package let lengths: Bytes
        package let key: Bytes
    }

    /// What makes an entry. It is a class so that a change need not copy it.
    package final class Layout: Equatable {
        package let plugin: Bytes
        fileprivate let fields: [ValuePath]
        fileprivate let prefix: Bytes

        fileprivate init(plugin: Bytes, fields: [ValuePath], number: Int64) {
            self.plugin = plugin
            self.fields = fields
            prefix = Table.indexEntries.key { key in
                key.append(field: plugin)
                key.append(bigEndian: UInt64(number), width: 4)
            }
        }

        package static func == (one: Layout, other: Layout) -> Bool {
            one.prefix == other.prefix && one.fields == other.fields
        }

        /// Appends an entry's key and then its value, and returns where the key ends.
        package func appendEntry(key: Bytes, view: Bytes, to text: inout Buffer) -> Int {
            var lengths: UInt64 = 0
            text.append(prefix)
            for index in fields.indices {
                let start = text.count
                text.append(sortKeyOf: fields[index].value(in: RawJSON(trusted: view.unowned)))
                text.removeLast(max(text.count - start - fieldBytes, 0))
                lengths = lengths << 8 | UInt64(text.count - start)
            }
            text.append(key)
            defer { text.append(bigEndian: lengths, width: fields.count) }
            return text.count
        }
    }

    package let name: Bytes
    package let layout: Layout
    package let number: Int64
    package var stage = Stage.building(from: Bytes())

    /// A longer sort key is cut to this, since a database limits the size of keys.
    package static let fieldBytes = 200

    package static var rowKey: Bytes { Table.meta.key("indexes") }

    package init(name: Bytes, plugin: Bytes, fields: [ValuePath], number: Int64) {
        self.name = name
        self.number = number
        layout = Layout(plugin: plugin, fields: fields, number: number)
    }

    package var plugin: Bytes { layout.plugin }
    package var fields: [ValuePath] { layout.fields }
    /// What all its entries' keys begin with.
    package var prefix: Bytes { layout.prefix }
    package var isDropped: Bool { if case .dropped = stage { true } else { false } }
    package var range: Range<Bytes> { prefix..<prefix.prefixEnd }

    package static func cut(_ sortKey: Bytes) -> Bytes { sortKey.slice(0..<min(sortKey.count, fieldBytes)) }

    /// The row of an entity with that view.
    package func entry(key: Bytes, view: Bytes) -> Row {
        var text = Buffer()
        let keyCount = layout.appendEntry(key: key, view: view, to: &text)
        let whole = text.bytes()
        return Row(key: whole.slice(0..<keyCount), value: whole.slice(from: keyCount))
    }

    /// Takes an entry of any index apart.
    package static func entry(key: Bytes, value: Bytes) throws(StoreError) -> (plugin: Bytes, entry: Entry) {
        var reader = BinaryReader(key, at: 1)
        let plugin = try reader.field()
        let start = reader.offset + 4
        let end = value.reduce(start) { $0 + Int($1) }
        guard end <= key.count else { throw BinaryReader.malformed }
        return (plugin, Entry(fields: key.slice(start..<end), lengths: value, key: key.slice(from: end)))
    }

    package static func all(in rows: Rows) throws(StoreError) -> [IndexDefinition] {
        var reader = BinaryReader(try rows.value(at: rowKey) ?? Bytes())
        var all: [IndexDefinition] = []
        while !reader.isAtEnd {
            let (name, plugin, number) = (try reader.field(), try reader.field(), try reader.number())
            let fields = try (0..<min(reader.number(), 4)).map { _ throws(StoreError) in
                guard let path = ValuePath(try reader.field().string) else { throw BinaryReader.malformed }
                return path
            }
            var index = IndexDefinition(name: name, plugin: plugin, fields: fields, number: number)
            switch try reader.number() {
            case 0: index.stage = .building(from: try reader.field())
            case 1: index.stage = .ready
            default: index.stage = .dropped(position: try reader.number())
            }
            all.append(index)
        }
        return all
    }

    package static func row(of all: [IndexDefinition]) -> Bytes {
        Buffer.build { row in
            for index in all {
                row.append(field: index.name)
                row.append(field: index.plugin)
                row.append(number: index.number)
                row.append(number: Int64(index.fields.count))
                for path in index.fields { row.append(field: Bytes(path.text)) }
                switch index.stage {
                case .building(let next):
                    row.append(number: 0)
                    row.append(field: next)
                case .ready:
                    row.append(number: 1)
                case .dropped(let position):
                    row.append(number: 2)
                    row.append(number: position)
                }
            }
        }
    }
}
