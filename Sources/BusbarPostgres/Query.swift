import BusbarJSON
import BusbarStore

/// A statement with its parameters, which travel in PostgreSQL's binary form.
struct Query {
    enum Value {
        case number(Int64)
        case bytes(Bytes)
        case list([Bytes])

        private static let bytea: UInt32 = 17

        var type: UInt32 {
            switch self {
            case .number: 20
            case .bytes: Self.bytea
            case .list: 1001
            }
        }

        var encoded: Bytes {
            switch self {
            case .number(let number): Buffer.build { $0.append(bigEndian: UInt64(bitPattern: number), width: 8) }
            case .bytes(let bytes): bytes
            case .list(let items):
                Buffer.build { array in
                    // One dimension, no nulls, the elements' type, their number, and the first one's index.
                    for word in [1, 0, UInt64(Self.bytea), UInt64(items.count), 1] {
                        array.append(bigEndian: word, width: 4)
                    }
                    for item in items {
                        array.append(bigEndian: UInt64(item.count), width: 4)
                        array.append(item)
                    }
                }
            }
        }
    }

    let sql: String
    let values: [Value]

    init(_ sql: String, _ values: Value...) {
        self.sql = sql
        self.values = values
    }
}

extension Bytes {
    /// The value of a `bigint` column.
    var bigint: Int64 { Int64(bitPattern: reduce(0) { $0 << 8 | UInt64($1) }) }

    /// The value of a `boolean` column.
    var boolean: Bool { first == 1 }
}
