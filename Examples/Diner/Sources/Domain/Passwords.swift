public protocol PasswordHasher: Sendable {
    func hash(_ password: String) async throws -> String
    func matches(_ password: String, hash: String) async -> Bool
}

public protocol PasswordHasherHolder: Sendable {
    var hasher: any PasswordHasher { get }
}

public protocol ChoosePasswordUseCase: Sendable {
    /// The hash to keep, or `nil` if the password is too short.
    func choosePassword(_ password: String) async throws -> String?
}

extension ChoosePasswordUseCase where Self: PasswordHasherHolder {
    public func choosePassword(_ password: String) async throws -> String? {
        password.count < 8 ? nil : try await hasher.hash(password)
    }
}

public protocol CheckPasswordUseCase: Sendable {
    func checkPassword(_ password: String, against hash: String) async -> Bool
}

extension CheckPasswordUseCase where Self: PasswordHasherHolder {
    public func checkPassword(_ password: String, against hash: String) async -> Bool {
        hash.isEmpty ? false : await hasher.matches(password, hash: hash)
    }
}
