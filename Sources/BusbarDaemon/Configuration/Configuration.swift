import BusbarEngine
import BusbarJSON
import BusbarPostgres
import BusbarProtocol
import BusbarSystem
import BusbarZeroMQ
import Glibc

/// Everything that the file and the flags say, checked.
package struct Configuration {
    /// Where the settings come from. Flags beat the file.
    package struct Source: Sendable {
        package var file: String?
        package var dataFolder: String?
        package var commands: [String] = []
        package var changes: [String] = []
        package var control: String?

        package init() {}
    }

    package private(set) var dataFolder = ""
    package private(set) var database: DatabaseAddress?
    private(set) var commands: [Endpoint] = []
    private(set) var changes: [Endpoint] = []
    private(set) var push: [Endpoint] = []
    private(set) var control: [Endpoint] = []
    private(set) var http: HTTPServer.Settings?
    private(set) var subscriptions: [Subscription] = []
    private(set) var advertise: String?
    private(set) var secretKey: CurveKey?
    private(set) var isInsecure = false
    private(set) var logLevel = LogLevel.info
    /// Each `[plugins.NAME]`, less `enabled`.
    private(set) var pluginTables: [String: JSON] = [:]
    var settings = Settings()
    let document: Document

    package init(_ source: Source) throws(Exit) {
        try self.init(Document(path: source.file), flags: source)
    }

    init(_ document: Document, flags: Source) throws(Exit) {
        self.document = document
        try Section.read(document) { root throws(Exit) in
            let readPath = { (json: JSON) in
                json.string.flatMap {
                    $0.isEmpty || $0.utf8.contains(0) || Path.isUnexpanded($0)
                        ? nil : Path.resolve($0, from: document.folder)
                }
            }
            let flag = flags.dataFolder.map { JSON.string(Path.isUnexpanded($0) ? $0 : Path.resolve($0)) }
            let fallback = Path.resolve("busbar-data", from: document.folder)
            dataFolder =
                try root.value(
                    "data_dir", "a path, with no ~ or $ to be expanded", override: flag, default: fallback,
                    read: readPath, show: JSON.string)
                ?? fallback
            try root.table("listen") { listen throws(Exit) in try readListeners(&listen, flags: flags) }
            try root.table("security") { security throws(Exit) in try readSecurity(&security) }
            subscriptions = try root.list("subscribe") { [secretKey] entry throws(Exit) in
                try Subscription(&entry, ownKey: secretKey)
            }
            try nameSubscriptions()
            try root.table("store") { store throws(Exit) in try readStore(&store) }
            try readEngineSettings(&root)
            _ = try root.list("link") { entry throws(Exit) in
                let link = try Settings.Link(&entry, ownKey: secretKey, beside: settings.links)
                settings.links.append(link)
            }
            try readClients(&root)
            logLevel = try root.table("log") { log throws(Exit) in
                try log.choice("level", default: LogLevel.info) ?? .info
            }
        }
        try checkExposure()
    }

    /// The settings in force, as lines of TOML. Secrets are only ever named by their files.
    package var lines: [String] {
        document.settings.compactMap { path, value in value.map { "\(path) = \($0)" } }
    }

    // MARK: Sections

    private mutating func readListeners(_ listen: inout Section, flags: Source) throws(Exit) {
        commands = try listen.endpoints("commands", override: flags.commands, default: Endpoint.defaultCommands)
        changes = try listen.endpoints("changes", override: flags.changes, default: Endpoint.defaultChanges)
        push = try listen.endpoints("push")
        control = try listen.endpoints("control", override: flags.control.map { [$0] } ?? [])
        guard !control.contains(where: \.isTCP) else {
            throw listen.fault("control", "must be an ipc endpoint, since it goes by the peer's user.")
        }
        let read = { (json: JSON) in
            json.string.flatMap { Endpoint("tcp://" + $0, toBind: true) }.flatMap {
                HTTPServer.canListen(on: $0) ? $0 : nil
            }
        }
        let endpoint = try listen.value(
            "http", #"an IP address and a port, such as "127.0.0.1:7452""#, read: read,
            show: { .string(String($0.text.dropFirst(6))) })
        let takesCommands = try listen.bool("http_commands", default: false)
        let origins = try listen.strings(
            "http_origins",
            #"origins as browsers send them, such as "https://shop.example": in lower case, with no path and no default port"#,
            where: Self.isOrigin)
        guard endpoint != nil || !takesCommands else { throw listen.fault("http_commands", "needs listen.http.") }
        http = endpoint.map { HTTPServer.Settings(endpoint: $0, takesCommands: takesCommands, origins: origins ?? []) }
    }

    private static func isOrigin(_ text: String) -> Bool {
        guard
            let (_, scheme, port) = text.wholeMatch(
                of: #/([a-z][a-z0-9+.-]*)://(?:[a-z0-9._-]+|\[[0-9a-f:.]+\])(?::([0-9]+))?/#)?.output
        else { return false }
        return port == nil || port != ["http": "80", "https": "443"][scheme]
    }

    private mutating func nameSubscriptions() throws(Exit) {
        var taken: Set<String> = []
        for (index, subscription) in subscriptions.enumerated()
        where subscription.hasGivenName && !taken.insert(subscription.name).inserted {
            throw document.fault(at: "subscribe[\(index)].name", "is the name of another [[subscribe]].")
        }
        for index in subscriptions.indices where !subscriptions[index].hasGivenName {
            let endpoint = subscriptions[index].name
            var number = 1
            while !taken.insert(subscriptions[index].name).inserted {
                number += 1
                subscriptions[index].name = "\(endpoint)#\(number)"
            }
        }
    }

    private mutating func readSecurity(_ security: inout Section) throws(Exit) {
        secretKey = try security.secretKey("secret_key_file")
        isInsecure = try security.bool("insecure", default: false)
        let password = try security.secretLine("http_password_file", holding: "password")
        http?.password = password
    }

    private mutating func readStore(_ store: inout Section) throws(Exit) {
        let schema =
            try store.string("schema", DatabaseAddress.schemaExpectation, where: DatabaseAddress.isSchema)
            ?? DatabaseAddress.defaultSchema
        let read = { (json: JSON) in json.string.flatMap { DatabaseAddress(url: $0, schema: schema) } }
        database = try store.value("url", DatabaseAddress.expectation, read: read, show: { .string($0.description) })
        advertise = try store.string("advertise", Endpoint.expectation) { Endpoint($0, toBind: false) != nil }
        settings.tuning.cacheBytes = Int(try store.size("cache", default: Int64(settings.tuning.cacheBytes)))
        guard settings.tuning.cacheBytes >= 1 << 20 else { throw store.fault("cache", "must be at least 1MiB.") }
    }

    private mutating func readEngineSettings(_ root: inout Section) throws(Exit) {
        try root.table("retention") { table throws(Exit) in
            settings.retention.age = try table.duration("age", default: settings.retention.age)
            settings.retention.size = try table.size("size", default: settings.retention.size)
            settings.retention.idAge = try table.duration("id_age", default: settings.retention.idAge)
            settings.retention.idCount = try table.count(
                "id_count", default: settings.retention.idCount, atMost: 100_000_000)
            _ = try table.tables("plugins", named: .plugin) { name, plugin throws(Exit) in
                let age = try plugin.duration("age", default: settings.retention.age)
                guard age <= settings.retention.age else {
                    throw plugin.fault(
                        "age", "may not exceed retention.age, which is \(Quantity.text(settings.retention.age)).")
                }
                if age < settings.retention.age { settings.retention.pluginAges[Bytes(name)] = age }
            }
        }
        try readIndexes(&root)
        try root.table("retry") { table throws(Exit) in
            settings.retry.first = try table.duration("first", default: settings.retry.first)
            settings.retry.longest = try table.duration(
                "longest", default: max(settings.retry.longest, settings.retry.first))
            settings.retry.attempts = try table.count(
                "attempts", default: settings.retry.attempts, atMost: Limit.attempts)
        }
        _ = try root.tables("workers", named: .plugin) { name, table throws(Exit) in
            var workers = Settings.Workers()
            let expectation = #"command names without the plugin, such as ["heat", "stop"]"#
            workers.commands = try table.strings("commands", expectation) { TextForm.commandName.admits(Bytes($0)) }?
                .map { Bytes($0) }
            workers.secret =
                try table.strings("secret", expectation) { TextForm.commandName.admits(Bytes($0)) }?.map { Bytes($0) }
                ?? []
            workers.lease = try table.duration("lease", default: workers.lease)
            workers.timeout = try table.duration("timeout", default: workers.timeout)
            settings.workers[name] = workers
        }
        _ = try root.tables("plugins", named: .plugin) { name, table throws(Exit) in
            if try !table.bool("enabled", default: true) { settings.disabledPlugins.insert(name) }
            pluginTables[name] = table.rest()
        }
    }

    private mutating func readIndexes(_ root: inout Section) throws(Exit) {
        _ = try root.list("index") { entry throws(Exit) in
            let name = try entry.string("name", TextForm.label.expectation) { TextForm.label.admits(Bytes($0)) }
            let plugin = try entry.string("plugin", "the name of a plugin")
            let paths = try entry.strings("fields", "paths, each of \(ValuePath.expectation)") { ValuePath($0) != nil }
            guard let name, let plugin else { throw entry.fault(name == nil ? "name" : "plugin", "is missing.") }
            let fields = (paths ?? []).compactMap { ValuePath($0) }
            guard (1...Limit.indexFields).contains(fields.count),
                Set(fields.map { Bytes($0.text) }).count == fields.count
            else {
                throw entry.fault("fields", "must have 1 to \(Limit.indexFields) different paths.")
            }
            guard !settings.indexes.contains(where: { $0.name == Bytes(name) }) else {
                throw entry.fault("name", "is the name of another [[index]].")
            }
            guard settings.indexes.count < Limit.indexes else {
                throw entry.fault("is past the limit of \(Limit.indexes) indexes.")
            }
            settings.indexes.append(Settings.Index(name: Bytes(name), plugin: Bytes(plugin), fields: fields))
        }
    }

    private mutating func readClients(_ root: inout Section) throws(Exit) {
        var taken: Set<Credential> = []
        let clients = try root.tables("clients", named: .label) { name, table throws(Exit) in
            let key = try table.string("key", CurveKey.expectation) { CurveKey($0) != nil }
            let user = try table.string("user", "the name or number of a user of this machine") {
                Self.userID($0) != nil
            }
            let token = try table.secretLine("token_file", holding: "token").map { Bytes($0) }
            guard token.map({ $0.count >= 16 && $0.allSatisfy { (0x21...0x7E).contains($0) } }) ?? true else {
                throw table.fault(
                    "token_file", "must name a file with a token of at least 16 ASCII characters and no space.")
            }
            let credentials = [
                key.map { Credential.key(Bytes($0)) }, user.flatMap(Self.userID).map(Credential.user),
                token.map { .token(digest: $0.sha256) },
            ].compactMap(\.self)
            let send = try table.strings("send", #"commands such as "counter.add", "kv.*" or "*""#) {
                $0 == "*" || CommandName(Bytes($0.hasSuffix(".*") ? $0.dropLast() + "any" : $0)) != nil
            }
            let read = try table.strings("read", #"topic prefixes such as "kv/site-1/""#)
            let work = try table.strings("work", "plugin names") { $0 == "*" || TextForm.plugin.admits(Bytes($0)) }
            let repair = try table.strings("repair", "plugin names") { $0 == "*" || TextForm.plugin.admits(Bytes($0)) }
            let client = Client(
                name: name, send: send ?? [], read: read ?? [], work: work ?? [], repair: repair ?? [],
                isAdmin: try table.bool("admin", default: false))
            guard !credentials.isEmpty || subscriptions.contains(where: { $0.client == name && !$0.binds }) else {
                throw table.fault("needs a key, a user or a token_file, or a connecting [[subscribe]] that names it.")
            }
            guard credentials.allSatisfy({ taken.insert($0).inserted }) else {
                throw table.fault("has the key, user or token of another client.")
            }
            return (client: client, credentials: credentials)
        }
        if clients != nil || secretKey != nil { settings.access = Access(listing: clients ?? []) }
        for (index, subscription) in subscriptions.enumerated() {
            if let name = subscription.client, !(clients ?? []).contains(where: { $0.client.name == Bytes(name) }) {
                throw document.fault(at: "subscribe[\(index)].client", "must name one of the [clients].")
            }
            if subscription.client == nil, !subscription.binds, !settings.access.isOpen {
                throw document.fault(
                    at: "subscribe[\(index)]", "needs a client, to say whose rights the publisher has.")
            }
        }
    }

    private static func userID(_ text: String) -> UInt32? {
        text.utf8.contains(0) ? nil : getpwnam(text)?.pointee.pw_uid ?? UInt32(text)
    }

    // MARK: Exposure

    private func checkExposure() throws(Exit) {
        let listeners = [
            ("listen.commands", commands), ("listen.changes", changes), ("listen.push", push),
            ("listen.control", control),
        ]
        let bound = subscriptions.enumerated().filter(\.element.binds).map { ("subscribe[\($0)].bind", [$1.endpoint]) }
        var seen: [Endpoint] = http.map { [$0.endpoint] } ?? []
        for (key, endpoints) in listeners + bound {
            for endpoint in endpoints {
                try checkExposure(of: endpoint, at: key)
                guard !seen.contains(endpoint) || endpoint.text.hasSuffix(":*") else {
                    throw document.fault(at: key, "repeats the endpoint \(endpoint.text).")
                }
                seen.append(endpoint)
            }
        }
        guard let http, !http.endpoint.isLocal, !isInsecure else { return }
        if http.takesCommands {
            throw document.fault(
                at: "listen.http_commands",
                "would take commands from beyond this machine without TLS. Listen on loopback behind a reverse proxy, or set security.insecure = true."
            )
        }
        if http.password == nil {
            throw document.fault(
                at: "listen.http",
                "reaches beyond this machine. Set security.http_password_file, or security.insecure = true.")
        }
    }

    func checkExposure(of endpoint: Endpoint, at key: String) throws(Exit) {
        guard !endpoint.isLocal, secretKey == nil, !isInsecure else { return }
        let advice = "Set security.secret_key_file to turn CURVE on, or security.insecure = true."
        throw document.fault(at: key, "is \(endpoint.text), which reaches beyond this machine. \(advice)")
    }
}

extension Section {
    fileprivate mutating func secretLine(_ key: String, holding subject: String) throws(Exit) -> String? {
        guard let lines = try secret(key)?.split(whereSeparator: \.isNewline) else { return nil }
        guard lines.count == 1 else { throw fault(key, "must name a file with the \(subject) on its one line.") }
        return String(lines[0])
    }

    mutating func secretKey(_ key: String) throws(Exit) -> CurveKey? {
        guard let contents = try secret(key) else { return nil }
        guard let secret = CurveKey(secretFile: contents) else {
            throw fault(key, "must name a file with \(CurveKey.expectation).")
        }
        return secret
    }
}
