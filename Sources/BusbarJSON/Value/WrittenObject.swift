/// A wide object whose members stay in the text that it was read from, beside the few that have been set since.
///
/// Changing one member of thousands then costs one pass over the text and a copy, and no value for each of the others.
final class WrittenObject: Sendable {
    typealias Span = (name: Range<Int>, value: Range<Int>)

    /// The text, which is just what `Buffer` would write, and where its members are.
    private final class Index: Sendable {
        let text: Bytes
        let spans: [Span]
        private let places: MemberPlaces

        /// Fails if a name is repeated.
        init?(_ text: Bytes, spans: [Span]) {
            var places = MemberPlaces(roomFor: spans.count)
            for place in spans.indices {
                let name = text.unowned.slice(spans[place].name)
                guard places.insert(place, named: name, isNamedSo: { text.unowned.slice(spans[$0].name) == name })
                else {
                    return nil
                }
            }
            self.text = text.detached()
            self.spans = spans
            self.places = places
        }

        func place(of name: Bytes) -> Int? { places.find(name) { text.unowned.slice(spans[$0].name) == name } }
    }

    private let index: Index
    /// By place: the values that have been set, and those that would be costly to read again and again.
    private let values: [Int: JSON]
    /// The names of the members that come after the text's.
    private let addedNames: [String]
    private let edits: Int

    /// Each edit copies `values`.
    private static let editLimit = 16

    /// Fails unless the text is compact, and most of it is short and plain values.
    init?(_ text: Bytes, spans: [Span]) {
        var end = 0
        var costly: [Int] = []
        var costlyBytes = 0
        for place in spans.indices {
            let (name, value) = spans[place]
            guard name.lowerBound == end + 2, value.lowerBound == name.upperBound + 2 else { return nil }
            end = value.upperBound
            let kind = text.kind(at: value.lowerBound)
            guard kind == .object || kind == .array || value.count > 128 else { continue }
            costly.append(place)
            costlyBytes += value.count
        }
        guard end == text.count - 1, costlyBytes < text.count / 2, !text.hasBackslash,
            let index = Index(text, spans: spans)
        else { return nil }
        self.index = index
        values = Dictionary(
            uniqueKeysWithValues: costly.map { ($0, JSON(RawJSON(trusted: text.slice(spans[$0].value)))) })
        addedNames = []
        edits = 0
    }

    private init(_ old: WrittenObject, name: String, value: JSON) {
        let place = old.place(of: name)
        var values = old.values
        values[place ?? old.count] = value
        self.values = values
        index = old.index
        addedNames = old.addedNames + (place == nil ? [name] : [])
        edits = old.edits + 1
    }

    var count: Int { index.spans.count + addedNames.count }

    func place(of name: String) -> Int? {
        name.lend(to: index.place) ?? addedNames.firstIndex { $0.hasSameBytes(as: name) }.map { index.spans.count + $0 }
    }

    func name(at place: Int) -> String {
        place < index.spans.count
            ? index.text.slice(index.spans[place].name).string : addedNames[place - index.spans.count]
    }

    func value(at place: Int) -> JSON {
        values[place] ?? JSON(RawJSON(trusted: index.text.slice(index.spans[place].value)))
    }

    /// `nil` once it has had its share of edits.
    func setting(_ name: String, to value: JSON) -> WrittenObject? {
        edits < Self.editLimit ? WrittenObject(self, name: name, value: value) : nil
    }

    /// Whether the two are equal, if they were read from one text.
    func equals(_ other: WrittenObject) -> Bool? {
        guard index === other.index else { return nil }
        func isWithin(_ one: WrittenObject, _ two: WrittenObject) -> Bool {
            one.values.allSatisfy { place, value in two.place(of: one.name(at: place)).map(two.value) == value }
        }
        return self === other || isWithin(self, other) && isWithin(other, self)
    }

    func append(to buffer: inout Buffer) {
        let (text, spans) = (index.text, index.spans)
        var copied = 0
        for place in values.keys.sorted() where place < spans.count {
            buffer.append(text.slice(copied..<spans[place].value.lowerBound))
            buffer.append(value: value(at: place))
            copied = spans[place].value.upperBound
        }
        buffer.append(text.slice(copied..<text.count - 1))
        for place in spans.count..<count {
            buffer.append(",")
            buffer.append(quoted: name(at: place))
            buffer.append(":")
            buffer.append(value: value(at: place))
        }
        buffer.append("}")
    }
}
