import BusbarJSON
import BusbarKit
import BusbarProtocol

/// An application's wiring, checked.
package final class Registry {
    let hosts: [PluginHost]
    let routes: [Route]
    let middleware: Middleware?

    /// Throws if the wiring contradicts itself.
    package init(_ wiring: Wiring, builtIns: [any Plugin] = []) throws(PluginFault) {
        var hosts: [PluginHost] = []
        let replaced = wiring.plugins.map(\.pluginName)
        for plugin in wiring.plugins + builtIns.filter({ !replaced.contains($0.pluginName) }) {
            let (name, host) = (plugin.pluginName, try PluginHost(plugin))
            guard TextForm.plugin.admits(Bytes(name)), name != "bus" else {
                throw PluginFault(
                    "A plugin is named \(name.quoted). A name must be \(TextForm.plugin.expectation), and not \"bus\".")
            }
            guard !hosts.contains(where: { $0.end.name == name }) else {
                throw PluginFault("Two plugins are named \(name.quoted).")
            }
            if let bad = host.commands.first(where: { !TextForm.commandName.admits($0.name) }) {
                throw PluginFault(
                    "The command \(name).\(bad.name) must be named with \(TextForm.commandName.expectation).")
            }
            hosts.append(host)
        }
        self.hosts = hosts
        routes = wiring.coordinator.routes
        middleware = wiring.middleware
    }

    package var swiftPluginNames: [String] { hosts.map(\.end.name) }

    package func host(named name: String) -> PluginHost? { hosts.first { $0.end.name == name } }

    /// Throws if a route has an end that neither the wiring nor these settings provide.
    package func check(_ settings: Settings) throws(PluginFault) {
        for route in routes {
            for end in [route.source, route.target]
            where settings.workers[end.name] == nil && !settings.isLinked(end.name) {
                let subject = "The route from \(route.source.name) to \(route.target.name)"
                guard let known = hosts.first(where: { $0.end.name == end.name })?.end else {
                    throw PluginFault(
                        "\(subject) needs the plugin \(end.name.quoted). List it in the wiring, or declare "
                            + "[workers.\(end.name)] or a [[link]]."
                    )
                }
                guard known.event == end.event, known.notice == end.notice else {
                    throw PluginFault("\(subject) was made for another plugin than the one named \(end.name.quoted).")
                }
            }
        }
    }

    /// Whether clients could send the command under these settings.
    package func offers(_ command: CommandName, under settings: Settings) -> Bool {
        let plugin = command.plugin.string
        guard !settings.isLinked(plugin) else { return true }
        guard !settings.disabledPlugins.contains(plugin) else { return false }
        guard let workers = settings.workers[plugin] else { return description(of: command) != nil }
        return workers.commands?.contains(command.name) ?? true
    }

    /// What a Swift plugin says of its command.
    package func description(of command: CommandName) -> CommandDescription? {
        hosts.first { Bytes($0.end.name) == command.plugin }?.commands.first { $0.name == command.name }
    }
}
