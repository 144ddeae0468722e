import BusbarJSON

/// The configuration's `[plugins.NAME]` tables, for a composition root to read.
public final class PluginSettings {
    private let tables: [String: JSON]
    private let folder: String
    /// The plugins whose tables have been read. Any other table that says more than `enabled` is a mistake.
    package private(set) var decoded: Set<String> = []

    /// The daemon's data folder, where a plugin may keep files of its own. It may not exist yet.
    public let dataFolder: String

    package init(tables: [String: JSON], folder: String, dataFolder: String) {
        self.tables = tables
        self.folder = folder
        self.dataFolder = dataFolder
    }

    /// A plugin's table, less `enabled`, as a type of yours. A missing table is an empty one, and an unknown key an
    /// error.
    public func decode<Settings: Decodable>(_ type: Settings.Type = Settings.self, for plugin: String) throws
        -> Settings
    {
        decoded.insert(plugin)
        do {
            return try ValueDecoder().decode(type, from: (tables[plugin] ?? [:]).raw, strict: true)
        } catch {
            throw PluginFault("In [plugins.\(plugin)]: \(error)")
        }
    }

    /// A path from the configuration, where relative ones start at the file's folder.
    public func resolve(_ path: String) -> String {
        path.hasPrefix("/") ? path : "\(folder)/\(path)"
    }
}
