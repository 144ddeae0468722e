extension JSON {
    /// An object's members, in the order that they were added. Names compare byte for byte.
    public struct Object: Sendable {
        private var members: [(name: String, value: JSON)] = []
        /// It has no room until there are too many members to search one by one.
        private var places = MemberPlaces()
        /// While this is set, it has all the members.
        private(set) var written: WrittenObject?

        private static let searchLimit = 16

        /// An object with no members.
        public init() {}

        /// An object of these members. Of two with one name, the later counts.
        public init(_ members: some Sequence<(String, JSON)>) {
            for (name, value) in members { self[name] = value }
        }

        init(_ raw: RawJSON) {
            guard raw.text.count >= 1024 else {
                members.reserveCapacity(4)
                for (name, value) in raw.members { self[name.string] = JSON(value) }
                return
            }
            var spans: [WrittenObject.Span] = []
            for span in Children(raw.text.unowned, of: .object) { spans.append(span) }
            if spans.count > 4 * Self.searchLimit { written = WrittenObject(raw.text, spans: spans) }
            guard written == nil else { return }
            for (name, value) in spans {
                self[raw.text.slice(name).unescaped().string] = JSON(RawJSON(trusted: raw.text.slice(value)))
            }
        }

        /// The member of that name. Setting `nil` removes it, in time that grows with the object.
        public subscript(name: String) -> JSON? {
            get {
                guard let written else { return place(of: name).map { members[$0].value } }
                return written.place(of: name).map(written.value)
            }
            set {
                if let old = written {
                    written = newValue.flatMap { old.setting(name, to: $0) }
                    guard written == nil else { return }
                    members = (0..<old.count).map { (old.name(at: $0), old.value(at: $0)) }
                    reindex()
                }
                switch (place(of: name), newValue) {
                case (let place?, let value?):
                    members[place].value = value
                case (nil, let value?):
                    members.append((name, value))
                    if members.count > places.room { reindex() } else { index(members.count - 1) }
                case (let place?, nil):
                    members.remove(at: place)
                    reindex()
                case (nil, nil):
                    break
                }
            }
        }

        private func place(of name: String) -> Int? {
            if places.room == 0 { return members.firstIndex { $0.name.hasSameBytes(as: name) } }
            return name.lend { places.find($0) { members[$0].name.hasSameBytes(as: name) } }
        }

        private mutating func reindex() {
            guard members.count > Self.searchLimit else {
                if places.room > 0 { places = MemberPlaces() }
                return
            }
            places = MemberPlaces(roomFor: 2 * members.count)
            for place in members.indices { index(place) }
        }

        private mutating func index(_ place: Int) {
            let name = members[place].name
            _ = name.lend { places.insert(place, named: $0) }
        }
    }
}

extension JSON.Object: RandomAccessCollection, Equatable {
    public var startIndex: Int { 0 }
    public var endIndex: Int { written?.count ?? members.count }

    public subscript(place: Int) -> (name: String, value: JSON) {
        written.map { ($0.name(at: place), $0.value(at: place)) } ?? members[place]
    }

    public static func == (left: Self, right: Self) -> Bool {
        guard left.count == right.count else { return false }
        if let other = right.written, let isEqual = left.written?.equals(other) { return isEqual }
        if left.written == nil, left.storage == right.storage { return true }
        // Mostly one is a changed copy of the other, with its members in the same order.
        return left.indices.allSatisfy { place in
            let (mine, theirs) = (left[place], right[place])
            return (mine.name.hasSameBytes(as: theirs.name) ? theirs.value : right[mine.name]) == mine.value
        }
    }

    /// Copies share it until one is changed.
    private var storage: UnsafeRawPointer? { members.withUnsafeBufferPointer { UnsafeRawPointer($0.baseAddress) } }
}
