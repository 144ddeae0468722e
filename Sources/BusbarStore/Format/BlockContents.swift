import BusbarJSON

/// The earliest and the latest time of day in some records, in milliseconds. The clock may have been set among them.
package struct TimeSpan {
    package private(set) var earliest = Int64.max
    package private(set) var latest: Int64 = -1

    init() {}

    init(_ range: ClosedRange<Int64>) {
        earliest = range.lowerBound
        latest = range.upperBound
    }

    init(from reader: inout BinaryReader) throws(StoreError) {
        let width = try reader.number()
        guard width > 0 else { return }
        earliest = try reader.number()
        latest = earliest + width - 1
    }

    func encode(into buffer: inout Buffer) {
        buffer.append(number: latest < 0 ? 0 : latest - earliest + 1)
        if latest >= 0 { buffer.append(number: earliest) }
    }

    mutating func add(_ other: TimeSpan) {
        earliest = min(earliest, other.earliest)
        latest = max(latest, other.latest)
    }
}

/// How the bytes of some records are shared among plugins.
package struct Usage {
    package private(set) var plugins: [(name: Bytes, bytes: Int64)] = []
    /// How much smaller their blocks are than when they were appended.
    var freed: Int64 = 0

    init() {}

    init(from reader: inout BinaryReader) throws(StoreError) {
        freed = try reader.number()
        for _ in 0..<(try reader.number()) { plugins.append((try reader.field().detached(), try reader.number())) }
    }

    func encode(into buffer: inout Buffer) {
        buffer.append(number: freed)
        buffer.append(number: Int64(plugins.count))
        for (name, bytes) in plugins {
            buffer.append(field: name)
            buffer.append(number: bytes)
        }
    }

    @inline(__always)
    mutating func add(_ bytes: Int64, to plugin: Bytes) {
        for index in plugins.indices where plugins[index].name.unowned == plugin {
            plugins[index].bytes &+= bytes
            return
        }
        plugins.append((plugin.detached(), bytes))
    }

    mutating func add(_ other: Usage, times factor: Int64 = 1) {
        freed += factor * other.freed
        for (name, bytes) in other.plugins { add(factor * bytes, to: name) }
        plugins.removeAll { $0.bytes == 0 }
    }
}

/// What a block's summary says of its records.
struct BlockContents {
    /// The times of the records that are about an entity.
    var times = TimeSpan()
    var usage = Usage()

    @inline(__always)
    mutating func add(_ record: borrowing Record, bytes: Int) {
        guard record.hasEntity else { return }
        times.add(TimeSpan(record.milliseconds...record.milliseconds))
        // A follow-up that never ran may name any plugin at all.
        if record.kind != .gaveUp, record.kind != .discard { usage.add(Int64(bytes), to: record.plugin.unowned) }
    }
}
