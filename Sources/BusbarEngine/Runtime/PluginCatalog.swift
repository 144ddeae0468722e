import BusbarJSON
import BusbarKit
import BusbarProtocol

/// A plugin as one version of the settings has it.
final class RegisteredPlugin {
    enum Service {
        case swift(PluginHost)
        case workers(Settings.Workers)
        case links([Settings.Link])
    }

    let name: Bytes
    let service: Service
    let account: RequestAccount
    let noticeRoutes: [Route]
    let refusalRoutes: [Route]
    /// The commands that clients may send; `nil` is any.
    let offered: [Bytes]?
    let isLinked: Bool
    let isForWorkers: Bool
    private(set) var secret: [Bytes]

    fileprivate init(name: String, service: Service, registry: Registry, account: RequestAccount) {
        self.name = Bytes(name)
        self.service = service
        self.account = account
        isLinked = if case .links = service { true } else { false }
        isForWorkers = if case .workers = service { true } else { false }
        noticeRoutes = registry.routes.filter { $0.source.name == name && $0.trigger == .notice }
        refusalRoutes = registry.routes.filter { $0.source.name == name && $0.trigger == .refusal }
        // What a Swift plugin declares secret stays so when workers take its place.
        let declared = registry.hosts.first { $0.end.name == name }?.commands.filter(\.isSecret).map(\.name) ?? []
        switch service {
        case .swift(let host):
            offered = host.commands.map(\.name)
            secret = declared
        case .workers(let settings):
            offered = settings.commands
            secret = declared + settings.secret
        case .links:
            offered = nil
            secret = declared
        }
    }

    var workers: Settings.Workers? { if case .workers(let settings) = service { settings } else { nil } }
    var isSwift: Bool { if case .swift = service { true } else { false } }
    var hasSecrets: Bool { !secret.isEmpty }

    /// Hears of commands that a link's home calls secret.
    func learn(secrets: [Bytes]) { secret += secrets.filter { !secret.contains($0) } }

    /// Whether the entity is a copy that no link keeps up any more.
    func hasOrphan(_ key: Bytes) -> Bool {
        guard case .links(let links) = service else { return false }
        return !links.contains { $0.covers(key) }
    }

    /// Throws if the entity lives on another bus, where alone `action` is possible.
    func requireLocal(_ key: Bytes, for action: String) throws(Fault) {
        guard case .links(let links) = service else { return }
        let names = links.first { $0.covers(key) }.map { [$0.name] } ?? links.map(\.name)
        let link = names.map(\.string.quoted).joined(separator: " or ")
        throw Fault(.badData, "The plugin \(name) is copied by the link \(link). Send \(action) to its home.")
    }

    func offers(_ command: Bytes) -> Bool { offered?.contains(command) ?? true }

    func isSecret(_ command: CommandName) -> Bool { !secret.isEmpty && secret.contains(command.name) }
}

/// The plugins that the wiring and one version of the settings provide. A reload makes a new catalog.
struct PluginCatalog {
    /// By name.
    let plugins: [RegisteredPlugin]
    /// Their names side by side, which a search reads without counting references.
    private let names: [Bytes]

    init(registry: Registry, settings: Settings, accounts: RequestAccounts) {
        var services: [String: RegisteredPlugin.Service] = [:]
        for host in registry.hosts { services[host.end.name] = .swift(host) }
        for (name, workers) in settings.workers { services[name] = .workers(workers) }
        for name in settings.disabledPlugins { services[name] = nil }
        for (name, links) in Dictionary(grouping: settings.links, by: \.localPlugin.string) {
            services[name] = .links(links)
        }
        plugins = services.sorted { $0.key < $1.key }.map { name, service in
            RegisteredPlugin(name: name, service: service, registry: registry, account: accounts.account(of: name))
        }
        names = plugins.map(\.name.unowned)
    }

    subscript(name: Bytes) -> RegisteredPlugin? {
        for index in names.indices where names[index] == name { return plugins[index] }
        return nil
    }

    func isSecret(_ command: CommandName) -> Bool { self[command.plugin]?.isSecret(command) ?? false }

    /// The plugin that a read names.
    func require(_ name: Bytes) throws(Fault) -> RegisteredPlugin {
        guard let plugin = self[name] else { throw noPlugin(name, code: .notFound) }
        return plugin
    }

    /// The plugin of a command that clients may send.
    @discardableResult
    func requireOffered(_ command: CommandName) throws(Fault) -> RegisteredPlugin {
        guard let plugin = self[command.plugin], plugin.offers(command.name) else { throw unknown(command) }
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
