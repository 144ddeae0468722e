import BusbarJSON
import Testing

@testable import BusbarStore

struct MigrationTests {
    /// Makes so many commits. The next fails, before or after it has reached the store, as when the process is killed.
    private final class DyingWriter: StoreWriter {
        private let store: any StoreWriter
        private let diesAfterWriting: Bool
        private var commitsLeft: Int

        init(_ store: any StoreWriter, commits: Int, diesAfterWriting: Bool) {
            self.store = store
            self.diesAfterWriting = diesAfterWriting
            commitsLeft = commits
        }

        func commit(_ commit: Commit) throws(StoreError) {
            if commitsLeft > 0 || diesAfterWriting { try store.commit(commit) }
            guard commitsLeft > 0 else { throw StoreError(.inDoubt, "Killed.") }
            commitsLeft -= 1
        }
    }

    private static let keys = (0..<5).map { Table.entities.key(Bytes("p/\($0)")) }

    /// A step that appends to every entity's row, two in a commit, so that a commit which is lost or repeated shows.
    private static func appending(_ suffix: Bytes) -> Migration {
        Migration { store, cursor, commit throws(StoreError) in
            let range = Table.entities.range
            let rows = try store.rows(
                from: max(cursor, range.lowerBound), below: range.upperBound, limit: 2, bytes: .max)
            for row in rows { commit.rows.append(Row(checksumming: try row.checkedValue() + suffix, at: row.key)) }
            return rows.count < 2 ? nil : rows[1].key.successor
        }
    }

    @Test(arguments: OpenStore.Kind.allCases)
    func `a chain that is killed at any commit goes on from there, and is never mistaken for the old format`(
        kind: OpenStore.Kind
    ) throws {
        let store = try OpenStore(kind)
        let chain = [Self.appending("2"), Self.appending("3")]
        for commits in 0..<6 {
            for diesAfterWriting in [false, true] {
                try store.commit { ($0.format, $0.rows) = (1, Self.keys.map { Row(checksumming: "1", at: $0) }) }
                let writer = DyingWriter(store.writer, commits: commits, diesAfterWriting: diesAfterWriting)
                #expect(throws: StoreError.self) { try Migration.run(chain, on: store.reader, through: writer) }
                #expect(try (store.reader.format() > 1) == (commits > 0 || diesAfterWriting))
                store.reader.finishReading()
                try Migration.run(chain, on: store.reader, through: store.writer)
                #expect(
                    try Self.keys.map(store.reader.value) == Self.keys.map { Row(checksumming: "123", at: $0).value })
                #expect(try store.reader.format() == 3)
            }
        }
    }

    @Test func `the chain ends at the format that this release writes`() {
        #expect(Int64(Migration.chain.count) + 1 == StoreFormat.version)
    }
}
