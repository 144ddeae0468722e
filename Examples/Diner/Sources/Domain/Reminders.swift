public protocol ReminderRepository: Sendable {
    /// How long before an event this person wants to be reminded of it.
    func lead(for owner: String) async throws -> Duration
}

public protocol ReminderRepositoryHolder: Sendable {
    var reminders: any ReminderRepository { get }
}

public protocol PlanReminderUseCase: Sendable {
    /// How long from now the reminder of an event is due, or `nil` if the event is not in the future.
    func planReminder(for owner: String, ofEventIn distance: Duration) async throws -> Duration?
}

extension PlanReminderUseCase where Self: ReminderRepositoryHolder {
    public func planReminder(for owner: String, ofEventIn distance: Duration) async throws -> Duration? {
        guard distance > .zero else { return nil }
        return max(distance - (try await reminders.lead(for: owner)), .zero)
    }
}
