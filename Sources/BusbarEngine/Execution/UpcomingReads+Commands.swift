import BusbarJSON
import BusbarProtocol
import BusbarStore

extension UpcomingReads {
    /// The rows that a batch which has begun, the next requests and the next follow-ups will read.
    init(of batch: Batch?, _ inbox: borrowing Inbox, _ followUps: FollowUps, in rows: Rows) {
        self.init()
        var entities = batch?.entityKeys ?? []
        for case .busCommand(let request, _) in inbox.upcoming(256)
        where BusCommand.batch.isNamed(by: request.command) && entities.count < 2048 {
            entities += Batch.entityKeys(in: request.data)
        }
        for case .command(let execution) in inbox.upcoming(256) where execution.plugin != nil {
            entities.append(Entity.key(plugin: execution.request.command.plugin, key: execution.request.key))
        }
        for key in followUps.scheduler.upcoming(256).map({ $0.key(in: .followUps) }) {
            guard let row = rows.cachedValue(at: key), let followUp = try? FollowUp(key: key, value: row) else {
                keys.append(key)
                continue
            }
            entities.append(Entity.key(plugin: followUp.plugin, key: followUp.key))
        }
        keys += entities
        if followUps.store.hasTimers { timerOwners = entities }
    }
}
