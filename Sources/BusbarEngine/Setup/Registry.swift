import BusbarJSON
import BusbarKit
import BusbarProtocol

/// A plugin that the bus serves.
final class Served {
    enum Service {
        case swift(PluginHost)
        case workers(Settings.Workers)
        /// A reload has removed it.
        case retired
    }

    let name: Bytes
    let tally: Statistics.Tally
    let account = Account(limit: Limit.waitingBytes / 2)
    var noticeRoutes: [Route] = []
    var refusalRoutes: [Route] = []
    /// The commands that clients may send; `nil` is any.
    private(set) var offered: [Bytes]?
    private var secret: [Bytes] = []

    var service = Service.retired {
        didSet {
            switch service {
            case .swift(let host):
                (offered, secret) = (host.commands.map(\.name), host.commands.filter(\.isSecret).map(\.name))
            case .workers(let settings): (offered, secret) = (settings.commands, settings.secret)
            case .retired: offered = []
            }
        }
    }

    init(name: Bytes, tally: Statistics.Tally) {
        self.name = name
        self.tally = tally
    }

    var workers: Settings.Workers? { if case .workers(let settings) = service { settings } else { nil } }

    func offers(_ command: Bytes) -> Bool { offered?.contains(command) ?? true }

    var hasSecrets: Bool { !secret.isEmpty }

    func isSecret(_ command: Bytes) -> Bool { secret.contains(command) }
}

/// An application's wiring, checked, and joined with the worker plugins that the configuration declares.
package final class Registry {
    private let hosts: [PluginHost]
    let routes: [Route]
    let middleware: Middleware?
    private(set) var plugins: [Served] = []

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

    /// Throws if a route has an end that neither the wiring nor these settings provide.
    package func check(_ settings: Settings) throws(PluginFault) {
        for route in routes {
            for end in [route.source, route.target] where settings.workers[end.name] == nil {
                let subject = "The route from \(route.source.name) to \(route.target.name)"
                guard let known = hosts.first(where: { $0.end.name == end.name })?.end else {
                    throw PluginFault(
                        "\(subject) needs the plugin \(end.name.quoted). List it in the wiring, or declare "
                            + "[workers.\(end.name)]."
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
        guard !settings.disabledPlugins.contains(plugin) else { return false }
        guard let workers = settings.workers[plugin] else { return description(of: command) != nil }
        return workers.commands?.contains(command.name) ?? true
    }

    /// What a Swift plugin says of its command.
    package func description(of command: CommandName) -> CommandDescription? {
        hosts.first { Bytes($0.end.name) == command.plugin }?.commands.first { $0.name == command.name }
    }

    /// Serves what the settings say. A plugin that stays keeps its object, and so its commands in flight.
    func apply(_ settings: Settings, statistics: Statistics) {
        var services = Dictionary(uniqueKeysWithValues: hosts.map { ($0.end.name, Served.Service.swift($0)) })
        for (name, workers) in settings.workers { services[name] = .workers(workers) }
        for name in settings.disabledPlugins { services[name] = nil }
        for old in plugins { old.service = .retired }
        plugins = services.sorted { $0.key < $1.key }.map { name, service in
            let served = self[Bytes(name)] ?? Served(name: Bytes(name), tally: statistics.tally(for: name))
            served.service = service
            served.noticeRoutes = routes.filter { $0.source.name == name && $0.trigger == .notice }
            served.refusalRoutes = routes.filter { $0.source.name == name && $0.trigger == .refusal }
            return served
        }
    }

    subscript(name: Bytes) -> Served? {
        for plugin in plugins where plugin.name == name { return plugin }
        return nil
    }

    /// The plugin that a read names.
    func require(_ name: Bytes) throws(Fault) -> Served {
        guard let plugin = self[name] else { throw noPlugin(name, code: .notFound) }
        return plugin
    }

    /// Why a command cannot be sent.
    func unknown(_ command: CommandName) -> Fault {
        guard let plugin = self[command.plugin] else { return noPlugin(command.plugin, code: .unknownCommand) }
        let hint = command.description.suggestion(among: (plugin.offered ?? []).map { "\(plugin.name).\($0)" })
        return Fault(.unknownCommand, "There is no command \"\(command)\".\(hint)")
    }

    private func noPlugin(_ name: Bytes, code: ErrorCode) -> Fault {
        let hint = name.string.suggestion(among: plugins.map(\.name.string) + (code == .notFound ? [] : ["bus"]))
        return Fault(code, "There is no plugin \(name.string.quoted).\(hint)")
    }
}
