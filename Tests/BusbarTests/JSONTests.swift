import BusbarJSON
import BusbarProtocol
import FoundationEssentials
import Testing

struct JSONTests {
    @Test(arguments: [
        "", "{", "[1,]", #"{"a":1,}"#, "01", "1.", "-", "+1", "nul", "[1 2]", #""\x""#, #""\ud800""#,
        #""\udc00\ud800""#,
        "\"a\tb\"", "{} x", "{1:2}", "NaN", "1e",
    ])
    func `text that is not JSON is refused with its offset`(text: String) {
        let error = #expect(throws: JSONError.self) { try JSON(parsing: text) }
        #expect(error?.description.hasPrefix("Invalid JSON at byte") == true)
    }

    @Test(
        arguments: [[0xC0, 0x80], [0xED, 0xA0, 0x80], [0xF4, 0x90, 0x80, 0x80], [0xE2, 0x82], [0x80]] as [[UInt8]])
    func `a string that is not UTF-8 is refused`(bytes: [UInt8]) {
        #expect(throws: JSONError.self) { try RawJSON(validating: Bytes([0x22] + bytes + [0x22])) }
    }

    @Test(
        arguments: [
            ("3.0", 3), ("1e2", 100), ("-0", 0), ("12000e-3", 12), ("-9223372036854775808", .min), ("3.5", nil),
            ("9223372036854775808", nil), ("1e99999999999999999999", nil),
        ] as [(String, Int?)])
    func `a number is an integer when it is whole and fits`(text: String, value: Int?) throws {
        #expect(try JSON(parsing: text).int == value)
    }

    @Test func `equality ignores spelling and order, but not a digit or a byte`() throws {
        #expect(try JSON(parsing: #"{"a":1.50,"b":"\u00e9"}"#) == JSON(parsing: #"{ "b": "é", "a": 15e-1 }"#))
        #expect(try JSON(parsing: "18446744073709551616") != JSON(parsing: "18446744073709551617"))
        #expect(JSON.string("\u{E9}") != JSON.string("e\u{301}"))
    }

    @Test(arguments: 0..<200 as Range<UInt64>)
    func `any value comes back from its text and from the coders`(seed: UInt64) throws {
        var random = SeededRandom(seed: seed)
        let value = Self.value(&random, depth: 0)
        #expect(try JSON(parsing: value.description) == value)
        #expect(try RawJSON(validating: Bytes(value.indented())).compacted().text == value.raw.text)
        #expect(try JSON(encoding: [value]).decode([JSON].self) == [value])
    }

    @Test(arguments: 0..<60 as Range<UInt64>)
    func `a wide object that is read behaves as one that is built, through any edits`(seed: UInt64) throws {
        var random = SeededRandom(seed: seed)
        let values: [JSON] = [1, 2.5, "é", true, .null, [1], ["a": [:]]] + (random.oneIn(5) ? ["\n"] : [])
        func value() -> JSON { values[random.number(below: values.count)] }
        var built = JSON.Object((0..<200).map { ("member \($0)", value()) })
        let text = JSON.object(built).description
        let spelled = [text, text, text.replacing(":", with: ": "), #"{"member 0":0,"# + text.dropFirst()]
        var read = try #require(try JSON(parsing: spelled[random.number(below: 4)]).object)
        let (first, firstBuilt) = (read, built)
        for _ in 0..<24 {
            try #require(JSON.object(read).description == JSON.object(built).description)
            try #require(read == built && read.map(\.name) == built.map(\.name))
            try #require((read == first) == (built == firstBuilt))
            let name = "member \(190 + random.number(below: 20))"
            try #require(read[name] == built[name])
            built[name] = random.oneIn(30) ? nil : random.oneIn(2) ? built[name] ?? 0 : value()
            read[name] = built[name]
        }
    }

    private static func value(_ random: inout SeededRandom, depth: Int) -> JSON {
        func text() -> String {
            (0..<random.number(below: 12)).map { _ in
                ["a", "\"", "\\", "\n", "\0", "é", "😀", " ", "}"][random.number(below: 9)]
            }.joined()
        }
        switch random.number(below: depth > 3 ? 5 : 7) {
        case 0: return .null
        case 1: return .bool(random.oneIn(2))
        case 2: return JSON(Int64(bitPattern: random.next()))
        case 3: return JSON(floatLiteral: Double(bitPattern: random.next()))
        case 4: return .string(text())
        case 5: return .array((0..<random.number(below: 5)).map { _ in value(&random, depth: depth + 1) })
        default:
            return .object(
                JSON.Object((0..<random.number(below: 24)).map { _ in (text(), value(&random, depth: depth + 3)) }))
        }
    }

    struct Basket: Codable, Equatable {
        enum Size: String, Codable, CaseIterable { case small, large }
        struct Line: Codable, Equatable {
            var count: UInt8
            var size: Size?
        }

        var lines: [Line] = []
        var due: Date?
        var price: Decimal?
        var tags: [String: Bool]?
    }

    @Test(arguments: [
        (#"{}"#, "data.lines is missing."),
        (#"{"lines":[{"count":1},{"count":256}]}"#, "data.lines[1].count must be a whole number from 0 to 255."),
        (#"{"lines":"x"}"#, "data.lines must be an array, not a string."),
        (#"{"lines":[{"count":1,"colour":2}]}"#, "data.lines[0].colour is not known."),
        (#"{"lines":[],"tags":{"a":true,"a":false}}"#, "data.tags.a is repeated."),
    ])
    func `a decoding error gives the path and what was expected`(text: String, message: String) throws {
        let json = try RawJSON(validating: Bytes(text))
        let error = #expect(throws: JSONError.self) {
            try ValueDecoder().decode(Basket.self, from: json, strict: true, root: "data")
        }
        #expect(error?.description == message)
    }

    @Test func `coders that are used again keep cases and containers apart`() throws {
        enum Event: Codable, Equatable {
            case movementEast(steps: Int)
            case movementWest(steps: Int)
            case group(members: [String: Int], inner: [Event])
        }
        let (encoder, decoder) = (ValueEncoder(isReused: true), ValueDecoder(isReused: true))
        let moves: [Event] = [.movementEast(steps: 1), .movementWest(steps: 2)]
        for event in moves + [.group(members: ["a\\": 1, "é": 2], inner: moves)] + moves {
            let (name, data) = try encoder.encodeCase(event)
            #expect(try decoder.decode(Event.self, case: name, data: data, strict: true) == event)
            #expect(throws: JSONError.self) {
                try decoder.decode(Event.self, case: name + "s", data: data, strict: true)
            }
        }
    }

    @Test func `dates and decimals are written as other languages expect`() throws {
        let basket = Basket(due: Date(timeIntervalSince1970: 1.5), price: Decimal(string: "19.99"))
        let json = try JSON(encoding: basket)
        #expect(json.description == #"{"lines":[],"due":"1970-01-01T00:00:01.500Z","price":19.99}"#)
        #expect(try json.decode(Basket.self) == basket)
        #expect(throws: JSONError.self) { try JSON(encoding: [Double.nan]) }
    }

    @Test func `a schema shows what the example leaves out`() {
        enum Event: Codable { case fill(basket: Basket) }
        let basket = SchemaProbe.schema(of: Event.self, case: "fill", example: ["basket": ["lines": []]])[
            "properties"]?["basket"]
        #expect(basket?["required"] == ["lines"])
        #expect(basket?["properties"]?["due"] == ["type": ["string", "null"], "format": "date-time"])
        #expect(
            basket?["properties"]?["lines"]?["items"]?["properties"]?["size"] == ["enum": ["small", "large", .null]])
    }

    @Test func `any time comes back from RFC 3339`() {
        var random = SeededRandom(seed: 1)
        for _ in 0..<2000 {
            let time = Timestamp(
                microseconds: .random(
                    in: Timestamp.earliest.microseconds...Timestamp.latest.microseconds, using: &random))
            #expect(Timestamp(rfc3339: Bytes(time.description)) == time)
        }
        #expect(Timestamp(rfc3339: "2000-03-01T01:30:00+01:30")?.milliseconds == 951_868_800_000)
        #expect(Timestamp(rfc3339: "2100-02-29T00:00:00Z") == nil)
    }

    @Test func `any duration or size comes back from its text`() {
        var random = SeededRandom(seed: 2)
        for _ in 0..<500 {
            let count = Int64(1 + random.number(below: 1000)) * [1, 1000, 1024, 3_600_000][random.number(below: 4)]
            #expect(Quantity.duration(Quantity.text(.milliseconds(count))) == .milliseconds(count))
            #expect(Quantity.size(Quantity.text(size: count)) == count)
        }
        #expect(["0s", "5", "-1s", "1e9d", "s"].compactMap(Quantity.duration) == [])
    }

    @Test func `text for a terminal or a log cannot steer it`() {
        #expect("a\u{1B}[2J\n\u{9B}".printable == #"a\u001b[2J\u000a\u009b"#)
    }

    @Test func `whole numbers are written as Swift writes them, at every length`() {
        var random = SeededRandom(seed: 9)
        let powers = sequence(first: 1 as Int64) { $0 <= .max / 10 ? $0 * 10 : nil }
        let scattered = (0..<20_000).map { _ in Int64(truncatingIfNeeded: random.next()) >> random.number(below: 64) }
        let numbers = powers.flatMap { [$0 - 1, $0, -$0] } + [.min, .max] + (0...10_000).map { $0 * 9999 } + scattered
        #expect(numbers.filter { number in Buffer.build { $0.append(decimal: number) }.string != "\(number)" } == [])
        let padded = [1, 3, 12].map { width in Buffer.build { $0.append(decimal: 42, width: width) } }
        #expect(padded == ["42", "042", "000000000042"])
    }

    @Test func `texts are equivalent exactly if their values are equal`() {
        let texts: [Bytes] = [
            "1", "1.0", "1.5", "15e-1", "2", "1e30", #""a""#, #""\u0061""#, "true", "false", "null", "[1]", "[1.0]",
            "[1,2]", "[ ]",
            #"{"a":1,"b":2}"#, #"{"b":2,"a":1}"#, #"{"a":3,"b":2,"a":1}"#, #"{"a":1,"b":[2]}"#, #"{"a":null}"#, "{}",
        ]
        for one in texts.map(RawJSON.init(trusted:)) {
            for other in texts.map(RawJSON.init(trusted:)) {
                #expect(one.isEquivalent(to: other) == (JSON(one) == JSON(other)), "\(one.text) and \(other.text)")
            }
        }
    }
}
