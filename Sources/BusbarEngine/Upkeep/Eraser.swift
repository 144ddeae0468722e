import BusbarJSON
import BusbarProtocol
import BusbarStore

/// Takes an entity out of all that the engine holds. The journal hides its past at once, and the scrubber overwrites
/// it.
struct Eraser {
    let runtime: EngineRuntime
    let followUps: FollowUps
    let replies: OutcomeReplies
    let feed: ChangeFeed
    let groups: Groups
    let longReads: LongReads
    let maintenance: Maintenance

    /// Ends a share of the follow-ups that have to do with the entity. Returns whether none is left.
    func prepare(_ entityKey: Bytes, didAppend: (Int64) -> Void) throws -> Bool {
        guard runtime.ledger.journal.erasures.count < Limit.unfinishedErasures else {
            throw Fault(.busy, "\(Limit.unfinishedErasures) erasures are already unfinished.")
        }
        guard try followUps.store.isIndexed(in: runtime), try !followUps.cutOff(entityKey, didAppend: didAppend) else {
            return false
        }
        try groups.unpark(entity: entityKey)
        return true
    }

    /// Appends the change that erases its entity.
    func append(_ record: inout Record, with transaction: consuming Transaction) {
        let (plugin, key) = (record.plugin, record.key)
        record = record.blank
        runtime.ledger.erase(plugin: plugin, key: key, in: &transaction)
        runtime.ledger.append(record, with: transaction)
        runtime.context.failures.forget(Entity.key(plugin: plugin, key: key))
        runtime.context.statistics.didErase(plugin: plugin, key: key)
        replies.didErase(plugin: plugin, key: key)
        longReads.didErase(plugin: plugin, key: key)
        feed.didErase()
        maintenance.wake()
    }
}
