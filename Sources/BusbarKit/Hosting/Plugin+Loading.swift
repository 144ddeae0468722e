import BusbarJSON

extension Plugin {
    /// Decodes a stored state, after migrating it if it is older than the plugin.
    @inline(__always)
    package static func load(_ stored: EncodedState, decoder: ValueDecoder) throws(PluginFault) -> State {
        do {
            let json = stored.schemaVersion == schemaVersion ? stored.whole : try migrated(stored)
            return try decoder.decode(State.self, from: json, root: "state")
        } catch {
            throw misfit(stored.schemaVersion, error)
        }
    }

    @inline(never)
    private static func migrated(_ stored: EncodedState) throws -> RawJSON {
        guard stored.schemaVersion < schemaVersion else { throw PluginFault("a newer plugin wrote it") }
        return try (stored.schemaVersion..<schemaVersion).reduce(JSON(stored.whole)) { try migrate($0, from: $1) }.raw
    }

    @inline(never)
    private static func misfit(_ version: Int, _ error: any Error) -> PluginFault {
        PluginFault(
            "The stored state, of schema version \(version), does not fit the plugin \(name), of schema version "
                + "\(schemaVersion), and is left as it is: \(error)")
    }
}
