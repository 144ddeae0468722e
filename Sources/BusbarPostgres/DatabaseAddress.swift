import BusbarJSON
import CBusbarPostgres

/// Where a store is in PostgreSQL. It prints without its password.
package struct DatabaseAddress: Equatable, Sendable, CustomStringConvertible {
    let url: String
    package let schema: String
    package let description: String

    package static let defaultSchema = "busbar"
    package static let expectation =
        #"a URL that libpq accepts, such as "postgresql://busbar@db/busbar?sslmode=verify-full""#
    package static let schemaExpectation = "up to 63 lowercase letters, digits or _, starting with a letter"

    /// Fails without saying why, since libpq's reason would quote the URL.
    package init?(url: String, schema: String = defaultSchema) {
        guard url.hasPrefix("postgresql://") || url.hasPrefix("postgres://"), !url.utf8.contains(0),
            Self.isSchema(schema),
            let options = PQconninfoParse(url, nil)
        else { return nil }
        defer { PQconninfoFree(options) }
        var settings: [String: String] = [:]
        for option in sequence(first: options, next: { $0 + 1 }).prefix(while: { $0.pointee.keyword != nil }) {
            settings[String(cString: option.pointee.keyword)] = option.pointee.val.map { String(cString: $0) }
        }
        // An unescaped @ or / in a password would put part of it in the host, the port or the database's name.
        let isPortSound = settings["port"]?.utf8.allSatisfy { $0.isDigit || $0 == UInt8(ascii: ",") } ?? true
        guard isPortSound, settings["host"]?.contains("@") != true, settings["dbname"]?.contains("@") != true else {
            return nil
        }
        guard Self.choices.allSatisfy({ name, values in settings[name].map(values.contains) ?? true }) else {
            return nil
        }
        self.url = url
        self.schema = schema
        description = Self.withoutPasswords(url)
    }

    /// The settings that libpq takes any value for until it connects.
    private static let choices = [
        "sslmode": ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"],
        "gssencmode": ["disable", "prefer", "require"], "channel_binding": ["disable", "prefer", "require"],
        "target_session_attrs": ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"],
    ]

    /// The URL as it was given, in all else.
    private static func withoutPasswords(_ url: String) -> String {
        let scheme = url.prefix { $0 != "/" } + "//"
        var rest = url.dropFirst(scheme.count)
        var user = ""
        if let at = rest.prefix(while: { $0 != "/" }).firstIndex(of: "@") {
            user = rest[..<at].prefix { $0 != ":" } + "@"
            rest = rest[at...].dropFirst()
        }
        let place = rest.prefix { $0 != "?" }
        let options = rest.dropFirst(place.count + 1).split(separator: "&").filter { option in
            // A name that is percent-encoded could be that of a password too.
            let name = option.prefix { $0 != "=" }
            return !name.hasSuffix("password") && !name.contains("%")
        }
        return scheme + user + place + (options.isEmpty ? "" : "?" + options.joined(separator: "&"))
    }

    /// Only names that need no escapes are allowed, since a schema's name cannot be a statement's parameter.
    package static func isSchema(_ name: String) -> Bool {
        let letters = UInt8(ascii: "a")...UInt8(ascii: "z")
        return name.utf8.count <= 63 && name.utf8.first.map(letters.contains) == true
            && name.utf8.allSatisfy { letters.contains($0) || $0.isDigit || $0 == UInt8(ascii: "_") }
    }

    func table(_ name: String) -> String { "\"\(schema)\".\(name)" }
}
