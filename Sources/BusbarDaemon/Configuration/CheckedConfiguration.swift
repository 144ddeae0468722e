import BusbarEngine
import BusbarFeeds
import BusbarJSON
import BusbarKit
import BusbarProtocol

/// A configuration joined with an application's wiring, and checked against it. `check` stops here; `serve` goes on.
package struct CheckedConfiguration {
    package let configuration: Configuration
    let source: Configuration.Source
    let registry: Registry
    private let decodedTables: Set<String>

    package init(_ source: Configuration.Source, builtIns: [any Plugin], compose: (PluginSettings) throws -> Wiring)
        throws(Exit)
    {
        self.source = source
        configuration = try Configuration(source)
        let settings = PluginSettings(
            tables: configuration.pluginTables, folder: configuration.document.folder,
            dataFolder: configuration.dataFolder)
        do {
            registry = try Registry(compose(settings), builtIns: builtIns)
        } catch {
            throw Exit(.configuration, (source.file.map { "\($0): " } ?? "") + "\(error)")
        }
        decodedTables = settings.decoded
        try check(configuration)
    }

    package var swiftPluginNames: [String] { registry.swiftPluginNames }

    package func host(named name: String) -> PluginHost? { registry.host(named: name) }

    /// Reads the file again. Returns what it says, and the settings whose change takes a restart. `access` is what is
    /// in force.
    func reread(under access: Access) throws(Exit) -> (configuration: Configuration, needsRestart: [String]) {
        let new = try Configuration(source)
        try check(new)
        // An editor or a full disk can leave a file empty or cut short for a moment.
        if new.document.root == [:], configuration.document.root != [:] {
            throw Exit(.configuration, "\(source.file ?? "The file") is empty. To run on defaults alone, restart.")
        }
        if new.settings.access.isOpen, !access.isOpen {
            throw Exit(
                .configuration,
                "\(source.file ?? "The file") lists no clients, which would open the bus to anyone. To do that, restart."
            )
        }
        // A new socket is bound with the key that the daemon started with.
        for (index, subscription) in new.subscriptions.enumerated() where subscription.binds {
            try configuration.checkExposure(of: subscription.endpoint, at: "subscribe[\(index)].bind")
        }
        let liveTables = ["clients.", "workers.", "retention.", "retry.", "log.", "subscribe[", "index[", "link["]
        func fixed(_ configuration: Configuration) -> [String: JSON] {
            let settings = configuration.document.settings.filter { setting in
                !liveTables.contains { setting.path.hasPrefix($0) }
            }
            return Dictionary(settings.compactMap { path, value in value.map { (path, $0) } }) { $1 }
        }
        let before = fixed(configuration)
        let after = fixed(new)
        var changed = Set(before.keys).union(after.keys).filter { before[$0] != after[$0] }
        if new.secretKey != configuration.secretKey { changed.insert("security.secret_key_file") }
        if new.http?.password != configuration.http?.password { changed.insert("security.http_password_file") }
        if new.database != configuration.database { changed.insert("store.url") }
        return (new, changed.sorted())
    }

    private func check(_ configuration: Configuration) throws(Exit) {
        let document = configuration.document
        let settings = configuration.settings
        let served = registry.swiftPluginNames + settings.workers.keys
        for (index, link) in settings.links.enumerated() {
            let name = link.localPlugin.string
            guard served.contains(name), !self.configuration.settings.disabledPlugins.contains(name) else { continue }
            throw document.fault(
                at: "link[\(index)].as",
                "must give the plugin another name than \(name.quoted), which this bus serves itself.")
        }
        let names = served + settings.links.map(\.localPlugin.string)
        for (name, table) in configuration.pluginTables.sorted(by: { $0.key < $1.key }) {
            guard names.contains(name) || decodedTables.contains(name) else {
                throw document.fault(at: "plugins.\(name)", "names no plugin.\(name.suggestion(among: names))")
            }
            if let key = table.object?.first?.name, !decodedTables.contains(name) {
                throw document.fault(
                    at: "plugins.\(name).\(key)", "is not a known key.\(key.suggestion(among: ["enabled"]))")
            }
        }
        let named =
            settings.indexes.enumerated().map { ("index[\($0)].plugin", $1.plugin.string) }
            + settings.retention.pluginAges.keys.sorted().map { ("retention.plugins.\($0)", $0.string) }
        for (key, plugin) in named where !names.contains(plugin) {
            throw document.fault(at: key, "names no plugin.\(plugin.suggestion(among: names))")
        }
        for (index, subscription) in configuration.subscriptions.enumerated() {
            guard let mapping = subscription.mapping else { continue }
            let plugin = mapping.plugin.string
            if let command = mapping.command.constant.flatMap(CommandName.init),
                !registry.offers(command, under: settings)
            {
                throw document.fault(at: "subscribe[\(index)].command", "is \(command), which no plugin offers.")
            }
            if !names.contains(plugin) || settings.disabledPlugins.contains(plugin) && !settings.isLinked(plugin) {
                throw document.fault(
                    at: "subscribe[\(index)].command", "names no plugin.\(plugin.suggestion(among: names))")
            }
        }
        do { try registry.check(settings) } catch {
            throw Exit(.configuration, (source.file.map { "\($0): " } ?? "") + error.description)
        }
    }
}
