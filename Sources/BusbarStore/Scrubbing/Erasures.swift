import BusbarJSON

/// The entities that have been erased while the store may still hold their past, and what that does to a record.
package struct Erasures {
    /// By key and then by plugin, the position of the erasure.
    private var positions: [Bytes: [Bytes: Int64]] = [:]
    package private(set) var count = 0
    /// No erasure is later than this position.
    package private(set) var latest: Int64 = 0

    package var isEmpty: Bool { count == 0 }

    package func position(plugin: Bytes, key: Bytes) -> Int64? { positions[key]?[plugin] }

    mutating func insert(plugin: Bytes, key: Bytes, position: Int64) {
        if positions[key.detached(), default: [:]].updateValue(position, forKey: plugin.detached()) == nil {
            count += 1
        }
        latest = max(latest, position)
    }

    /// Removes those up to a position, and returns their entities' row keys.
    mutating func remove(through position: Int64) -> [Bytes] {
        var removed: [Bytes] = []
        for (key, plugins) in positions {
            removed += plugins.filter { $0.value <= position }.map { Entity.key(plugin: $0.key, key: key) }
            let left = plugins.filter { $0.value > position }
            positions[key] = left.isEmpty ? nil : left
        }
        count -= removed.count
        return removed.sorted()
    }

    /// The block less all that it says of these entities.
    @inline(__always)
    func apply(to block: Block) throws(StoreError) -> Block {
        isEmpty || block.firstPosition > latest ? block : try scrub(block) ?? block
    }

    /// Returns `nil` if the block says nothing of them.
    func scrub(_ block: Block) throws(StoreError) -> Block? {
        var builder = BlockBuilder()
        try builder.add(block, fate: fate)
        return builder.isNew ? builder.finish() : nil
    }

    private func covers(plugin: Bytes, key: Bytes, at position: Int64) -> Bool {
        positions[key]?[plugin].map { position <= $0 } ?? false
    }

    /// Only a trace reads the row writes of a record that is scrubbed, since the checkpoint is past it.
    private func fate(at position: Int64, of record: borrowing Record) throws(StoreError) -> BlockBuilder.Fate {
        var isOwn = record.hasEntity && covers(plugin: record.plugin, key: record.key, at: position)
        var isTouched = false
        var writes: [RowWrite] = []
        for write in try record.writes() {
            if write.key.first == Table.indexEntries.rawValue {
                let owner = try write.value.map { value throws(StoreError) in
                    try IndexDefinition.entry(key: write.key, value: value)
                }
                let goes = isOwn || owner.map { covers(plugin: $0.plugin, key: $0.entry.key, at: position) } == true
                if goes { isTouched = true } else { writes.append(write) }
            } else if write.key.first == Table.groupLines.rawValue {
                // After the group's number comes the entity, and the value may quote its change.
                let entity = Entity.name(ofRow: write.key.slice(from: min(6, write.key.count)))
                if covers(plugin: entity.plugin, key: entity.key, at: position) {
                    isTouched = true
                } else {
                    writes.append(write)
                }
            } else if let followUp = try write.followUp() {
                let source = Entity.name(ofRow: followUp.source)
                let isTarget = covers(plugin: followUp.plugin, key: followUp.key, at: position)
                let goes = isTarget || covers(plugin: source.plugin, key: source.key, at: position)
                if isTarget, record.kind == .operation { isOwn = true }
                if goes { isTouched = true }
                writes.append(goes ? .put(write.key, followUp.blank.row) : write)
            } else {
                writes.append(write)
            }
        }
        return isOwn
            ? .altered(record.blank, writes: writes) : isTouched ? .altered(copy record, writes: writes) : .kept
    }
}

extension Record {
    /// The record less all that its entity's users wrote or were told.
    package var blank: Record {
        var blank = self
        blank.marks.insert(view.isEmpty ? .erased : [.erased, .existed])
        (blank.data, blank.meta, blank.view, blank.hidden, blank.notices) = (
            Bytes(), Bytes(), Bytes(), Bytes(), Bytes()
        )
        if isFailure || kind == .discard { blank.result = Self.withoutMessage(result) }
        if kind == .success { blank.result = Bytes() }
        if let part = BatchPart(of: self), part.digest != 0 { blank.extra = BatchPart(count: part.count).encoded }
        return blank
    }

    fileprivate static func withoutMessage(_ error: Bytes) -> Bytes {
        guard !error.isEmpty else { return error }
        var json = JSON(RawJSON(trusted: error))
        json["message"] = "The entity has been erased."
        return json.raw.text
    }
}

extension FollowUp {
    /// The follow-up with only what names it.
    package var blank: FollowUp {
        var blank = self
        (blank.data, blank.meta, blank.context, blank.detail, blank.name) = ("{}", Bytes(), Bytes(), Bytes(), Bytes())
        blank.error = Record.withoutMessage(self.error)
        return blank
    }
}
