import BusbarEngine
import BusbarJSON
import BusbarProtocol
import BusbarZeroMQ

extension Settings.Link {
    /// Reads one `[[link]]`. `others` are those before it.
    init(_ table: inout Section, ownKey: CurveKey?, beside others: [Settings.Link]) throws(Exit) {
        let name = try table.shortName()
        let endpoints = try table.endpoints("connect", toBind: false)
        let serverKey = try table.string("server_key", CurveKey.expectation) { CurveKey($0) != nil }
        let secretKey = try table.secretKey("secret_key_file")
        let isPlugin = { (name: String) in TextForm.plugin.admits(Bytes(name)) && name != "bus" }
        let plugin = try table.string("plugin", TextForm.plugin.expectation, where: isPlugin)
        let alias = try table.string("as", TextForm.plugin.expectation, where: isPlugin)
        let start = "the start of a key, with no control characters"
        let isStart = { (text: String) in text.isEmpty || TextForm.key.admits(Bytes(text)) }
        let (prefix, under) = (
            try table.string("prefix", start, where: isStart), try table.string("under", start, where: isStart)
        )

        guard let name, let plugin, !endpoints.isEmpty else {
            throw table.fault(name == nil ? "name" : plugin == nil ? "plugin" : "connect", "is missing.")
        }
        guard serverKey != nil || secretKey == nil else { throw table.fault("secret_key_file", "needs server_key.") }
        self.init(name: Bytes(name), plugin: Bytes(plugin))
        (localPlugin, self.prefix) = (Bytes(alias ?? plugin), Bytes(prefix ?? ""))
        if let under { self.under = Bytes(under) }
        self.endpoints = endpoints.map(\.text)
        (self.serverKey, self.secretKey) = (serverKey, serverKey == nil ? nil : (secretKey ?? ownKey)?.text)
        try check(beside: others, in: table)
    }

    private func check(beside others: [Settings.Link], in table: Section) throws(Exit) {
        guard others.count < Limit.links else { throw table.fault("is past the limit of \(Limit.links) links.") }
        guard !others.contains(where: { $0.name == name }) else {
            throw table.fault("name", "is the name of another [[link]].")
        }
        guard under.count < Limit.keyBytes, localPrefix.count <= Limit.keyBytes else {
            throw table.fault("under", "leaves no room in a key's \(Limit.keyBytes) bytes.")
        }
        for other in others where other.localPlugin == localPlugin {
            guard localPrefix.hasPrefix(other.localPrefix) || other.localPrefix.hasPrefix(localPrefix) else { continue }
            throw table.fault(
                "under",
                "gives keys that start with \(localPrefix.string.quoted), and the link \(other.name) has those that start with \(other.localPrefix.string.quoted)."
            )
        }
    }
}
