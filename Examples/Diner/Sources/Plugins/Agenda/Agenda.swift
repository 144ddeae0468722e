import BusbarKit
import DinerDomain
import FoundationEssentials

/// Someone's coming events, each with a reminder.
public enum Agenda {
    public typealias Environment = PlanReminderUseCase

    public enum Event: Codable, Equatable, Sendable {
        case create(title: String, at: Date)
        case list
        case remind(number: Int)
    }

    public enum Notice: Codable, Equatable, Sendable {
        case reminder(title: String, at: Date)
    }

    public static func plugin(_ environment: any Environment) -> some Plugin<Event, Notice> {
        AgendaPlugin(environment: environment)
    }
}

struct AgendaPlugin: Plugin {
    struct Entry: Codable, Equatable {
        let number: Int
        let title: String
        let at: Date
    }

    struct State: Codable, Equatable {
        /// Soonest first.
        var entries: [Entry] = []
        var created = 0
    }

    enum Effect: Equatable {
        case created(Entry)
        case passed(before: Date)
        case reminded(Entry)
    }

    static let name = "agenda"
    static let initialState = State()
    static let commands: [Command<Agenda.Event>] = [
        Command(
            .create(title: "Tasting", at: Date(timeIntervalSince1970: 2_000_000_000)), "Adds an event, with a reminder."
        ),
        Command(.list, "Returns the coming events, soonest first."),
    ]

    let environment: any Agenda.Environment

    func transform(_ event: Agenda.Event, in state: State, context: CommandContext) async throws -> Decision<Self> {
        switch event {
        case .create(let title, let at):
            let distance = Duration.seconds(at.timeIntervalSince(context.time))
            guard let delay = try await environment.planReminder(for: context.key, ofEventIn: distance) else {
                throw Refusal("past", "That time has passed.")
            }
            let entry = Entry(number: state.created + 1, title: title, at: at)
            return Decision(
                [.passed(before: context.time), .created(entry)],
                timers: [.once(.remind(number: entry.number), after: delay)])
        case .list:
            return Decision(result: state.entries.filter { $0.at >= context.time })
        case .remind(let number):
            return Decision(state.entries.filter { $0.number == number }.map(Effect.reminded))
        }
    }

    static func apply(_ effect: Effect, to state: inout State) {
        switch effect {
        case .created(let entry):
            state.entries = (state.entries + [entry]).sorted { $0.at < $1.at }
            state.created = entry.number
        case .passed(let time): state.entries.removeAll { $0.at < time }
        case .reminded: break
        }
    }

    static func announce(_ effect: Effect) -> Agenda.Notice? {
        if case .reminded(let entry) = effect { .reminder(title: entry.title, at: entry.at) } else { nil }
    }
}
