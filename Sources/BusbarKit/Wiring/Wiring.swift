/// All that an application adds to the bus. A composition root makes one by hand, so a missing part does not compile.
public struct Wiring: Sendable {
    package let plugins: [any Plugin]
    package let coordinator: Coordinator
    package let middleware: Middleware?

    /// - Parameters:
    ///   - plugins: The application's plugins. One with a built-in's name replaces that built-in.
    ///   - coordinator: The routes between them.
    ///   - middleware: Wraps every command.
    public init(plugins: [any Plugin] = [], coordinator: Coordinator = Coordinator(), middleware: Middleware? = nil) {
        self.plugins = plugins
        self.coordinator = coordinator
        self.middleware = middleware
    }
}
