import BusbarJSON
import Testing

@testable import BusbarStore

struct RowsTests {
    private let hash = KeyedHash(key: "0123456789abcdef")

    private func checkpoint(_ rows: Rows, into store: MemoryStore) {
        var commit = Commit()
        #expect(rows.sweep(from: Bytes(), bytes: .max, into: &commit) == nil)
        store.commit(commit)
        rows.finishSweep(wasCommitted: true)
    }

    @Test(arguments: 0..<8 as Range<UInt64>)
    func `writes that are kept back are seen by every read, and stored by a checkpoint`(seed: UInt64) throws {
        var random = SeededRandom(seed: seed)
        let store = MemoryStore()
        let rows = try Rows(store: store, hash: hash, budget: 16_384 << random.number(below: 5))
        let table = seed.isMultiple(of: 2) ? Table.indexEntries : .followUpsByEntity
        var model: [Bytes: Bytes] = [:]
        func contents(of rows: Rows) throws -> [Bytes: Bytes] {
            var found: [Bytes: Bytes] = [:]
            try rows.scan(table.range) { found.updateValue($1, forKey: $0) == nil }
            return found
        }
        for step in 0..<4000 {
            let key = table.key(Bytes(String(random.number(below: 60))))
            let value = random.oneIn(2) ? nil : Bytes(String(step))
            rows.write(RowWrite(key: key, value: value, isFirst: value != nil && model[key] == nil))
            model[key] = value
            switch random.number(below: 400) {
            case 0: #expect(try rows.value(at: key) == value)
            case 1: #expect(try rows.values(at: [key], bytes: 1) == [value])
            case 2: #expect(try contents(of: rows) == model)
            case 3:
                checkpoint(rows, into: store)
                #expect(try contents(of: Rows(store: store, hash: hash, budget: 1 << 20)) == model)
            default: break
            }
        }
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
