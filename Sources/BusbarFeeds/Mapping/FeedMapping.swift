import BusbarJSON
import BusbarProtocol

/// How the messages of a publisher that knows nothing of Busbar become commands.
package struct FeedMapping: Equatable, Sendable {
    package struct Meta: Equatable, Sendable {
        let name: Bytes
        var value: Template

        package init(name: String, value: Template) {
            self.name = Bytes(name)
            self.value = value
        }
    }

    package var framing = Framing.usual
    package var encoding = BodyEncoding()
    package var numbering: Numbering?
    /// The array whose elements each make a command.
    package var each: ValuePath?
    /// It begins with the plugin's name and the dot.
    package var command: Template
    package var key = Template.topic
    /// The member that `key` is made of, if that is to be left out of data whose command does not take it.
    package var keyField: Bytes?
    package var id: Template?
    package var meta: [Meta] = []
    /// The members to keep, if not all.
    package var pick: Set<Bytes>?
    package var dataField: Bytes?
    /// Arguments that win over the body's.
    package var constants = JSON.Object()
    /// Whether a newer command takes the place of its key's last, if that has not begun.
    package var keepsOnlyLatest = false

    package static let elementLimit = 10_000

    package init(command: Template) {
        self.command = command
    }

    package var plugin: Bytes { CommandName(trusted: command.prefix).plugin }

    /// The mapping with all that its templates take from the message filled in.
    func filled(from message: FeedMessage) throws(Fault) -> FeedMapping {
        var filled = self
        filled.command = try command.filled(from: message)
        filled.key = try key.filled(from: message)
        filled.id = try id?.filled(from: message)
        for index in meta.indices { filled.meta[index].value = try meta[index].value.filled(from: message) }
        return filled
    }
}
