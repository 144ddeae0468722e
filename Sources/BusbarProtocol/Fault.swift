import BusbarJSON

/// The `error` of a reply.
package struct Fault: Error, CustomStringConvertible {
    package let code: ErrorCode
    package let message: String
    /// Members that only some codes have, such as a conflict's `version`.
    private let details: JSON

    package init(_ code: ErrorCode, _ message: String, _ details: JSON = [:]) {
        self.code = code
        self.message = message
        self.details = details
    }

    /// The fault of text or arguments that could not be read.
    package init(_ error: JSONError) {
        switch error.kind {
        case .syntax, .nonFinite: self.init(.badJSON, error.description)
        case .tooDeep: self.init(.tooLarge, error.description)
        case .mismatch: self.init(.badData, error.description)
        case .unknownCase: self.init(.unknownCommand, error.description)
        }
    }

    /// Throws if the arguments name one twice, which parsers in other languages would pass over in silence.
    package static func rejectRepeats(in data: RawJSON) throws(Fault) {
        if let name = data.repeatedName {
            throw Fault(.badData, "The member \(name.string.quoted) of data is repeated.")
        }
    }

    /// The fault as that of a batch's command, unless it names one already.
    package func at(index: Int) -> Fault {
        var details = details
        details["index"] = details["index"] ?? JSON(index)
        return Fault(code, message, details)
    }

    package var description: String { "\(code.rawValue): \(message)" }

    package var json: JSON {
        var json: JSON = ["code": .string(code.rawValue)]
        for (name, value) in details.object ?? JSON.Object() { json[name] = value }
        json["message"] = .string(message)
        json["retry"] = .bool(code.isRetryable)
        return json
    }

    /// All that a feed's command is told when a newer one has taken its place. It never goes over the wire.
    package static let supersededReply = Fault(.expired, "A newer command has taken its place.").reply(id: Bytes())

    /// The whole reply to the request with that id, which may be empty.
    package func reply(id: Bytes) -> Bytes {
        Buffer.build { reply in
            reply.append(#"{"ok":false"#)
            if !id.isEmpty { reply.member("id", string: id) }
            reply.member("error")
            reply.append(value: json)
            reply.append("}")
        }
    }
}
