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

    /// A plugin that lives on another bus.
    package struct Link: Equatable, Sendable {
        package let name: Bytes
        /// The plugin's name at home, and here.
        package let plugin: Bytes
        package var localPlugin: Bytes
        /// What the keys that it covers start with at home, and what is put before them here.
        package var prefix = Bytes()
        package var under: Bytes
        package var endpoints: [String] = [""]
        /// The home's public key and this bus's secret one, for the line.
        package var serverKey: String?
        package var secretKey: String?

        package init(name: Bytes, plugin: Bytes) {
            self.name = name
            self.plugin = plugin
            localPlugin = plugin
            under = name + "/"
        }

        /// What its keys start with here.
        package var localPrefix: Bytes { under + prefix }

        func covers(_ key: Bytes) -> Bool {
            key.count > under.count && key.hasPrefix(under) && key.slice(from: under.count).hasPrefix(prefix)
        }
    }

    package var links: [Link] = []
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

    package func isLinked(_ plugin: String) -> Bool { links.contains { $0.localPlugin == Bytes(plugin) } }
}
