import BusbarJSON
import BusbarProtocol
import BusbarZeroMQ

/// One `[[subscribe]]`.
struct Subscription {
    /// Turns each message of a foreign feed into a command.
    struct Mapping {
        let command: CommandName
        let keyField: String?
        let dataField: String?
        let constants: JSON.Object
    }

    let endpoint: Endpoint
    let binds: Bool
    let topics: [String]
    /// Whose rights it has. A bound subscription goes by each publisher's own credential, and with this takes no other
    /// client's.
    let client: String?
    /// `nil` if the messages are requests.
    let mapping: Mapping?
    /// The publisher's public key and our own secret one, if it speaks CURVE.
    let curve: (server: CurveKey, secret: CurveKey)?

    init(_ table: inout Section, ownKey: CurveKey?) throws(Exit) {
        let (connect, bind) = (try table.endpoints("connect", toBind: false), try table.endpoints("bind"))
        topics = try table.strings("topics", "topic prefixes of at most 245 bytes") { $0.utf8.count <= 245 } ?? [""]
        client = try table.string("client")
        let command = try table.string("command", "a plugin's command, such as \"kv.set\"") {
            CommandName(Bytes($0))?.isBusCommand == false
        }
        let (keyField, dataField) = (try table.string("key_field"), try table.string("data_field"))
        let constants = try table.value(
            "data", "a table of arguments, such as { ttl_ms = 60000 }", read: \.object, show: JSON.object)
        let server = try table.string("server_key", CurveKey.expectation) { CurveKey($0) != nil }.flatMap {
            CurveKey($0)
        }
        let secret = try table.secretKey("secret_key_file")

        guard connect.count + bind.count == 1 else {
            throw table.fault("needs one endpoint, as either connect or bind.")
        }
        guard command != nil || keyField == nil && dataField == nil && constants == nil else {
            throw table.fault("needs a command, since it has key_field, data_field or data.")
        }
        guard server == nil ? secret == nil : bind.isEmpty else {
            throw table.fault("may have server_key, and with it secret_key_file, only with connect.")
        }
        endpoint = (connect + bind)[0]
        binds = connect.isEmpty
        mapping = command.map {
            Mapping(
                command: CommandName(trusted: Bytes($0)), keyField: keyField, dataField: dataField,
                constants: constants ?? JSON.Object())
        }
        curve = server.map { ($0, secret ?? ownKey ?? .newSecret()) }
    }
}

extension Subscription.Mapping {
    /// The text of the request that a message stands for.
    ///
    /// - Parameter keepsKeyField: Whether the command has an argument of that name, should the body be its data.
    func request(topic: Bytes?, body: Bytes, keepsKeyField: Bool) throws(Fault) -> Bytes {
        guard body.count <= Limit.bodyBytes else {
            throw Fault(.tooLarge, "The body has more than the limit of \(Limit.bodyBytes) bytes.")
        }
        let text: RawJSON
        do { text = try RawJSON(validating: body, depthLimit: Limit.nesting) } catch { throw Fault(error) }
        if dataField == nil { try Fault.rejectRepeats(in: text) }
        var data = JSON(text)
        let key: String
        if let keyField {
            guard let field = data[keyField], let text = field.string ?? field.int.map(String.init) else {
                throw Fault(
                    .badRequest, "The body has no string or whole number named \(keyField.quoted) to be the key.")
            }
            key = text
            if dataField == nil, !keepsKeyField { data[keyField] = nil }
        } else {
            guard let topic, TextForm.key.admits(topic) else {
                throw Fault(.badRequest, "The topic is the key, so it must be \(TextForm.key.expectation).")
            }
            key = topic.string
        }
        if let dataField { data = [dataField: data] }
        guard data.object != nil else {
            throw Fault(.badData, "The body must be an object, since there is no data_field.")
        }
        for (name, value) in constants { data[name] = value }
        return (["command": .string(command.description), "key": .string(key), "data": data] as JSON).raw.text
    }
}
