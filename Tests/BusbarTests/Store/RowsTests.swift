import BusbarJSON
import Testing

@testable import BusbarStore

struct RowsTests {
    private let hash = KeyedHash(key: "0123456789abcdef")

    private func checkpoint(_ rows: Rows, into store: MemoryStore) {
        var commit = Commit()
        #expect(rows.sweep(from: .start, bytes: .max, into: &commit) == nil)
        store.commit(commit)
        rows.finishSweep(wasCommitted: true)
    }

    @Test(arguments: 0..<12 as Range<UInt64>)
    func `writes are seen by every read, through checkpoints whose steps overlap them or fail`(seed: UInt64) throws {
        var random = SeededRandom(seed: seed)
        let store = MemoryStore()
        let rows = try Rows(store: store, hash: hash, budget: 16_384 << random.number(below: 8))
        let table = [Table.indexEntries, .followUpsByEntity, .entities][Int(seed % 3)]
        let (keyCount, stem) = (seed < 3 ? 60 : 900, String(repeating: "k", count: 5 * Int(seed)))
        var model: [Bytes: Bytes] = [:]
        var sweep: (commit: Commit?, next: Rows.SweepPlace?) = (nil, nil)
        func randomKey() -> Bytes { table.key(Bytes(stem + String(random.number(below: keyCount)))) }
        func requireModel(in rows: Rows, _ range: Range<Bytes>, descending: Bool = false) throws {
            var found: [Row] = []
            try rows.scan(range, descending: descending) {
                found.append(Row(key: $0, value: $1))
                return true
            }
            let expected = model.filter { range.contains($0.key) }.sorted { $0.key < $1.key }.map(Row.init)
            try #require(found == (descending ? expected.reversed() : expected))
        }
        func finishStep() {
            guard let commit = sweep.commit.take() else { return }
            let succeeds = !random.oneIn(5)
            if succeeds { store.commit(commit) }
            rows.finishSweep(wasCommitted: succeeds)
        }
        for step in 0..<6000 {
            let key = randomKey()
            let value = random.oneIn(3) ? nil : Bytes(String(repeating: "v", count: step % 40))
            rows.write(RowWrite(key: key, value: value, isFirst: value != nil && model[key] == nil))
            model[key] = value
            let other = randomKey()
            switch random.number(below: 1000) {
            case 0..<5: try #require(try rows.value(at: other) == model[other])
            case 5..<10: try #require(try rows.values(at: [key, other], bytes: 100) == [value, model[other]])
            case 10..<14: try requireModel(in: rows, min(key, other)..<max(key, other), descending: random.oneIn(2))
            case 14..<24 where sweep.commit != nil: finishStep()
            case 24..<28 where sweep.commit == nil:
                var commit = Commit()
                if random.oneIn(4) {
                    rows.sweep(keys: [key, other], into: &commit)
                } else {
                    sweep.next = rows.sweep(from: sweep.next ?? .start, bytes: 20_000, into: &commit)
                }
                sweep.commit = commit
            default: break
            }
        }
        finishStep()
        checkpoint(rows, into: store)
        #expect(rows.dirtyBytes == 0)
        try requireModel(in: Rows(store: store, hash: hash, budget: 1 << 20), table.range)
    }

    @Test func `a scan that reads other rows as it goes meets each of its own once`() throws {
        let rows = try Rows(store: MemoryStore(), hash: hash, budget: 96 << 20)
        let keys = (0..<3000).map { Table.groups.key(Bytes(String($0))) }.sorted()
        for key in keys { rows.write(key, value: "v") }
        for number in 0..<3000 { rows.write(.insert(Table.endings.key(Bytes(String(number))), "e")) }
        var met: [Bytes] = []
        try rows.scan(Table.groups.range) { key, _ throws(StoreError) in
            met.append(key)
            return try rows.value(at: Table.endings.key("7")) == "e"
        }
        #expect(met == keys)
    }

    @Test func `a row that was fetched ahead is not used once it has been changed, stored and evicted`() throws {
        let store = MemoryStore()
        let keys = (0..<3).map { Entity.key(plugin: "p", key: Bytes(String($0))) }
        var commit = Commit()
        commit.rows = keys.map { Row(checksumming: "old", at: $0) }
        store.commit(commit)
        let rows = try Rows(store: store, hash: hash, budget: 0)
        rows.makeRoom(after: 0)
        rows.upcomingReads = {
            var reads = UpcomingReads()
            reads.keys = Array(keys[1...])
            return reads
        }
        func read(_ index: Int) throws -> Bytes? {
            try rows.value(at: keys[index], fingerprint: rows.fingerprint(ofEntity: Bytes(String(index)), of: "p"))
        }
        #expect(try read(0) == "old")

        rows.write(keys[1], value: "new")
        checkpoint(rows, into: store)
        rows.makeRoom(after: 0)
        #expect(rows.cachedValue(at: keys[1]) == nil)
        // Only a row that was fetched hides a change made behind the cache's back.
        commit.rows = [Row(checksumming: "unseen", at: keys[2])]
        store.commit(commit)
        #expect(try [read(2), read(1)] == ["old", "new"])
    }
}
