import BusbarJSON
import BusbarStore

/// The part of the configuration that the engine acts on.
package struct Settings: Sendable {
    /// When a failing follow-up is tried again, and when it is parked.
    package struct Retry: Equatable, Sendable {
        package var first = Duration.milliseconds(500)
        package var longest = Duration.seconds(60)
        package var attempts = 20

        func pause(afterAttempt attempt: Int) -> Duration {
            min(first * (1 << min(max(attempt - 1, 0), 32)), longest)
        }
    }

    /// A plugin that workers serve.
    package struct Workers: Equatable, Sendable {
        /// What clients may send; `nil` is anything.
        package var commands: [Bytes]?
        /// The commands whose arguments are never stored.
        package var secret: [Bytes] = []
        package var lease = Duration.seconds(10)
        package var timeout = Duration.seconds(30)

        package init() {}
    }

    package struct Index: Equatable, Sendable {
        package let name: Bytes
        package let plugin: Bytes
        package let fields: [ValuePath]

        package init(name: Bytes, plugin: Bytes, fields: [ValuePath]) {
            self.name = name
            self.plugin = plugin
            self.fields = fields
        }
    }

    package var indexes: [Index] = []
    package var workers: [String: Workers] = [:]
    package var disabledPlugins: Set<String> = []
    package var retry = Retry()
    package var retention = Retention()
    package var access = Access.open
    package var tuning = Ledger.Tuning()
    /// For `bus.describe`.
    package var changesEndpoints: [String] = []

    package init() {}
}
