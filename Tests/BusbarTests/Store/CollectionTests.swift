import Testing

@testable import BusbarJSON
@testable import BusbarStore

/// The parts that manage memory themselves.
struct CollectionTests {
    @Test func `a recycled copy never changes while it is held`() {
        var recycler = Recycler()
        let texts = (0..<300).map { Bytes(String(repeating: "\($0 % 10)", count: $0)) }
        var held: [Bytes] = []
        for text in texts {
            #expect(recycler.copy("dropped at once") == "dropped at once")
            held.append(recycler.copy(text).slice(from: 0))
        }
        #expect(held == texts)
    }

    @Test func `reading by words agrees with reading by bytes, at every length and place`() {
        for count in 1...20 {
            let plain = [UInt8](repeating: UInt8(ascii: "a"), count: count)
            #expect(Bytes(plain).endOfPlainText(from: 0) == count && Bytes(plain).isTextWithoutControls)
            for place in 0..<count {
                for byte in UInt8.min...UInt8.max where byte != plain[0] {
                    var text = plain
                    text[place] = byte
                    let isPlain = (0x20..<0x80).contains(byte) && byte != 0x22 && byte != 0x5C
                    #expect(Bytes(text).endOfPlainText(from: 0) == (isPlain ? count : place))
                    #expect(Bytes(text).isTextWithoutControls == (0x20..<0x7F).contains(byte))
                    #expect(Bytes(text) != Bytes(plain))
                }
            }
        }
    }

    @Test func `a table that drops old entries finds all the others, whether it grows or stays`() {
        var (table, random) = (FingerprintTable(), SeededRandom(seed: 5))
        // Many share their first slot, and the last slots' runs go round the end.
        let fingerprints = (0..<20_000).map {
            UInt32(truncatingIfNeeded: random.next()) | ($0 % 9 == 0 ? 0xFFC0_0000 : 0)
        }
        for (number, fingerprint) in fingerprints.enumerated() {
            if table.isCrowded {
                let kept = max(number - 1000, 0)..<number
                table.rebuild { kept.contains(Int($0)) }
                let found = kept.filter { old in table.first(fingerprints[old]) { $0 == old ? $0 : nil } != nil }
                #expect(table.count == kept.count && found.count == kept.count)
            }
            table.insert(fingerprint, UInt32(number))
        }
    }

    @Test(arguments: 0..<8 as Range<UInt64>)
    func `a sorted list agrees with a set, as elements come and go singly and in runs`(seed: UInt64) {
        var random = SeededRandom(seed: seed)
        var (list, model) = (SortedList<Int>(), Set<Int>())
        for _ in 0..<20 {
            for _ in 0..<400 {
                let number = random.number(below: 3000)
                if random.oneIn(5) {
                    let wasThere = list.remove(after: { $0 < number }, if: { $0 == number })
                    #expect(wasThere == (model.remove(number) != nil))
                } else if model.insert(number).inserted {
                    list.insert(number) { $0 < number }
                }
            }
            let (start, length) = (random.number(below: 3000), random.number(below: 1500))
            let spared = random.oneIn(2) ? 7 : 1000
            let run = model.filter { (start..<start + length).contains($0) && $0 % spared != 0 }
            for number in run.sorted() { list.remove(after: { $0 < number }, if: { $0 == number }) }
            model.subtract(run)
            #expect(Array(list.elements { _ in false }) == model.sorted())
            #expect(Array(list.elements { $0 < start }) == model.filter { $0 >= start }.sorted())
        }
    }

    @Test(arguments: 0..<8 as Range<UInt64>)
    func `the dirty set agrees with a dictionary, as rows come, are dropped and become clean`(seed: UInt64) {
        var random = SeededRandom(seed: seed)
        let cache = RowCache(hash: KeyedHash(key: "0123456789abcdef"), budget: 0)
        let dirty = DirtySet(cache: cache)
        var model: [Bytes: RowCache.Slot] = [:]
        // Keys of the second kind differ only past the prefix that the set keeps.
        let start = seed.isMultiple(of: 2) ? "k" : "a long beginning that all share "
        func anyKey() -> Bytes { Bytes(start + String(random.number(below: 4000))) }
        for _ in 0..<12 {
            let isOftenRead = random.oneIn(3)
            for _ in 0..<2000 {
                let key = anyKey()
                if let slot = model.removeValue(forKey: key) {
                    dirty.drop(slot, key: key)
                    #expect(cache.slot(of: key, fingerprint: cache.fingerprint(of: key)) == nil)
                } else {
                    let slot = cache.add(key, fingerprint: cache.fingerprint(of: key), value: "v")
                    dirty.insert(slot, key: key)
                    model[key] = slot
                }
                if isOftenRead { _ = dirty.slots(from: key) }
            }
            let (from, rows) = (anyKey(), model.sorted { $0.key < $1.key })
            let later = rows.filter { $0.key >= from }
            #expect(Array(dirty.slots(from: from)) == later.map(\.value))
            #expect(
                Array(dirty.slots(from: from, backward: true)) == rows.dropLast(later.count).reversed().map(\.value))
            let clean = later.prefix(random.number(below: 1500)).filter { _ in !random.oneIn(50) }
            dirty.remove(clean.map(\.value), from: from)
            for (key, slot) in clean {
                cache.remove(at: slot)
                model[key] = nil
            }
        }
        for (key, slot) in model { dirty.drop(slot, key: key) }
        #expect(Array(dirty.slots(from: Bytes())).isEmpty)
        #expect(cache.byteCount == 0)
    }

    @Test(arguments: OpenStore.Kind.allCases)
    func `a key between sound rows is absent`(kind: OpenStore.Kind) throws {
        let store = try OpenStore(kind)
        try store.commit { $0.rows = ["a", "c"].map { Row(checksumming: "v", at: $0) } }
        #expect(try ["0", "b", "d"].map(store.reader.value) == [nil, nil, nil])
    }

    @Test func `endings leave the cache once they are stored, and can still be read`() throws {
        let store = MemoryStore()
        let rows = try Rows(store: store, hash: KeyedHash(key: "0123456789abcdef"), budget: 1 << 20)
        let (ending, entity) = (Table.endings.key("e"), Table.entities.key("p/k"))
        for key in [ending, entity] { rows.write(.put(key, "old")) }
        var commit = Commit()
        #expect(rows.sweep(from: .start, bytes: .max, into: &commit) == nil)
        store.commit(commit)
        rows.finishSweep(wasCommitted: true)

        // Only what is no longer cached shows a change made behind the cache's back.
        commit.rows = [ending, entity].map { Row(checksumming: "new", at: $0) }
        store.commit(commit)
        #expect(try [ending, entity].map { try rows.value(at: $0) } == ["new", "old"])
    }
}
