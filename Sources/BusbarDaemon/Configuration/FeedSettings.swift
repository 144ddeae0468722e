import BusbarFeeds
import BusbarJSON
import BusbarProtocol

/// The keys of a `[[subscribe]]` that describe a foreign feed: first as they are written, then checked together.
struct FeedSettings {
    private enum Counting: String, CaseIterable {
        case topic
        case feed
    }

    private let command: String?
    private let frame: Int?
    private let separator: String?
    private let encoding: BodyEncoding
    private let numbering: Numbering?
    private let each: ValuePath?
    private let key: String?
    private let keyField: String?
    private let id: String?
    private let meta: JSON.Object?
    private let pick: [String]?
    private let dataField: String?
    private let constants: JSON.Object?
    private let latest: Bool?

    private static let keys = [
        "frame", "separator", "compression", "format", "non_finite", "sequence", "each", "key", "key_field", "id",
        "meta",
        "pick", "data_field", "data", "latest",
    ]

    init(_ table: inout Section) throws(Exit) {
        command = try table.string("command")
        frame = try table.frame()
        separator = try table.string("separator", "a string of at most 64 bytes") { $0.utf8.count <= 64 }
        encoding = BodyEncoding(
            compression: try table.choice("compression"), format: try table.choice("format") ?? .json,
            nonFinite: try table.choice("non_finite") ?? .reject)
        let isNumbered = table.has("sequence")
        numbering = try table.table("sequence") { sequence throws(Exit) in
            try Self.numbering(&sequence, isGiven: isNumbered)
        }
        each = try table.bodyPath("each")
        key = try table.string("key")
        keyField = try table.string("key_field")
        id = try table.string("id")
        meta = try table.value(
            "meta", #"a table of templates, such as { at = "{received}" }"#,
            read: { $0.object.flatMap { $0.allSatisfy { $0.value.string != nil } ? $0 : nil } }, show: JSON.object)
        pick = try table.strings("pick", "member names")
        dataField = try table.string("data_field")
        constants = try table.value(
            "data", "a table of arguments, such as { ttl_ms = 60000 }", read: \.object, show: JSON.object)
        latest = try table.value("latest", "true or false", read: \.bool, show: JSON.bool)
    }

    private static func numbering(_ table: inout Section, isGiven: Bool) throws(Exit) -> Numbering? {
        let frame = try table.frame()
        let form: Numbering.Form? = try table.choice("format")
        let field = try table.bodyPath("field")
        let isPerTopic = try table.choice("per") != Counting.feed
        switch (frame, form, field) {
        case (let frame?, let form?, nil): return Numbering(place: .frame(frame, form), isPerTopic: isPerTopic)
        case (nil, nil, let field?): return Numbering(place: .field(field), isPerTopic: isPerTopic)
        default:
            guard isGiven else { return nil }
            throw table.fault("needs either frame and format, or field.")
        }
    }

    /// `nil` if the messages are requests.
    func mapping(in table: Section) throws(Exit) -> FeedMapping? {
        guard let command else {
            guard let stray = Self.keys.first(where: table.has) else { return nil }
            throw table.fault("needs a command, since it has \(stray).")
        }
        try checkParts(in: table)
        var mapping = FeedMapping(command: try template(command, at: "command", in: table))
        guard let name = CommandName(mapping.command.example), !name.isBusCommand,
            mapping.command.prefix.count > name.plugin.count
        else {
            throw table.fault(
                "command",
                #"must be a plugin's command, such as "kv.set". Only what follows the dot may be a template."#)
        }
        let usualCut: Framing.Cut =
            encoding == BodyEncoding(nonFinite: encoding.nonFinite)
            ? .afterTopic(sparesArrays: each != nil || key != nil) : .never
        mapping.framing = Framing(frame: frame, cut: separator.map { $0.isEmpty ? .never : .at(Bytes($0)) } ?? usualCut)
        mapping.encoding = encoding
        mapping.numbering = numbering
        mapping.each = each
        mapping.key =
            try key.map { text throws(Exit) in try template(text, at: "key", as: .key, in: table) } ?? keyField.map(
                Template.init(member:)) ?? .topic
        mapping.keyField = dataField == nil ? keyField.map { Bytes($0) } : nil
        mapping.id = try id.map { text throws(Exit) in try idTemplate(text, in: table) }
        mapping.meta = try (meta ?? JSON.Object()).map { name, value throws(Exit) in
            FeedMapping.Meta(name: name, value: try template(value.string ?? "", at: "meta.\(name)", in: table))
        }
        mapping.pick = pick.map { Set($0.map { Bytes($0) }) }
        mapping.dataField = dataField.map { Bytes($0) }
        mapping.constants = constants ?? JSON.Object()
        mapping.keepsOnlyLatest = latest ?? false
        return mapping
    }

    private func checkParts(in table: Section) throws(Exit) {
        guard key == nil || keyField == nil else { throw table.fault("key", "cannot be set beside key_field.") }
        guard !encoding.format.isStructured else { return }
        let reason = #"format = "\#(encoding.format)", which makes the body one string."#
        guard dataField != nil else { throw table.fault("needs a data_field with \(reason)") }
        if let key = ["each", "pick", "key_field"].first(where: table.has) {
            throw table.fault(key, "cannot be set with \(reason)")
        }
        if case .field(let path) = numbering?.place, !path.isRoot {
            throw table.fault("sequence.field", "finds nothing with \(reason)")
        }
    }

    private func idTemplate(_ text: String, in table: Section) throws(Exit) -> Template {
        let id = try template(text, at: "id", as: .id, in: table)
        guard id.constant == nil else {
            throw table.fault("id", "must use a part of the message, or only the first would take effect.")
        }
        guard each == nil || id.usesItem else {
            throw table.fault("id", "must use the item or the index, since each is set.")
        }
        return id
    }

    private func template(_ text: String, at key: String, as form: TextForm? = nil, in table: Section) throws(Exit)
        -> Template
    {
        let scope = Template.Scope(
            hasItems: each != nil, hasSequence: numbering != nil, isStructured: encoding.format.isStructured)
        let template: Template
        do { template = try Template(text, in: scope) } catch { throw table.fault(key, error.predicate) }
        if let form, !form.admits(template.example) { throw table.fault(key, "must make \(form.expectation).") }
        return template
    }
}

extension Section {
    fileprivate mutating func frame() throws(Exit) -> Int? {
        try value(
            "frame", "a whole number from \(Framing.frames.lowerBound) to \(Framing.frames.upperBound)",
            read: { $0.int.flatMap { Framing.frames.contains($0) ? $0 : nil } }, show: { JSON($0) })
    }

    fileprivate mutating func bodyPath(_ key: String) throws(Exit) -> ValuePath? {
        let text = try string(key, #"a path in the body, such as "body" or "body.readings""#) {
            ValuePath($0, root: "body") != nil
        }
        return text.flatMap { ValuePath($0, root: "body") }
    }
}
