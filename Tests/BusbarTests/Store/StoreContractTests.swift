import BusbarJSON
import BusbarPostgres
import BusbarSystem
import Glibc
import Testing

@testable import BusbarSQLite
@testable import BusbarStore

/// A store of one kind, and whatever must live as long as it does.
final class OpenStore {
    enum Kind: CaseIterable { case memory, sqlite, postgres }

    let reader: any StoreReader
    let writer: any StoreWriter
    private let folder: String?
    private let server: PostgresServer?

    init(_ kind: Kind) throws {
        folder = kind == .memory ? nil : try Path.makeTemporaryFolder(in: "/tmp", prefix: "busbar-test-")
        server = kind == .postgres ? try PostgresServer(in: folder!) : nil
        if let address = server?.address {
            let leader = try PostgresWriter(address)
            try #require(try leader.tryToLead(advertising: "here"))
            (reader, writer) = (try PostgresReader(address), leader)
        } else if let folder {
            let store = try DataFolder(folder).open()
            (reader, writer) = (store.reader, store.writer)
        } else {
            let store = MemoryStore()
            (reader, writer) = (store, store)
        }
    }

    deinit {
        server?.stop()
        folder.map(Path.remove)
    }

    func commit(_ fill: (inout Commit) -> Void) throws {
        var commit = Commit()
        fill(&commit)
        try writer.commit(commit)
        reader.finishReading()
    }
}

/// A PostgreSQL of the test's own, on a socket in its folder.
struct PostgresServer {
    let address: DatabaseAddress
    private let folder: String

    init(in folder: String) throws {
        self.folder = folder
        address = try #require(DatabaseAddress(url: "postgresql://test@/postgres?host=\(folder)"))
        if getuid() == 0 { try #require(try shell("chown postgres \(folder)")) }
        try #require(try run("initdb -D db -U test --auth=trust --no-sync"))
        try #require(try run("pg_ctl -D db -l log -o '-k \(folder) -h \"\"' start"))
    }

    func stop() {
        _ = try? run("pg_ctl -D db -m immediate stop")
    }

    private func run(_ command: String) throws -> Bool {
        try shell(
            "cd \(folder) && \(getuid() == 0 ? "runuser -u postgres -- " : "")$(pg_config --bindir)/\(command)"
        )
    }

    private func shell(_ line: String) throws -> Bool {
        var status: Int32 = -1
        waitpid(try spawn("/bin/sh", ["sh", "-c", line], log: "/dev/null"), &status, 0)
        return status == 0
    }
}

/// What every store must do, whatever its database.
@Suite(.serialized) struct StoreContractTests {
    @Test(arguments: OpenStore.Kind.allCases)
    func `rows of any bytes and size are kept in byte order`(kind: OpenStore.Kind) throws {
        let store = try OpenStore(kind)
        let keys: [Bytes] = [Bytes([1]), Bytes([1, 0]), "B", "a", "a%", "é", Bytes([0xFE])]
        let large = Bytes([UInt8](repeating: 0, count: 100_000))
        func all(from key: Bytes = "", limit: Int = 99, bytes: Int = .max) throws -> [Row] {
            try store.reader.rows(from: key, below: Bytes([0xFF]), limit: limit, bytes: bytes)
        }
        try store.commit { $0.rows = keys.reversed().map { Row(key: $0, value: $0 == "a" ? large : $0) } }
        #expect(try all().map(\.key) == keys)
        #expect(try all(from: "B", limit: 2) == [Row(key: "B", value: "B"), Row(key: "a", value: large)])
        #expect(try all(from: "B", bytes: 10).count == 2)

        try store.commit {
            ($0.rows, $0.removals) = ([Row(key: "a", value: "small"), Row(key: "B", value: large)], ["é", "absent"])
        }
        #expect(try ["a", "B"].map(store.reader.value) == ["small", large])
        #expect(try all(from: "é").map(\.key) == [Bytes([0xFE])])
        try store.commit { $0.trims = [Bytes([1, 0])..<"a%"] }
        #expect(try all().map(\.key) == [Bytes([1]), "a%", Bytes([0xFE])])
    }

    @Test(arguments: OpenStore.Kind.allCases)
    func `rows are read backward within the same bounds`(kind: OpenStore.Kind) throws {
        let store = try OpenStore(kind)
        try store.commit { $0.rows = ["a", "b", "c", "d"].map { Row(checksumming: "v", at: $0) } }
        func keys(from key: Bytes, below end: Bytes, limit: Int) throws -> [Bytes] {
            try store.reader.rows(from: key, below: end, descending: true, limit: limit, bytes: .max).map(\.key)
        }
        #expect(try keys(from: "b", below: "d", limit: 9) == ["c", "b"])
        #expect(try keys(from: "a", below: "z", limit: 3) == ["d", "c", "b"])
        #expect(try keys(from: "c", below: "c", limit: 9) == [])
    }

    @Test(arguments: OpenStore.Kind.allCases)
    func `a replacement takes the place of its blocks, and of no others`(kind: OpenStore.Kind) throws {
        let store = try OpenStore(kind)
        let blocks = (1...4).map { StoredBlock(position: $0, seq: $0, summary: "s", records: "old") }
        let merged = StoredBlock(position: 3, seq: 3, summary: "s", records: "new")
        try store.commit { $0.blocks = blocks }
        try store.commit { $0.replacements = [(2, merged)] }
        #expect(try store.reader.blocks(from: 0, limit: 9, withRecords: true) == [blocks[0], merged, blocks[3]])
    }

    @Test(arguments: OpenStore.Kind.allCases)
    func `many rows in one commit replace small and large ones alike`(kind: OpenStore.Kind) throws {
        let store = try OpenStore(kind)
        for round in 0..<3 {
            let rows = (100..<300).map { number in
                let length = (number + 7 * round) % 45 == 0 ? 600 : 1
                return Row(key: Bytes("\(number)"), value: Bytes(String(repeating: "\(round)", count: length)))
            }
            try store.commit { $0.rows = rows }
            #expect(try store.reader.rows(from: "", below: "9", limit: 999, bytes: .max) == rows)
        }
    }

    @Test func `a large value in SQLite leaves nothing behind, however it goes`() throws {
        let store = try OpenStore(.sqlite)
        let connection = try #require(store.reader as? SQLiteReader).connection
        func rows(_ numbers: Range<Int>, length: Int) -> [Row] {
            numbers.map { Row(key: Bytes("\($0)"), value: Bytes(String(repeating: "v", count: length))) }
        }
        func largeCount(after fill: (inout Commit) -> Void) throws -> Int64 {
            try store.commit(fill)
            return try connection.number("SELECT count(*) FROM large_rows")
        }
        #expect(try largeCount { $0.rows = rows(100..<200, length: 600) } == 100)
        #expect(try largeCount { $0.rows = rows(100..<140, length: 1) } == 60)
        #expect(try largeCount { $0.removals = ["139", "140", "absent"] } == 59)
        #expect(try largeCount { $0.trims = ["130"..<"190"] } == 10)
        #expect(
            try store.reader.rows(from: "", below: "9", limit: 999, bytes: .max)
                == rows(100..<130, length: 1) + rows(190..<200, length: 600))
    }

    @Test(arguments: OpenStore.Kind.allCases)
    func `blocks are found by position and by seq until they are pruned`(kind: OpenStore.Kind) throws {
        let store = try OpenStore(kind)
        let blocks = [(3, 2), (4, 2), (9, 7)].map {
            StoredBlock(position: $0, seq: $1, summary: "s", records: Bytes([0, 255]))
        }
        try store.commit { $0.blocks = blocks }
        #expect(try store.reader.blocks(from: 4, limit: 9, withRecords: true) == Array(blocks[1...]))
        #expect(try store.reader.blocks(from: 1, limit: 1, withRecords: false).map(\.records) == [""])
        #expect(try [2, 3, 8].map { try store.reader.block(reaching: $0)?.position } == [3, 9, nil])
        try store.commit { $0.pruneThrough = 4 }
        #expect(try store.reader.blocks(from: 0, limit: 9, withRecords: true) == [blocks[2]])
    }

    @Test(arguments: OpenStore.Kind.allCases)
    func `any seq is found, however few records are changes`(kind: OpenStore.Kind) throws {
        let store = try OpenStore(kind)
        var (random, blocks) = (SeededRandom(seed: 3), [StoredBlock]())
        for index in 0..<600 {
            let count = 1 + random.number(below: 9)
            let changes = [count, random.number(below: count + 1), random.oneIn(30) ? 1 : 0][index / 100 % 3]
            let (position, seq) = (blocks.last?.position ?? 0, blocks.last?.seq ?? 0)
            blocks.append(
                .init(position: position + Int64(count), seq: seq + Int64(changes), summary: "s", records: "r"))
        }
        try store.commit { $0.blocks = blocks }
        let seqs = Array(1...blocks[599].seq + 2)
        for seq in seqs + seqs.shuffled(using: &random) {
            try #require(try store.reader.block(reaching: seq) == blocks.first { $0.seq >= seq })
        }
    }

    @Test(arguments: [OpenStore.Kind.sqlite, .postgres])
    func `a commit that fails leaves nothing of itself`(kind: OpenStore.Kind) throws {
        let store = try OpenStore(kind)
        let block = StoredBlock(position: 1, seq: 1, summary: "s", records: "r")
        try store.commit { $0.rows = [Row(key: "k", value: "v")] }
        #expect(throws: StoreError.self) {
            try store.commit { ($0.trims, $0.blocks) = ([Table.everything], [block, block]) }
        }
        #expect(try store.reader.value(at: "k") == "v" && store.reader.block(reaching: 1) == nil)
    }

    @Test(arguments: OpenStore.Kind.allCases)
    func `a ledger agrees with a dictionary through evictions, checkpoints, pruning and crashes`(kind: OpenStore.Kind)
        throws
    {
        let store = try OpenStore(kind)
        var (random, tuning, retention) = (SeededRandom(seed: 7), Ledger.Tuning(), Retention())
        (tuning.cacheBytes, tuning.tailBytes, tuning.sweepBytes, retention.size) = (4000, 500...2000, 300, 20_000)
        let now = Timestamp(milliseconds: 1_000_000)
        func open() throws -> Ledger {
            let ledger = try Ledger(
                store: store.reader, tuning: tuning, retention: retention, now: .at(1_000_000), entropy: &random)
            try store.writer.commit(ledger.opening(term: "t", padding: 0))
            return ledger
        }
        var ledger = try open()
        var (model, durable): ([Bytes: Bytes], [Bytes: Bytes]) = ([:], [:])
        for round in 0..<150 {
            for _ in 0..<random.number(below: 20) {
                var record = Record(.success, time: now)
                (record.command, record.key, record.id) = (
                    "p.c", Bytes("a-key-with-a-long-prefix-\(random.number(below: 300))"), Bytes("id-\(random.next())")
                )
                record.view =
                    random.oneIn(5) ? "" : Bytes(String(repeating: "1", count: random.oneIn(20) ? 700 : 3) + "\(round)")
                (record.seq, record.prev) = (
                    ledger.journal.end.seq + 1, try ledger.rows.entity(at: Entity.key(plugin: "p", key: record.key)).seq
                )
                ledger.append(record, with: ledger.begin())
                model[record.key] = record.view.isEmpty ? nil : record.view
                #expect(try ledger.record(id: record.id, client: "")?.record.seq == record.seq)
            }
            _ = try ledger.prune(keepingAbove: .max) || ledger.forgetWhatIsPruned()
            if random.oneIn(15) {
                (ledger, model) = (try open(), durable)
            } else if let commit = ledger.seal() {
                try store.writer.commit(commit)
                (_, durable) = (ledger.didCommit(), model)
            }
            var listed: [Row] = []
            try ledger.rows.scan(Table.entities.range) { key, row throws(StoreError) in
                if case let entity = try Entity(row: row), entity.exists {
                    listed.append(Row(key: Entity.name(ofRow: key).key, value: entity.view))
                }
                return true
            }
            ledger.finishReading()
            try #require(listed == model.sorted { $0.key < $1.key }.map { Row(key: $0.key, value: $0.value) })
        }
        #expect(ledger.journal.pruned.seq > 0 && ledger.journal.size < 40_000)
        #expect(try Verification(of: store.reader).damage == [])
    }

    @Test func `a crash at any step of a checkpoint replays only the rows that it had not stored`() throws {
        let store = MemoryStore()
        var (random, tuning) = (SeededRandom(seed: 2), Ledger.Tuning())
        (tuning.tailBytes, tuning.sweepBytes) = (1...1, 400)
        func open() throws -> Ledger {
            try Ledger(store: store, tuning: tuning, retention: Retention(), now: .at(1_000_000), entropy: &random)
        }
        let ledger = try open()
        store.commit(ledger.opening(term: "t", padding: 0))
        let keys = [Table.indexEntries, .outcomes, .endings].flatMap { table in
            (100..<200).map { table.key(Bytes("\($0)")) }
        }
        var model: [Bytes: Bytes] = [:]
        func write(_ value: Bytes, at key: Bytes) {
            ledger.write { $0.put(value, at: key) }
            model[key] = value
        }
        for key in keys { write("first", at: key) }
        var replayed = [ledger.rows.dirtyBytes]
        while try Checkpoint.read(from: store)?.place.position ?? 0 < keys.count {
            if replayed.count == 10 { for place in [0, 100, 199] { write("second", at: keys[place]) } }
            store.commit(try #require(ledger.seal()))
            _ = ledger.didCommit()
            let recovered = try open().rows
            replayed.append(recovered.dirtyBytes)
            #expect(try keys.allSatisfy { try recovered.value(at: $0) == model[$0] })
        }
        #expect(replayed.count > 20 && replayed[replayed.count - 2] < replayed[0] / 10)
    }

    @Test func `an unfinished checkpoint of format 2 means what it did when it was stored`() throws {
        func passedKinds(stage: UInt8, next: UInt8) throws -> [UInt8] {
            var reader = BinaryReader(Bytes([1, 1, 1, 1, 0, 0, 9, stage, 1, next]))
            let progress = try #require(try Checkpoint(from: &reader).progress)
            #expect(progress.position == 9)
            return (1...21).filter { progress.next.isPast(Bytes([$0, 0])) }
        }
        #expect(try passedKinds(stage: 0, next: 10) == [1, 2, 3, 4, 5, 6, 8, 9])
        #expect(try passedKinds(stage: 1, next: 7) == (1...21).filter { ![7, 11, 13, 14].contains($0) })
        #expect(try passedKinds(stage: 1, next: 14) == (1...21).filter { $0 != 14 })
    }

    @Test func `ids past the count are forgotten, and ids_since says so`() throws {
        let store = MemoryStore()
        var (random, retention) = (SeededRandom(seed: 1), Retention())
        retention.idCount = 100
        let ledger = try Ledger(store: store, retention: retention, now: .at(0), entropy: &random)
        store.commit(ledger.opening(term: "t", padding: 0))
        for number in 1...5000 as ClosedRange<Int64> {
            var record = Record(.success, time: Timestamp(milliseconds: number))
            record.id = Bytes("\(number)")
            ledger.clock.advance(to: number * 1000)
            ledger.append(record, with: ledger.begin())
            store.commit(try #require(ledger.seal()))
            _ = ledger.didCommit()
        }
        for opened in [
            ledger,
            try Ledger(store: store, retention: retention, now: .at(5000), entropy: &random),
        ] {
            let known = try (1...5000 as ClosedRange<Int64>).filter { number in
                let id = Bytes("\(number)")
                return try opened.record(id: id, client: "") != nil
            }
            #expect((100...120).contains(known.count) && known == Array(opened.idsSince.milliseconds...5000))
        }
    }
}
