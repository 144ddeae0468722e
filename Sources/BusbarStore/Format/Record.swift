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

        /// The one that Swift would supply is generic code, which looks up metadata at each call.
        package static func == (left: Kind, right: Kind) -> Bool { left.rawValue == right.rawValue }
    }

    package var kind: Kind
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
        guard let kind = Kind(rawValue: try reader.number()) else { throw BinaryReader.malformed }
        self.kind = kind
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
        encodedWrites = reader.rest()
    }

    func encode(with writes: [RowWrite], into buffer: inout Buffer) {
        buffer.append(number: seq)
        buffer.append(number: kind.rawValue)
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
            \.encodedWrites,
        ]
        for field in fields { copy[keyPath: field] = self[keyPath: field].detached() }
        return copy
    }

    package var time: Timestamp { Timestamp(milliseconds: milliseconds) }
    package var isChange: Bool { seq != 0 }
    package var isSecret: Bool { (data.first ?? 0) == 0 }
    package var plugin: Bytes { command.slice(0..<(command.firstIndex(of: UInt8(ascii: ".")) ?? 0)) }

    /// The command as clients know it.
    package var commandName: Bytes { kind == .repair ? "bus.put" : command }
    /// Whether `result` is an error.
    package var isFailure: Bool { kind == .refusal || kind == .gaveUp }

    /// The entity's version after this record.
    package var version: Int64 { view.isEmpty ? 0 : isChange ? seq : prev }

    /// Whether a client chose the id. The daemon's own ids say where their records are, and need no index.
    var hasClientID: Bool { !id.isEmpty && id[0] != UInt8(ascii: "~") }

    /// The keys of all the rows that the record writes.
    func writtenKeys() throws(StoreError) -> [Bytes] {
        var keys = try writes().map { $0.key.detached() }
        if isChange { keys.append(Entity.key(plugin: plugin, key: key)) }
        if isChange, view.isEmpty { keys.append(Table.key(ofDeletion: seq)) }
        return keys
    }

    /// Appends the row of the entity that this change leaves.
    func appendEntityRow(to buffer: inout Buffer) {
        buffer.append(number: seq)
        buffer.append(number: schemaVersion)
        buffer.append(field: view)
        buffer.append(hidden)
    }
}
