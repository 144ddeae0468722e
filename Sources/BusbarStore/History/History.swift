import BusbarJSON

/// The terms in which a store has been led, oldest first. A term runs from one opening to the next.
///
/// A term's name is random, so a copy that is put back never repeats one. A reader's place is therefore in this history
/// exactly if its term is here, and reached its seq.
package struct History: MetaRow {
    struct Term {
        let name: Bytes
        /// The head when it began.
        let firstHead: Int64
    }

    static let name: Bytes = "history"

    /// How often the store is known or suspected to have been rewound.
    package internal(set) var rewinds: Int64 = 0
    /// Whether the commits of the latest term waited for a replica.
    var isReplicated = false
    private var terms: [Term] = []

    /// A reader that has been away for more terms than this is told that its place is gone.
    private static let termsKept = 1000

    init() {}

    init(from reader: inout BinaryReader) throws(StoreError) {
        rewinds = try reader.number()
        isReplicated = try reader.number() != 0
        while !reader.isAtEnd { terms.append(Term(name: try reader.field(), firstHead: try reader.number())) }
    }

    func encode(into buffer: inout Buffer) {
        buffer.append(number: rewinds)
        buffer.append(number: isReplicated ? 1 : 0)
        for term in terms {
            buffer.append(field: term.name)
            buffer.append(number: term.firstHead)
        }
    }

    /// The latest term, or nothing in a store that has none yet.
    package var term: Bytes { terms.last?.name ?? Bytes() }

    /// Whether the change `seq`, as a reader knew it in that term, is the one that this store has.
    package func contains(seq: Int64, ofTerm name: Bytes, head: Int64) -> Bool {
        guard let index = terms.lastIndex(where: { $0.name == name }) else { return false }
        return seq <= (index + 1 < terms.count ? terms[index + 1].firstHead : head)
    }

    /// The history with that term as its latest.
    func beginning(_ name: Bytes, at head: Int64) -> History {
        guard name != term else { return self }
        var next = self
        next.terms = terms.suffix(Self.termsKept - 1) + [Term(name: name, firstHead: head)]
        return next
    }
}
