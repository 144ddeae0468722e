import BusbarJSON
import BusbarProtocol
import BusbarSystem

/// One table of the configuration. Asking it for a key is what makes that key known.
struct Section {
    let document: Document
    private let path: String
    private let table: JSON.Object
    private var known: [String] = []

    /// Reads the whole document.
    static func read<Value>(_ document: Document, _ body: (inout Section) throws(Exit) -> Value) throws(Exit) -> Value {
        try read(document.root, at: "", of: document, body)
    }

    private static func read<Value>(
        _ json: JSON?, at path: String, of document: Document, _ body: (inout Section) throws(Exit) -> Value
    )
        throws(Exit) -> Value
    {
        guard let table = (json ?? [:]).object else {
            throw document.fault(at: path, "must be a table, written [\(path)].")
        }
        var section = Section(document: document, path: path, table: table)
        let result = Result { () throws(Exit) in try body(&section) }
        // A misspelt key comes first, since it is the likely cause of any other fault.
        if let unknown = table.first(where: { !section.known.contains($0.name) })?.name {
            let hint = unknown.suggestion(among: section.known)
            if !hint.isEmpty || (try? result.get()) != nil {
                throw section.fault(unknown, "is not a known key.\(hint)")
            }
        }
        return try result.get()
    }

    private func path(to key: String) -> String { path.isEmpty ? key : "\(path).\(key)" }

    func fault(_ key: String, _ predicate: String) -> Exit { document.fault(at: path(to: key), predicate) }

    func fault(_ predicate: String) -> Exit { document.fault(at: path, predicate) }

    func has(_ key: String) -> Bool { table[key] != nil }

    // MARK: Tables

    mutating func table<Value>(_ key: String, _ body: (inout Section) throws(Exit) -> Value) throws(Exit) -> Value {
        known.append(key)
        return try Self.read(table[key], at: path(to: key), of: document, body)
    }

    /// Each `[key.NAME]`, or `nil` if there is no `key` at all.
    mutating func tables<Value>(
        _ key: String, named form: TextForm, _ body: (String, inout Section) throws(Exit) -> Value
    )
        throws(Exit) -> [Value]?
    {
        known.append(key)
        guard let json = table[key] else { return nil }
        guard let tables = json.object else { throw fault(key, "must hold tables, written [\(key).NAME].") }
        var values: [Value] = []
        for (name, entry) in tables {
            guard form.admits(Bytes(name)), name != "bus" || form != .plugin else {
                throw fault(
                    "\(key).\(name)",
                    "has a bad name. It must be \(form.expectation)\(form == .plugin ? ", and not \"bus\"" : "").")
            }
            values.append(
                try Self.read(entry, at: path(to: "\(key).\(name)"), of: document) { section throws(Exit) in
                    try body(name, &section)
                })
        }
        return values
    }

    /// Each `[[key]]`.
    mutating func list<Value>(_ key: String, _ body: (inout Section) throws(Exit) -> Value) throws(Exit) -> [Value] {
        known.append(key)
        guard let entries = (table[key] ?? []).array else {
            throw fault(key, "must be a list of tables, each written [[\(key)]].")
        }
        return try entries.indices.map { index throws(Exit) in
            try Self.read(entries[index], at: "\(path(to: key))[\(index)]", of: document, body)
        }
    }

    /// All the keys that have not been asked for, which then count as known.
    mutating func rest() -> JSON {
        let rest = table.filter { !known.contains($0.name) }
        for (name, value) in rest { note(name, value) }
        return .object(JSON.Object(rest.map { ($0.name, $0.value) }))
    }

    // MARK: Values

    /// A setting: from `override` if that is given, else from the file, else `fallback`. `show` is how `check` prints
    /// it.
    mutating func value<Value>(
        _ key: String, _ expectation: String, override: JSON? = nil, default fallback: Value? = nil,
        read: (JSON) -> Value?, show: (Value) -> JSON
    ) throws(Exit) -> Value? {
        var value = fallback
        if let written = override ?? table[key] {
            guard let given = read(written) else {
                known.append(key)
                throw override == nil
                    ? fault(key, "must be \(expectation).")
                    : Exit(.configuration, "The flag for \(path(to: key)) must be \(expectation).")
            }
            value = given
        }
        note(key, value.map(show))
        return value
    }

    private mutating func note(_ key: String, _ value: JSON?) {
        known.append(key)
        document.settings.append((path(to: key), value))
    }

    mutating func string(
        _ key: String, _ expectation: String = "a string", where isValid: (String) -> Bool = { !$0.isEmpty }
    )
        throws(Exit) -> String?
    {
        try value(key, expectation, read: { $0.string.flatMap { isValid($0) ? $0 : nil } }, show: JSON.string)
    }

    /// The `name` of a subscription or a link.
    mutating func shortName() throws(Exit) -> String? {
        try string("name", "1 to 64 letters, digits, _, . or -") { name in
            (1...64).contains(name.utf8.count)
                && name.allSatisfy { $0.isASCII && ($0.isLetter || $0.isNumber || "_.-".contains($0)) }
        }
    }

    /// One string, or a list of them.
    mutating func strings(_ key: String, _ expectation: String, where isValid: (String) -> Bool = { _ in true })
        throws(Exit) -> [String]?
    {
        try value(
            key, "a list of \(expectation)", read: { $0.each { $0.string.flatMap { isValid($0) ? $0 : nil } } },
            show: { .array($0.map(JSON.string)) })
    }

    /// One of an enum's words.
    mutating func choice<Choice: RawRepresentable<String> & CaseIterable>(
        _ key: String, default fallback: Choice? = nil
    ) throws(Exit) -> Choice? {
        let words = "one of " + Choice.allCases.map(\.rawValue.quoted).joined(separator: ", ")
        return try value(
            key, words, default: fallback, read: { $0.string.flatMap(Choice.init) }, show: { .string($0.rawValue) })
    }

    mutating func bool(_ key: String, default fallback: Bool) throws(Exit) -> Bool {
        try value(key, "true or false", default: fallback, read: \.bool, show: JSON.bool) ?? fallback
    }

    mutating func count(_ key: String, default fallback: Int, atMost limit: Int) throws(Exit) -> Int {
        let read = { (json: JSON) in json.int.flatMap { (1...limit).contains($0) ? $0 : nil } }
        return try value(key, "a whole number from 1 to \(limit)", default: fallback, read: read, show: { JSON($0) })
            ?? fallback
    }

    mutating func duration(_ key: String, default fallback: Duration) throws(Exit) -> Duration {
        let read = { (json: JSON) in json.string.flatMap(Quantity.duration) }
        return try value(
            key, Quantity.durationExpectation, default: fallback, read: read, show: { .string(Quantity.text($0)) })
            ?? fallback
    }

    mutating func size(_ key: String, default fallback: Int64) throws(Exit) -> Int64 {
        let read = { (json: JSON) in json.string.flatMap(Quantity.size) }
        return try value(
            key, Quantity.sizeExpectation, default: fallback, read: read, show: { .string(Quantity.text(size: $0)) })
            ?? fallback
    }

    mutating func endpoints(
        _ key: String, toBind: Bool = true, override: [String] = [], default fallback: String? = nil
    )
        throws(Exit) -> [Endpoint]
    {
        let folder = override.isEmpty ? document.folder : Path.workingFolder
        let parse = { (text: String) in Endpoint(text, toBind: toBind, from: folder) }
        let read = { (json: JSON) in
            json.each { $0.string.flatMap(parse) }.flatMap { $0.isEmpty && fallback != nil ? nil : $0 }
        }
        return try value(
            key, toBind ? Endpoint.bindingExpectation : Endpoint.expectation,
            override: override.isEmpty ? nil : .array(override.map(JSON.string)),
            default: fallback.flatMap(parse).map { [$0] }, read: read, show: { .array($0.map { .string($0.text) }) })
            ?? []
    }

    /// The contents of a file that holds a secret. A systemd credential of the same name stands in for it.
    mutating func secret(_ key: String) throws(Exit) -> String? {
        guard let written = try string(key, "the path of a file") else { return nil }
        let credential = environmentVariable("CREDENTIALS_DIRECTORY").map {
            Path.resolve(Path.name(of: written), from: $0)
        }
        let path =
            credential.flatMap { Path.kind(of: $0) == nil ? nil : $0 } ?? Path.resolve(written, from: document.folder)
        do {
            return try TextReader.contents(of: path, limit: 1 << 16).string
        } catch {
            throw fault(key, "names a file that cannot be read. \(error)")
        }
    }
}

extension JSON {
    /// What `read` makes of each element, or of this one value, unless it fails on any.
    fileprivate func each<Item>(_ read: (JSON) -> Item?) -> [Item]? {
        let elements = array ?? [self]
        let items = elements.compactMap(read)
        return items.count == elements.count ? items : nil
    }
}
