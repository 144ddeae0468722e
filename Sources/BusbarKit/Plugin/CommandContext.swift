import BusbarJSON
import FoundationEssentials

/// What a use case knows of its command besides the event. Take the time from here, so that tests can set it.
public struct CommandContext: Sendable {
    package let keyBytes: Bytes
    package let idBytes: Bytes
    package let clientBytes: Bytes
    package let metaText: Bytes
    package let timestamp: Timestamp

    /// The seq of the entity's latest change, or 0 if it does not exist.
    public let version: Int

    /// Whether a recorded command is being run again by `rehearse`. Nothing is committed then, so leave the outside
    /// world alone too.
    public let isRehearsal: Bool

    package init(
        key: Bytes, id: Bytes, client: Bytes, meta: Bytes, time: Timestamp, version: Int, isRehearsal: Bool = false
    ) {
        self.isRehearsal = isRehearsal
        self.keyBytes = key
        self.idBytes = id
        self.clientBytes = client
        self.metaText = meta
        self.timestamp = time
        self.version = version
    }

    /// The entity's key.
    public var key: String { keyBytes.string }

    /// The command's id, the same at every attempt. Use it as the idempotency key of work on the outside world.
    public var id: String { idBytes.string }

    /// When the command started, in whole milliseconds. It is the time of the command's change.
    public var time: Date { timestamp.date }

    /// Whether the entity exists. If not, the state is the plugin's initial one.
    public var exists: Bool { version != 0 }

    /// The listed client that sent or scheduled it; `nil` for a follow-up, and on a bus that lists no clients.
    public var client: String? { clientBytes.isEmpty ? nil : clientBytes.string }

    /// The request's `meta`, which follow-ups inherit.
    public var meta: [String: String] {
        guard !metaText.isEmpty else { return [:] }
        return Dictionary(RawJSON(trusted: metaText).members.map { ($0.name.string, $0.value.string?.string ?? "") }) {
            $1
        }
    }
}
