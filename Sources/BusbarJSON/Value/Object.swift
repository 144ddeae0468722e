extension JSON {
    /// An object's members, in the order that they were added. Names compare byte for byte.
    public struct Object: Sendable {
        private var members: [(name: String, value: JSON)] = []
        /// Once there are too many members to search one by one, a hash table of their places, with -1 where it is
        /// free. A dictionary would need a copy of each name, since `String` does not compare bytes.
        private var places: [Int32] = []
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
                guard let written else { return search(for: name).place.map { members[$0].value } }
                return written.place(of: name).map(written.value)
            }
            set {
                if let old = written {
                    written = newValue.flatMap { old.setting(name, to: $0) }
                    guard written == nil else { return }
                    members = (0..<old.count).map { (old.name(at: $0), old.value(at: $0)) }
                    reindex()
                }
                let (place, slot) = search(for: name)
                switch (place, newValue) {
                case (let place?, let value?):
                    members[place].value = value
                case (nil, let value?):
                    members.append((name, value))
                    if 2 * members.count > places.count { reindex() } else { places[slot] = Int32(members.count - 1) }
                case (let place?, nil):
                    members.remove(at: place)
                    reindex()
                case (nil, nil):
                    break
                }
            }
        }

        /// The member's place, and the slot of the table that has it or is free for it.
        private func search(for name: String) -> (place: Int?, slot: Int) {
            if places.isEmpty { return (members.firstIndex { $0.name.hasSameBytes(as: name) }, 0) }
            var slot = name.lend { $0._rawHashValue(seed: 0) } & (places.count - 1)
            while places[slot] >= 0, !members[Int(places[slot])].name.hasSameBytes(as: name) {
                slot = (slot + 1) & (places.count - 1)
            }
            return (places[slot] < 0 ? nil : Int(places[slot]), slot)
        }

        private mutating func reindex() {
            guard members.count > Self.searchLimit else { return places.removeAll() }
            places = Array(repeating: -1, count: 4 << (Int.bitWidth - members.count.leadingZeroBitCount))
            for place in members.indices { places[search(for: members[place].name).slot] = Int32(place) }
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
