import BusbarKit
import DinerDomain
import FoundationEssentials

/// Where people's wishes about reminders are kept.
public protocol LeadSource: Sendable {
    /// The lead of each person who has chosen one.
    func leads() async throws -> [String: Milliseconds]
}

/// A JSON file such as `{"table-4": 60000}`. It is read at each use, so an edit takes effect at once.
public struct LeadFile: LeadSource {
    private let path: String

    public init(path: String) {
        self.path = path
    }

    @concurrent public func leads() async throws -> [String: Milliseconds] {
        try JSON(parsing: String(contentsOfFile: path, encoding: .utf8)).decode()
    }
}

/// Each person's own lead, and the usual one for whoever has not chosen.
public struct ChosenReminders: ReminderRepository {
    private let usual: Duration
    private let source: (any LeadSource)?

    public init(usual: Duration, source: (any LeadSource)? = nil) {
        self.usual = usual
        self.source = source
    }

    public func lead(for owner: String) async throws -> Duration { try await source?.leads()[owner]?.duration ?? usual }
}
