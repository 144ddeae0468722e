import BusbarJSON

/// Finds the records of the ids that clients chose, in eight bytes for each. A match is confirmed against the record.
final class IDIndex {
    /// A stretch of the journal whose ids are forgotten together.
    private struct Stretch {
        var firstMilliseconds: Int64
        var end: Place
        var count: Int
    }

    private let hash: KeyedHash
    /// Fingerprints, to the low half of their records' positions.
    private var table = FingerprintTable()
    private var stretches = Queue<Stretch>()
    private var count = 0
    /// Ids in records up to this position are forgotten.
    private(set) var floor: Int64
    /// Every outcome from this reading of the measured clock on is remembered. It is 0 until one is forgotten.
    private(set) var sinceMilliseconds: Int64

    /// Half a position tells records apart only within this distance of the end.
    private static let reach: Int64 = 1 << 31

    init(hash: KeyedHash, floor: Int64, sinceMilliseconds: Int64) {
        self.hash = hash
        self.floor = floor
        self.sinceMilliseconds = sinceMilliseconds
    }

    /// Stored in blocks' summaries, so it is part of the format.
    func fingerprint(id: Bytes, client: Bytes) -> UInt32 {
        UInt32(truncatingIfNeeded: hash(id) &+ (client.isEmpty ? 0 : hash(client) >> 32))
    }

    /// Starts loading what a search for the fingerprint will read.
    func prefetch(_ fingerprint: UInt32) { table.prefetch(fingerprint) }

    /// Corrects the stamps that a wrong clock has put in the future.
    func limitStamps(to milliseconds: Int64) {
        sinceMilliseconds = min(sinceMilliseconds, milliseconds + 1)
        for index in stretches.indices {
            stretches[index].firstMilliseconds = min(stretches[index].firstMilliseconds, milliseconds)
            stretches[index].end.milliseconds = min(stretches[index].end.milliseconds, milliseconds)
        }
    }

    func has(_ fingerprint: UInt32) -> Bool { table[fingerprint] != nil }

    func insert(_ fingerprint: UInt32, at position: Int64) {
        if table.isCrowded { table.rebuild { [floor] in Self.position(of: $0, end: position) > floor } }
        table.insert(fingerprint, UInt32(truncatingIfNeeded: position))
    }

    @inline(__always)
    func first<Found>(_ fingerprint: UInt32, end: Int64, confirm: (Int64) throws(StoreError) -> Found?)
        throws(StoreError) -> Found?
    {
        try table.first(fingerprint) { low throws(StoreError) in
            let position = Self.position(of: low, end: end)
            return position > floor ? try confirm(position) : nil
        }
    }

    /// Notes that so many ids were inserted up to a place.
    func note(_ ids: Int, upTo end: Place) {
        guard ids > 0 else { return }
        count += ids
        let last = stretches.count - 1
        if last >= 0, stretches[last].count < min(1024, count / 16),
            end.milliseconds - stretches[last].firstMilliseconds < 1000
        {
            stretches[last].end = end
            stretches[last].count += ids
        } else {
            stretches.append(Stretch(firstMilliseconds: end.milliseconds, end: end, count: ids))
        }
    }

    /// Forgets the ids that are too old, too many or pruned.
    func forget(by retention: Retention, now: Int64, pruned: Place, synced: Place) {
        let cutoff = now - retention.idAge.milliseconds
        while let oldest = stretches.first, oldest.end.position <= synced.position,
            count - oldest.count >= retention.idCount || oldest.end.milliseconds < cutoff
                || oldest.end.position <= max(pruned.position, synced.position - Self.reach)
        {
            stretches.popFirst()
            count -= oldest.count
            floor = max(floor, oldest.end.position)
            sinceMilliseconds = max(sinceMilliseconds, oldest.end.milliseconds + 1)
        }
        if stretches.isEmpty { floor = synced.position }
        if pruned.position > 0 { sinceMilliseconds = max(sinceMilliseconds, pruned.milliseconds + 1) }
    }

    private static func position(of low: UInt32, end: Int64) -> Int64 {
        end - Int64(UInt32(truncatingIfNeeded: end) &- low)
    }
}
