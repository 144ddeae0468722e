import BusbarKit
import DinerDomain

/// A customer's account. The key is the user name; subscribe to `account/NAME/` to observe the display name.
public enum Account {
    public typealias Environment = ChoosePasswordUseCase & CheckPasswordUseCase

    public enum Event: Codable, Equatable, Sendable {
        case register(password: String, displayName: String)
        case logIn(password: String)
        case signOut
        case rename(displayName: String)
    }

    public static func plugin(_ environment: any Environment) -> some Plugin<Event, Never> {
        AccountPlugin(environment: environment)
    }
}

struct AccountPlugin: Plugin {
    struct State: Codable, Equatable {
        var passwordHash = ""
        var displayName = ""
        var signedIn = false
    }

    /// All that leaves the daemon. The hash does not.
    struct View: Encodable {
        let displayName: String
        let signedIn: Bool
    }

    enum Effect: Equatable {
        case secured(hash: String)
        case named(String)
        case signedIn(Bool)
    }

    static let name = "account"
    static let initialState = State()
    static let commands: [Command<Account.Event>] = [
        Command(
            .register(password: "eight or more", displayName: "Table 4"), "Opens the account, and signs in.",
            secret: true),
        Command(.logIn(password: "eight or more"), "Signs in.", secret: true),
        Command(.signOut, "Signs out."),
        Command(.rename(displayName: "Table 5"), "Changes the display name, while signed in."),
    ]

    let environment: any Account.Environment

    func transform(_ event: Account.Event, in state: State, context: CommandContext) async throws -> Decision<Self> {
        switch event {
        case .register(let password, let displayName):
            guard !context.exists else { throw Refusal("taken", "That user name is taken.") }
            guard let hash = try await environment.choosePassword(password) else {
                throw Refusal("weak_password", "A password has at least 8 characters.")
            }
            return [.secured(hash: hash), .named(displayName), .signedIn(true)]
        case .logIn(let password):
            guard await environment.checkPassword(password, against: state.passwordHash) else {
                throw Refusal("wrong_password", "The user name or the password is wrong.")
            }
            return [.signedIn(true)]
        case .signOut:
            return state.signedIn ? [.signedIn(false)] : []
        case .rename(let displayName):
            guard state.signedIn else { throw Refusal("signed_out", "Log in first.") }
            return [.named(displayName)]
        }
    }

    static func apply(_ effect: Effect, to state: inout State) {
        switch effect {
        case .secured(let hash): state.passwordHash = hash
        case .named(let name): state.displayName = name
        case .signedIn(let isSignedIn): state.signedIn = isSignedIn
        }
    }

    static func present(_ state: State) -> View { View(displayName: state.displayName, signedIn: state.signedIn) }
}
