import BusbarJSON

/// A sweep passes over the cache's rows in order, and then over those that bypass it.
enum SweepPlace {
    case cached(Bytes)
    case uncached(Bytes)

    static let start = cached(Bytes())

    func isPast(_ key: Bytes) -> Bool {
        switch self {
        case .cached(let next): !Table.bypassesCache(key) && key < next
        case .uncached(let next): !Table.bypassesCache(key) || key < next
        }
    }
}

/// How far an unfinished checkpoint has got: the rows that it has passed have every change up to `position`.
struct SweepProgress {
    let position: Int64
    let next: SweepPlace

    func encode(into buffer: inout Buffer) {
        buffer.append(number: position)
        switch next {
        case .cached(let key):
            buffer.append(number: 0)
            buffer.append(field: key)
        case .uncached(let key):
            buffer.append(number: 1)
            buffer.append(field: key)
        }
    }
}

extension SweepProgress {
    init(from reader: inout BinaryReader) throws(StoreError) {
        let (position, stage, key) = (try reader.number(), try reader.number(), try reader.field())
        self.init(position: position, next: stage == 0 ? .cached(key) : .uncached(key))
    }
}
