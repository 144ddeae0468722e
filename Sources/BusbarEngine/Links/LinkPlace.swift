import BusbarJSON
import BusbarStore

/// What the store keeps of a link. It is written in the same commit as the copies that move it.
struct LinkPlace: Equatable {
    /// The home's own name, once it is known.
    var home = Bytes()
    /// The history that `seq` is of. Both are empty until a snapshot has begun.
    var store = Bytes()
    var term = Bytes()
    /// All up to here has been copied, or will have been when the snapshot ends.
    var seq: Int64 = 0
    /// While a snapshot is due or under way, the home's key up to which it is done.
    var cursor: Bytes? = Bytes()
    /// The home's head at the snapshot's last page. Until `seq` is there, the copy counts on changes yet to come.
    var snapshotHead: Int64 = 0
    var snapshots: Int64 = 1
    var skipped: Int64 = 0
    /// The commands that the home calls secret.
    var secrets: [Bytes] = []
    /// The settings that say which entities the place is good for.
    private var scope: Bytes

    init(of link: Settings.Link) {
        scope = Buffer.build { scope in
            for part in [link.plugin, link.localPlugin, link.prefix, link.under] { scope.append(field: part) }
        }
    }

    init(of link: Settings.Link, in ledger: Ledger) throws(StoreError) {
        self.init(of: link)
        guard let row = try ledger.rows.value(at: Table.links.key(link.name)) else { return }
        var reader = BinaryReader(row.detached())
        let hasSameScope = try reader.field() == scope
        (home, store, term, seq) = (try reader.field(), try reader.field(), try reader.field(), try reader.number())
        let (isInSnapshot, key) = (try reader.number() != 0, try reader.field())
        cursor = isInSnapshot ? key : nil
        (snapshotHead, snapshots, skipped) = (try reader.number(), try reader.number(), try reader.number())
        while !reader.isAtEnd { secrets.append(try reader.field()) }
        if !hasSameScope { beginSnapshot() }
    }

    var row: Bytes {
        Buffer.build { row in
            for field in [scope, home, store, term] { row.append(field: field) }
            row.append(number: seq)
            row.append(number: cursor == nil ? 0 : 1)
            row.append(field: cursor ?? Bytes())
            for number in [snapshotHead, snapshots, skipped] { row.append(number: number) }
            for name in secrets { row.append(field: name) }
        }
    }

    mutating func beginSnapshot() {
        if cursor == nil { snapshots += 1 }
        (store, term, seq, cursor, snapshotHead) = (Bytes(), Bytes(), 0, Bytes(), 0)
    }
}
