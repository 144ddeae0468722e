import BusbarJSON
import BusbarProtocol
import Testing

/// What queries and indexes make of values.
struct QueryTests {
    private static func key(_ text: Bytes) -> Bytes { SortKey.of(RawJSON(trusted: text)) }

    @Test func `sort keys rise as values do, and none begins with another`() {
        let rising: [Bytes] = [
            "null", "false", "true", "-1e400", "-100", "-99.5", "-1", "-1e-400", "0", "1e-400", "0.5", "1", "1.5", "9",
            "10", "11", "100", "18446744073709551616", "1e400", #""""#, #""\u0000""#, #""\u0001""#, #""a""#,
            #""a\u0000""#, #""ab""#, #""é""#,
        ]
        for (lower, higher) in zip(rising, rising.dropFirst()) {
            #expect(Self.key(lower) < Self.key(higher) && !Self.key(higher).hasPrefix(Self.key(lower)), "\(lower)")
        }
    }

    @Test(arguments: [("100", "1e2"), ("1", "1.000"), ("0", "-0.0"), (#""a""#, #""\u0061""#), ("[1]", "null")])
    func `two spellings of a value have one sort key`(one: String, other: String) {
        #expect(Self.key(Bytes(one)) == Self.key(Bytes(other)))
    }

    @Test(
        arguments: [
            ("a.b", "2"), ("list.1.id", #""y""#), ("list.2", nil), (#"x\.y"#, "null"), ("a.c", nil), ("7", "true"),
            ("a.b.c", nil),
        ] as [(String, String?)])
    func `a path leads through members and elements, and to the later of two`(path: String, value: String?) throws {
        let text: Bytes = #"{"a":{"c":1}, "list":[{"id":"x"}, {"id":"y"}], "x.y":null, "7":true, "\u0061":{"b":2}}"#
        #expect(try #require(ValuePath(path)).value(in: RawJSON(trusted: text))?.text.string == value)
    }
}
