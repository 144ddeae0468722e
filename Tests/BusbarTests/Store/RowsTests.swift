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
        var sweep: (commit: Commit?, next: SweepPlace?) = (nil, nil)
        func randomKey() -> Bytes { table.key(Bytes(stem + String(random.number(below: keyCount)))) }
        func requireModel(in rows: Rows, _ range: Range<Bytes>, descending: Bool = false) throws {
            var found: [Row] = []
            try rows.scan(range, descending: descending) {
                found.append(Row(key: $0, value: $1))
                return true
            }
            let expected = model.keys.sorted().filter(range.contains).map { Row(key: $0, value: model[$0]!) }
            try #require(found == (descending ? Array(expected.reversed()) : expected))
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

    private func store(damaging damaged: Range<Int>, of keys: [Bytes]) -> MemoryStore {
        var commit = Commit()
        commit.rows = keys.enumerated().map {
            damaged.contains($0) ? Row(key: $1, value: "not its checksum") : Row(checksumming: "v", at: $1)
        }
        let store = MemoryStore()
        store.commit(commit)
        return store
    }

    private func keys(in rows: Rows, _ table: Table, onDamage: ((StoreError) -> Void)? = nil) throws -> [Bytes] {
        var found: [Bytes] = []
        try rows.scan(table.range, onDamage: onDamage) { key, _ in
            found.append(key)
            return true
        }
        return found
    }

    @Test func `a scan goes on past whole pages of damaged rows`() throws {
        let all = (100..<300).map { Table.followUps.key(Bytes(String($0))) }
        let rows = try Rows(store: store(damaging: 0..<150, of: all), hash: hash, budget: 0)
        var damage = 0
        #expect(try keys(in: rows, .followUps) { _ in damage += 1 } == Array(all[150...]))
        #expect(damage == 150)
    }

    @Test(arguments: [Table.entities, .indexEntries])
    func `a damaged row fails a scan only until it is replaced or removed`(table: Table) throws {
        let all = (0..<4).map { table.key(Bytes(String($0))) }
        let rows = try Rows(store: store(damaging: 1..<3, of: all), hash: hash, budget: 1 << 20)
        rows.write(.put(all[1], "mended"))
        #expect(throws: StoreError.self) { try keys(in: rows, table) }
        rows.write(.remove(all[2]))
        #expect(try keys(in: rows, table) == [all[0], all[1], all[3]])
    }

    @Test func `a scan can end among removals, and one that passes many asks for a checkpoint`() throws {
        let all = (10_000..<30_000).map { Table.indexEntries.key(Bytes(String($0))) }
        let store = store(damaging: 0..<0, of: all)
        let rows = try Rows(store: store, hash: hash, budget: 96 << 20)
        for key in all { rows.write(.remove(key)) }
        var passed: [Bytes] = []
        let stopAtThird = { (key: Bytes) in
            passed.append(key.detached())
            return passed.count < 3
        }
        try rows.lend(Table.indexEntries.range, onRemoval: stopAtThird) { _, _ in true }
        #expect(passed == Array(all[..<3]) && !rows.areRemovalsInTheWay)
        #expect(try keys(in: rows, .indexEntries) == [] && rows.areRemovalsInTheWay)
        checkpoint(rows, into: store)
        #expect(!rows.areRemovalsInTheWay)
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
