import BusbarJSON
import BusbarProtocol

/// A command that a message stands for.
package struct FeedCommand: Sendable {
    package var request: Request
    /// The data for a command that has no argument named like the `key_field`, where that is other data.
    package var dataWithoutKey: RawJSON?

    package init(_ request: Request) {
        self.request = request
    }
}

/// Takes one feed's messages, in order, through cutting, unpacking and decoding to their commands.
package final class FeedTranslator {
    /// How many sequence numbers have been skipped since this was last set.
    package var missed: UInt64 = 0

    private let mapping: FeedMapping
    private let constantCommand: CommandName?
    private let constants: [(name: Bytes, text: Bytes)]
    private let decoder: BodyDecoder
    /// Tells whether another frame could be the body.
    private let lenientDecoder: BodyDecoder
    private var sequences = SequenceTracker()
    private var scratch = Buffer()

    package init(_ mapping: FeedMapping) {
        let encoding = mapping.encoding
        self.mapping = mapping
        constantCommand = mapping.command.constant.flatMap(CommandName.init)
        constants = mapping.constants.map { (Bytes($0.name), $0.value.raw.text) }
        // The request and its data are levels too.
        decoder = BodyDecoder(encoding, depthLimit: Limit.nesting - (mapping.dataField == nil ? 1 : 2))
        lenientDecoder = BodyDecoder(
            BodyEncoding(compression: encoding.compression, format: encoding.format, nonFinite: .null))
    }

    /// Calls `take` with each command of the message, or with why there is none.
    package func translate(_ whole: [Bytes], received: Timestamp, take: (Result<FeedCommand, Fault>, Excerpt) -> Void) {
        let frames = mapping.framing.frames(of: whole)
        let topic = Framing.topic(of: frames)
        let excerpt = Excerpt(
            topic: topic, body: frames[wrapping: mapping.framing.frame ?? -1] ?? frames[frames.count - 1])
        let body = Result { () throws(Fault) in try decodeBody(of: frames, cutFrom: whole) }
        // A body that is rejected for a NaN still has its number.
        let sequence = mapping.numbering?.number(
            in: frames, body: (try? body.get()) ?? (try? lenientDecoder.decode(mapping.framing.body(in: frames))))
        if let sequence {
            let skipped = sequences.note(sequence, of: mapping.numbering?.isPerTopic == true ? topic : Bytes())
            missed += min(skipped, .max - missed)
        }
        do throws(Fault) {
            let message = FeedMessage(
                frames: frames, topic: topic, body: try body.get(), sequence: sequence, received: received)
            guard let each = mapping.each else {
                return take(.success(try command(for: message.body, at: 0, of: message, by: mapping)), excerpt)
            }
            let items = try Self.elements(at: each, in: message.body)
            guard items.count * constants.reduce(0, { $0 + $1.text.count }) <= Limit.outcomeBytes else {
                throw Fault(
                    .tooLarge,
                    "With data added to each, the elements have more than the limit of \(Limit.outcomeBytes) bytes.")
            }
            let filled = items.isEmpty ? mapping : try mapping.filled(from: message)
            for (index, item) in items.enumerated() {
                let made = Result { () throws(Fault) in try command(for: item, at: index, of: message, by: filled) }
                take(made.mapError { Fault($0.code, "Element \(index): \($0.message)") }, excerpt)
            }
        } catch {
            take(.failure(error), excerpt)
        }
    }

    private func decodeBody(of frames: [Bytes], cutFrom whole: [Bytes]) throws(Fault) -> RawJSON {
        let body = try mapping.framing.body(in: frames)
        if mapping.framing.frame == nil, frames.count > 2, mapping.encoding.format.isStructured,
            let other = (1..<frames.count - 1).first(where: { lenientDecoder.recognises(frames[$0]) })
        {
            throw Fault(
                .badRequest,
                "Frame \(other) could be the body, and so could the last. Set frame = \(other), or frame = -1.")
        }
        do { return try decoder.decode(body) } catch {
            let uncut = frames.count > whole.count ? whole : []
            guard error.code != .tooLarge, let advice = ([body] + uncut).lazy.compactMap(decoder.advice).first else {
                throw error
            }
            throw Fault(error.code, "\(error.message) \(advice)")
        }
    }

    private static func elements(at path: ValuePath, in body: RawJSON) throws(Fault) -> [RawJSON] {
        guard let array = path.value(in: body), array.kind == .array else {
            throw Fault(.badRequest, "The message has no array at \(path.text), which each names.")
        }
        let items = Array(array.elements.prefix(FeedMapping.elementLimit + 1))
        guard items.count <= FeedMapping.elementLimit else {
            throw Fault(.tooLarge, "\(path.text) has more than the limit of \(FeedMapping.elementLimit) elements.")
        }
        return items
    }

    /// The command owns all its bytes, so that one which has to wait does not keep a whole message in memory.
    private func command(for item: RawJSON, at index: Int, of message: FeedMessage, by mapping: borrowing FeedMapping)
        throws(Fault) -> FeedCommand
    {
        func text(_ template: Template, as form: TextForm, _ subject: @autoclosure () -> String) throws(Fault) -> Bytes
        {
            let text = try template.text(for: message, item: item, index: index)
            guard form.admits(text) else { throw Fault(.badRequest, "\(subject()) must be \(form.expectation).") }
            return text.detached()
        }
        let keyIsTopic = mapping.key == .topic
        guard !keyIsTopic || message.frames.count > 1 else {
            throw Fault(.badRequest, "The message has no topic to be the key. Set key or key_field, or a separator.")
        }
        let name =
            constantCommand == nil
            ? try CommandName(mapping.command.text(for: message, item: item, index: index).detached()) : constantCommand
        guard let name else {
            throw Fault(.badRequest, "The command's name must be \(TextForm.commandName.expectation).")
        }
        var command = FeedCommand(
            Request(
                command: name,
                key: try text(mapping.key, as: .key, keyIsTopic ? "The topic is the key, so it" : "The key"),
                data: try data(of: item)))
        if let id = mapping.id { command.request.id = try text(id, as: .id, "The id") }
        if !mapping.meta.isEmpty { command.request.meta = try meta(mapping.meta, for: item, at: index, of: message) }
        if let keyField = mapping.keyField { command.dataWithoutKey = try data(of: item, leavingOut: keyField) }
        command.request.size += command.request.id.count + command.request.meta.count
        return command
    }

    private func meta(_ templates: [FeedMapping.Meta], for item: RawJSON, at index: Int, of message: FeedMessage)
        throws(Fault) -> Bytes
    {
        scratch.removeAll()
        scratch.append("{")
        for entry in templates {
            let value = try entry.value.text(for: message, item: item, index: index)
            guard value.count > Limit.metaBytes || value.isUTF8 else {
                throw Fault(.badRequest, "meta.\(entry.name) is not UTF-8.")
            }
            appendMember(entry.name)
            scratch.append(quoted: value)
        }
        scratch.append("}")
        guard scratch.count <= Limit.metaBytes else {
            throw Fault(.tooLarge, "The meta has more than the limit of \(Limit.metaBytes) bytes.")
        }
        return scratch.bytes()
    }

    private func data(of item: RawJSON, leavingOut keyField: Bytes? = nil) throws(Fault) -> RawJSON {
        func isConstant(_ name: Bytes) -> Bool { constants.contains { $0.name == name } }
        scratch.removeAll()
        scratch.append("{")
        if let field = mapping.dataField {
            if !isConstant(field) { append(item, as: field) }
        } else {
            guard item.kind == .object else {
                throw Fault(
                    .badData,
                    "The \(mapping.each == nil ? "body" : "element") must be an object, since there is no data_field.")
            }
            if keyField == nil { try Fault.rejectRepeats(in: item) }
            appendMembers(of: item) { $0 != keyField && !isConstant($0) }
        }
        for (name, text) in constants {
            appendMember(name)
            scratch.append(text)
        }
        scratch.append("}")
        try BodyDecoder.requireFit(scratch.count)
        return RawJSON(trusted: scratch.bytes())
    }

    private func append(_ item: RawJSON, as field: Bytes) {
        appendMember(field)
        guard mapping.pick != nil, item.kind == .object else { return scratch.append(item.text) }
        scratch.append("{")
        appendMembers(of: item) { _ in true }
        scratch.append("}")
    }

    private func appendMembers(of object: RawJSON, where isWanted: (Bytes) -> Bool) {
        for (name, value) in object.members where mapping.pick?.contains(name) != false && isWanted(name) {
            appendMember(name)
            scratch.append(value.text)
        }
    }

    private func appendMember(_ name: Bytes) {
        if scratch.last != UInt8(ascii: "{") { scratch.append(",") }
        scratch.append(quoted: name)
        scratch.append(":")
    }
}
