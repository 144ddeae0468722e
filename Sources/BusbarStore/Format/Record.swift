import BusbarJSON

/// One entry of the journal: a command with its outcome, and all that committed with it.
///
/// It holds the new state and never an effect, so recovery, catch-up and history run no plugin code. A field that does
/// not apply is empty or 0. Records are numbered by *position*; those that are changes also have a seq.
package struct Record {
    package enum Kind: Int64 {
        /// Only row writes.
        case housekeeping
        /// A plugin's command succeeded.
        case success
        /// A plugin's command was refused. `result` is the error.
        case refusal
        /// A `bus.*` command that stores its outcome succeeded.
        case operation
        /// An operator discarded this follow-up.
        case discard
        /// This follow-up gave up. `result` is the error.
        case gaveUp
        /// The change of a `bus.put`. `command` is `PLUGIN.put`, so that it names the plugin as any change's does.
        case repair
        /// The change of a `bus.erase`, whose `command` is `PLUGIN.erase`.
        case erasure
        /// A `bus.batch` succeeded. Its steps are the next records.
        case batch
        /// A change that a link's snapshot made, whose `command` is `PLUGIN.link`.
        case snapshot

        /// The one that Swift would supply is generic code, which looks up metadata at each call.
        package static func == (left: Kind, right: Kind) -> Bool { left.rawValue == right.rawValue }
    }

    /// What few records are. It is stored above the kind, in the same number.
    package struct Marks: OptionSet, Sendable {
        package let rawValue: Int64

        package init(rawValue: Int64) {
            self.rawValue = rawValue
        }

        fileprivate static var hasEarlierOutcome: Marks { Marks(rawValue: 1) }
        /// It is a step of a batch, or its refusal. `extra` is a ``BatchPart``.
        package static var batched: Marks { Marks(rawValue: 2) }
        /// It copies a change on another bus. `extra` is the JSON of its origin.
        package static var copied: Marks { Marks(rawValue: 4) }
        /// Its entity has been erased, and it has lost all that told of that.
        package static var erased: Marks { Marks(rawValue: 8) }
        /// Before it was erased, it left its entity in existence.
        static var existed: Marks { Marks(rawValue: 16) }

        /// Its command ran on another bus, and `prev` is the copy of the change that it made there.
        package static var forwarded: Marks { Marks(rawValue: 32) }

        fileprivate var hasExtra: Bool { rawValue & 6 != 0 }
    }

    package var kind: Kind
    package var marks = Marks(rawValue: 0)
    /// On a refusal or a success that changed nothing, the position of its entity's last such record.
    package var earlierOutcome: Int64 = 0
    package var extra = Bytes()
    package var seq: Int64
    /// The seq of the entity's latest change before this record.
    package var prev: Int64
    package var milliseconds: Int64
    /// On an undelayed follow-up, the position of its flow's first record.
    package var flowPosition: Int64
    package var schemaVersion: Int64
    package var command: Bytes
    package var key: Bytes
    package var id: Bytes
    package var client: Bytes
    /// For a secret command, a ``SecretDigest`` or nothing.
    package var data: Bytes
    package var meta: Bytes
    package var cause: Bytes
    package var flow: Bytes
    /// Empty if the entity does not exist afterwards.
    package var view: Bytes
    package var hidden: Bytes
    package var notices: Bytes
    package var result: Bytes
    private var encodedWrites = Bytes()

    package init(
        _ kind: Kind, time: Timestamp, seq: Int64 = 0, prev: Int64 = 0, flowPosition: Int64 = 0,
        schemaVersion: Int64 = 0, command: Bytes = Bytes(), key: Bytes = Bytes(), id: Bytes = Bytes(),
        client: Bytes = Bytes(), data: Bytes = Bytes(), meta: Bytes = Bytes(), cause: Bytes = Bytes(),
        flow: Bytes = Bytes(), view: Bytes = Bytes(), hidden: Bytes = Bytes(), notices: Bytes = Bytes(),
        result: Bytes = Bytes()
    ) {
        self.kind = kind
        milliseconds = max(time.milliseconds, 0)
        self.seq = seq
        self.prev = prev
        self.flowPosition = flowPosition
        self.schemaVersion = schemaVersion
        self.cause = cause
        self.flow = flow
        self.command = command
        self.key = key
        self.id = id
        self.client = client
        self.data = data
        self.meta = meta
        self.view = view
        self.hidden = hidden
        self.notices = notices
        self.result = result
    }

    package init(decoding bytes: Bytes) throws(StoreError) {
        var reader = BinaryReader(bytes)
        seq = try reader.number()
        let marked = try reader.number()
        guard let kind = Kind(rawValue: marked & 15) else { throw BinaryReader.malformed }
        self.kind = kind
        marks = Marks(rawValue: marked >> 4)
        prev = try reader.number()
        milliseconds = try reader.number()
        flowPosition = try reader.number()
        schemaVersion = try reader.number()
        command = try reader.field()
        key = try reader.field()
        id = try reader.field()
        client = try reader.field()
        data = try reader.field()
        meta = try reader.field()
        cause = try reader.field()
        flow = try reader.field()
        view = try reader.field()
        hidden = try reader.field()
        notices = try reader.field()
        result = try reader.field()
        if marks.contains(.hasEarlierOutcome) { earlierOutcome = try reader.number() }
        if marks.hasExtra { extra = try reader.field() }
        encodedWrites = reader.rest()
    }

    func encode(with writes: [RowWrite], into buffer: inout Buffer) {
        buffer.append(number: seq)
        buffer.append(number: kind.rawValue | (marks.rawValue | (earlierOutcome == 0 ? 0 : 1)) << 4)
        buffer.append(number: prev)
        buffer.append(number: milliseconds)
        buffer.append(number: flowPosition)
        buffer.append(number: schemaVersion)
        buffer.append(field: command)
        buffer.append(field: key)
        buffer.append(field: id)
        buffer.append(field: client)
        buffer.append(field: data)
        buffer.append(field: meta)
        buffer.append(field: cause)
        buffer.append(field: flow)
        buffer.append(field: view)
        buffer.append(field: hidden)
        buffer.append(field: notices)
        buffer.append(field: result)
        if earlierOutcome != 0 { buffer.append(number: earlierOutcome) }
        if marks.hasExtra { buffer.append(field: extra) }
        for write in writes {
            buffer.append(field: write.key)
            buffer.append(number: write.value == nil ? 0 : 1)
            if let value = write.value { buffer.append(field: value) }
        }
    }

    /// The row writes of a decoded record.
    package func writes() throws(StoreError) -> [RowWrite] {
        guard !encodedWrites.isEmpty else { return [] }
        var reader = BinaryReader(encodedWrites)
        var writes: [RowWrite] = []
        while !reader.isAtEnd {
            let key = try reader.field()
            writes.append(try reader.number() == 0 ? .remove(key) : .put(key, try reader.field()))
        }
        return writes
    }

    /// A copy that owns its bytes.
    package func detached() -> Record {
        var copy = self
        let fields: [WritableKeyPath<Record, Bytes>] = [
            \.command, \.key, \.id, \.client, \.data, \.meta, \.cause, \.flow, \.view, \.hidden, \.notices, \.result,
            \.extra, \.encodedWrites,
        ]
        for field in fields { copy[keyPath: field] = self[keyPath: field].detached() }
        return copy
    }

    package var time: Timestamp { Timestamp(milliseconds: milliseconds) }
    package var isChange: Bool { seq != 0 }
    package var isSecret: Bool { (data.first ?? 0) == 0 }
    package var plugin: Bytes { command.slice(0..<(command.firstIndex(of: UInt8(ascii: ".")) ?? 0)) }

    /// The command as clients know it.
    package var commandName: Bytes {
        switch kind {
        case .repair: "bus.put"
        case .erasure: "bus.erase"
        case .snapshot: "bus.link"
        default: command
        }
    }

    /// The seq of the change that its command made, or 0.
    package var madeSeq: Int64 { marks.contains(.forwarded) ? prev : seq }
    package var isErased: Bool { marks.contains(.erased) }
    /// Whether `command` and `key` name an entity.
    package var hasEntity: Bool { kind != .housekeeping && kind != .operation && kind != .batch }
    /// Whether `result` is an error.
    package var isFailure: Bool { kind == .refusal || kind == .gaveUp }

    /// The entity's version after this record.
    package var version: Int64 { view.isEmpty && !marks.contains(.existed) ? 0 : isChange ? seq : prev }

    /// Whether a client chose the id. The daemon's own ids say where their records are, and need no index.
    var hasClientID: Bool { !id.isEmpty && id[0] != UInt8(ascii: "~") && !isStep }

    /// Whether it is one of the commands of a batch that succeeded.
    package var isStep: Bool { marks.contains(.batched) && kind == .success }

    /// Whether it has the id of a whole batch.
    package var isBatch: Bool { kind == .batch || marks.contains(.batched) && kind == .refusal }

    /// The keys of all the rows that the record writes.
    func writtenKeys() throws(StoreError) -> [Bytes] {
        var keys = try writes().map { $0.key.detached() }
        if isChange { keys.append(Entity.key(plugin: plugin, key: key)) }
        if isChange, view.isEmpty { keys.append(Table.key(ofDeletion: seq)) }
        return keys
    }

    /// The entity as this change leaves it.
    package var entity: Entity { Entity(seq: seq, schemaVersion: schemaVersion, view: view, hidden: hidden) }

    /// Appends the row of the entity that this change leaves.
    func appendEntityRow(to buffer: inout Buffer) {
        buffer.append(number: seq)
        buffer.append(number: schemaVersion)
        buffer.append(field: view)
        buffer.append(hidden)
    }
}
