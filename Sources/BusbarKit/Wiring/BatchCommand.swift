import BusbarJSON

/// One of the commands of a batch, which commit together or not at all.
public struct BatchCommand: Sendable {
    package private(set) var json: JSON

    /// With `expect`, the batch runs only if the entity had that version before it.
    public init(_ command: String, key: String, data: JSON = [:], expect: Int? = nil) {
        json = ["command": .string(command), "key": .string(key), "data": data]
        json["expect"] = expect.map { JSON($0) }
    }

    /// One of a plugin's events.
    public init<Target: Addressable>(_ event: Target.Event, to plugin: Target, key: String, expect: Int? = nil) throws {
        let (name, data) = try ValueEncoder().encodeCase(event)
        self.init("\(plugin.pluginName).\(name)", key: key, data: JSON(data), expect: expect)
    }
}
