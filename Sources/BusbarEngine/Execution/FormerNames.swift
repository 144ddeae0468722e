import BusbarJSON
import BusbarStore

/// The names that clients have had, so that a repeat finds its id after its client has been listed, renamed or, on a
/// bus that is opened, unlisted.
struct FormerNames {
    /// A credential has had a name, for the records up to a position.
    private struct Entry: Equatable {
        /// Empty for the time in which the bus was open, and everyone had the empty name.
        let credential: Bytes
        let name: Bytes
        /// The position after the last such record, or 0 while the name is in force.
        var end: Int64
    }

    private let ledger: Ledger
    private var entries: [Entry] = []
    private var stored: [Entry] = []
    private var byName: [Bytes: [(name: Bytes, lastPosition: Int64)]] = [:]

    private static let key = Table.meta.key("clients")
    private static let endedKept = 1000

    init(ledger: Ledger, access: Access) throws(StoreError) {
        self.ledger = ledger
        var reader = BinaryReader(try ledger.rows.value(at: Self.key) ?? Bytes())
        while !reader.isAtEnd {
            stored.append(Entry(credential: try reader.field(), name: try reader.field(), end: try reader.number()))
        }
        if stored.isEmpty { stored = Self.inForce(under: .open) }
        entries = stored
        apply(access)
    }

    var isEmpty: Bool { byName.isEmpty }

    /// The other names under which a client may have sent ids. Where another client has that name now, only the records
    /// up to `lastPosition` can be this one's.
    func names(of client: Bytes) -> [(name: Bytes, lastPosition: Int64)] { byName[client] ?? [] }

    /// The names that a client has had and that nobody has now, however long ago.
    func freeNames(of client: Bytes) -> [Bytes] {
        let current = entries.filter { $0.end == 0 }
        return current.filter { $0.name == client }.flatMap(former).map(\.name).filter { name in
            !current.contains { $0.name == name }
        }
    }

    mutating func apply(_ access: Access, hasCommandsInFlight: Bool = false) {
        let current = Self.inForce(under: access)
        var ended = entries.filter { !current.contains($0) }
        for index in ended.indices where ended[index].end == 0 { ended[index].end = ledger.journal.end.position + 1 }
        entries = ended.suffix(Self.endedKept) + current
        byName = [:]
        let taken = Set(current.map(\.name))
        for entry in current {
            for old in former(of: entry) where hasCommandsInFlight || old.end > ledger.idFloor + 1 {
                byName[entry.name, default: []].append((old.name, taken.contains(old.name) ? old.end - 1 : .max))
            }
        }
    }

    private func former(of entry: Entry) -> [Entry] {
        entries.filter { old in
            guard old.end != 0, old.name != entry.name else { return false }
            return entry.credential.isEmpty || old.credential.isEmpty || old.credential == entry.credential
        }
    }

    /// Appends a record with the names, if they have changed.
    mutating func store() {
        guard entries != stored else { return }
        stored = entries
        let row = Buffer.build { row in
            for entry in entries {
                row.append(field: entry.credential)
                row.append(field: entry.name)
                row.append(number: entry.end)
            }
        }
        ledger.write { $0.put(row, at: Self.key) }
    }

    private static func inForce(under access: Access) -> [Entry] {
        guard !access.isOpen else { return [Entry(credential: Bytes(), name: Bytes(), end: 0)] }
        let listed = access.names.map { credential, name in
            Entry(credential: credential.storedForm, name: name, end: 0)
        }
        return listed.sorted { $0.credential < $1.credential }
    }
}

extension Credential {
    fileprivate var storedForm: Bytes {
        switch self {
        case .key(let key): "key " + key
        case .user(let user): Bytes("user \(user)")
        case .token(let digest): "token " + digest.slice(0..<6)
        case .client(let name): "client " + name
        case .anonymous: "anonymous"
        case .overseer: "overseer"
        case .dashboard: "dashboard"
        }
    }
}
