import BusbarKit
import FoundationEssentials

/// Someone's coming events, each with a reminder.
public enum Agenda {
    public enum Event: Codable, Equatable, Sendable {
        case create(title: String, at: Date)
        case list
        case remind(number: Int)
    }

    public enum Notice: Codable, Equatable, Sendable {
        case reminder(title: String, at: Date)
    }

    /// A reminder comes `lead` before its event.
    public static func plugin(lead: Duration) -> some Plugin<Event, Notice> { AgendaPlugin(lead: lead) }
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

    let lead: Duration

    func transform(_ event: Agenda.Event, in state: State, context: CommandContext) throws -> Decision<Self> {
        switch event {
        case .create(let title, let at):
            guard at > context.time else { throw Refusal("past", "That time has passed.") }
            let entry = Entry(number: state.created + 1, title: title, at: at)
            let delay = Duration.seconds(at.timeIntervalSince(context.time)) - lead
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
            (state.entries, state.created) = ((state.entries + [entry]).sorted { $0.at < $1.at }, entry.number)
        case .passed(let time): state.entries.removeAll { $0.at < time }
        case .reminded: break
        }
    }

    static func announce(_ effect: Effect) -> Agenda.Notice? {
        if case .reminded(let entry) = effect { .reminder(title: entry.title, at: entry.at) } else { nil }
    }
}
