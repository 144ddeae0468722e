/// Any JSON value. Numbers keep every digit, and objects keep their members' order.
///
/// Two values are equal regardless of member order and a number's spelling. Text compares byte for byte, so two
/// spellings of `é` differ here, although they are equal as `String`s.
public enum JSON: Sendable {
    case null
    case bool(Bool)
    case number(Number)
    case string(String)
    case array([JSON])
    case object(Object)

    /// Reads strict JSON (RFC 8259). Of two members with one name, the later counts.
    public init(parsing text: String) throws(JSONError) {
        self.init(try RawJSON(validating: Bytes(text)))
    }

    package init(_ raw: RawJSON) {
        switch raw.kind {
        case .null: self = .null
        case .bool: self = .bool(raw.bool == true)
        case .number: self = .number(Number(description: raw.text.string))
        case .string: self = .string(raw.string?.string ?? "")
        case .array: self = .array(raw.elements.map(JSON.init))
        case .object: self = .object(Object(raw))
        }
    }

    package init(_ integer: some BinaryInteger) {
        self = .number(Number(integer))
    }

    /// The member of that name, if this is an object that has one.
    public subscript(name: String) -> JSON? {
        get { object?[name] }
        set {
            var object = self.object ?? Object()
            self = .null
            object[name] = newValue
            self = .object(object)
        }
    }

    /// The value, if it is `true` or `false`.
    public var bool: Bool? { if case .bool(let value) = self { value } else { nil } }
    /// The value, if it is a whole number that fits.
    public var int: Int? { if case .number(let value) = self { value.int } else { nil } }
    /// The nearest `Double`, if the value is a number.
    public var double: Double? { if case .number(let value) = self { value.double } else { nil } }
    /// The text, if the value is a string.
    public var string: String? { if case .string(let value) = self { value } else { nil } }
    /// The elements, if the value is an array.
    public var array: [JSON]? { if case .array(let value) = self { value } else { nil } }
    /// The members, if the value is an object.
    public var object: Object? { if case .object(let value) = self { value } else { nil } }

    /// The members, of which anything but an object has none.
    package var members: [(name: String, value: JSON)] { Array(object ?? Object()) }
}

extension JSON: Equatable {
    public static func == (left: JSON, right: JSON) -> Bool {
        switch (left, right) {
        case (.null, .null): true
        case (.bool(let left), .bool(let right)): left == right
        case (.number(let left), .number(let right)): left == right
        case (.string(let left), .string(let right)): left.hasSameBytes(as: right)
        case (.array(let left), .array(let right)): left == right
        case (.object(let left), .object(let right)): left == right
        default: false
        }
    }
}

extension JSON: ExpressibleByBooleanLiteral, ExpressibleByIntegerLiteral, ExpressibleByFloatLiteral,
    ExpressibleByStringInterpolation, ExpressibleByArrayLiteral, ExpressibleByDictionaryLiteral
{
    public init(booleanLiteral value: Bool) { self = .bool(value) }
    public init(integerLiteral value: Int) { self.init(value) }
    public init(floatLiteral value: Double) { self = Number(value).map(JSON.number) ?? .null }
    public init(stringLiteral value: String) { self = .string(value) }
    public init(arrayLiteral elements: JSON...) { self = .array(elements) }
    public init(dictionaryLiteral members: (String, JSON)...) { self = .object(Object(members)) }
}

extension String {
    func hasSameBytes(as other: String) -> Bool {
        lend { mine in other.lend { $0 == mine } }
    }
}
