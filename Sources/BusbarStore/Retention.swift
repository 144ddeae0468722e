import BusbarJSON

/// How much of the past a store keeps. Entities, timers and follow-ups are not subject to it.
package struct Retention: Equatable, Sendable {
    package var age = Duration.seconds(7 * 86_400)
    package var size: Int64 = 10 << 30
    /// For the plugins whose records go sooner.
    package var pluginAges: [Bytes: Duration] = [:]
    package var idAge = Duration.seconds(86_400)
    package var idCount = 2_000_000

    package init() {}
}
