import BusbarJSON

/// How far each plugin's own retention has removed its records.
package struct Removals: MetaRow {
    package struct Mark {
        /// The journal up to here has been gone through.
        var position: Int64 = 0
        /// The last change that was removed.
        package internal(set) var seq: Int64 = 0
        /// The latest time of day in what was removed, in milliseconds, or -1.
        package internal(set) var time: Int64 = -1
        /// Every outcome from this reading of the measured clock on is still there. It is 0 until an id is removed.
        var idsSinceMilliseconds: Int64 = 0
    }

    static let name: Bytes = "removals"

    package internal(set) var marks: [Bytes: Mark] = [:]

    init() {}

    init(from reader: inout BinaryReader) throws(StoreError) {
        while !reader.isAtEnd {
            let plugin = try reader.field()
            marks[plugin] = Mark(
                position: try reader.number(), seq: try reader.number(), time: try reader.number() - 1,
                idsSinceMilliseconds: try reader.number())
        }
    }

    func encode(into buffer: inout Buffer) {
        for (plugin, mark) in marks.sorted(by: { $0.key < $1.key }) {
            buffer.append(field: plugin)
            for number in [mark.position, mark.seq, mark.time + 1, mark.idsSinceMilliseconds] {
                buffer.append(number: number)
            }
        }
    }

    package subscript(plugin: Bytes) -> Mark { marks[plugin] ?? Mark() }
}
