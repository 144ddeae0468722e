import BusbarJSON

/// A coordinator's closure with its types erased: JSON in, JSON out.
package struct Route: Sendable {
    package enum Trigger: String, Sendable {
        case notice
        case refusal
    }

    /// A plugin as a route knows it.
    package struct End: Sendable {
        package let name: String
        package let event: any Sendable.Type
        package let notice: any Sendable.Type

        package init<Named: Addressable>(_ plugin: Named) {
            name = plugin.pluginName
            event = Named.Event.self
            notice = Named.Notice.self
        }
    }

    /// A notice, or a refused command.
    package struct Cause {
        let key: Bytes
        let name: Bytes
        let data: RawJSON
        let refusal: Refusal?

        package init(key: Bytes, name: Bytes, data: RawJSON, refusal: Refusal? = nil) {
            self.key = key
            self.name = name
            self.data = data
            self.refusal = refusal
        }
    }

    package let source: End
    package let target: End
    package let trigger: Trigger
    package let follow: @Sendable (Cause, Coders) throws -> [Outgoing]
}
