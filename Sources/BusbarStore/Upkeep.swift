import BusbarJSON

/// One step of pruning or scrubbing, which goes into the next commit. There is one at a time, so that each is planned
/// on the blocks as the last has left them.
struct Upkeep {
    var commit = Commit()
    /// Set where the step takes the checkpoint along: the place that it reaches, and the rows to write for that.
    var checkpoint: (place: Place, keys: Set<Bytes>)?
    /// By how much the journal's usage falls.
    var removed = Usage()

    mutating func replace(_ blocks: [Block], with new: Block) {
        commit.replacements.append((blocks[0].firstPosition, new.stored))
        for block in blocks { removed.add(block.contents.usage) }
        removed.add(new.contents.usage, times: -1)
    }
}
