import BusbarKit

/// A middleware that reports each command whose use case takes longer than `limit`, however it ends.
public func reportSlowCommands(over limit: Duration, to report: @escaping @Sendable (String) -> Void) -> Middleware {
    { command, next in
        let began = ContinuousClock.now
        defer {
            let taken = began.duration(to: .now)
            if taken > limit { report("\(command.name) on \(JSON.string(command.context.key)) took \(taken).") }
        }
        try await next()
    }
}
