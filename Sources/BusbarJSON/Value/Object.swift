extension JSON {
    /// An object's members, in the order that they were added. Names compare byte for byte.
    public struct Object: Sendable {
        private var members: [(name: String, value: JSON)] = []
        /// Each member's place, kept only once there are too many to search one by one.
        private var places: [Bytes: Int] = [:]

        private static let searchLimit = 16

        /// An object with no members.
        public init() {}

        /// An object of these members. Of two with one name, the later counts.
        public init(_ members: some Sequence<(String, JSON)>) {
            for (name, value) in members { self[name] = value }
        }

        /// The member of that name. Setting `nil` removes it, in time that grows with the object.
        public subscript(name: String) -> JSON? {
            get { place(of: name).map { members[$0].value } }
            set {
                switch (place(of: name), newValue) {
                case (let place?, let value?):
                    members[place].value = value
                case (nil, let value?):
                    members.append((name, value))
                    indexNewMembers()
                case (let place?, nil):
                    members.remove(at: place)
                    places = [:]
                    indexNewMembers()
                case (nil, nil):
                    break
                }
            }
        }

        private func place(of name: String) -> Int? {
            if places.isEmpty { return members.firstIndex { $0.name.hasSameBytes(as: name) } }
            return name.lend { places[$0] }
        }

        private mutating func indexNewMembers() {
            guard members.count > Self.searchLimit else { return }
            for place in places.count..<members.count { places[Bytes(members[place].name)] = place }
        }
    }
}

extension JSON.Object: RandomAccessCollection, Equatable {
    public var startIndex: Int { 0 }
    public var endIndex: Int { members.count }

    public subscript(place: Int) -> (name: String, value: JSON) { members[place] }

    public static func == (left: Self, right: Self) -> Bool {
        left.count == right.count && left.allSatisfy { right[$0.name] == $0.value }
    }
}
