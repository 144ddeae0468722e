import BusbarJSON
import Testing

@testable import BusbarStore

struct HistoryTests {
    private let history = History().beginning("a", at: 0).beginning("b", at: 10)

    private func isRewind(lineage: Bytes = "db/1/t", head: Int64 = 20, _ change: (inout Provenance) -> Void) -> Bool {
        var random = SeededRandom(seed: 1)
        var identity = Identity(entropy: &random, now: Timestamp(milliseconds: 0), lineage: "db/1/t")
        identity.store = "s"
        var replicated = history
        replicated.isReplicated = true
        var provenance = Provenance(lineage: lineage)
        change(&provenance)
        return provenance.suggestsRewind(of: identity, history: replicated, head: head)
    }

    @Test func `a place is in the history only as far as its term came`() {
        let places: [(Int64, Bytes)] = [(10, "a"), (11, "a"), (5, "b"), (20, "b"), (21, "b"), (0, "c")]
        #expect(
            places.map { history.contains(seq: $0, ofTerm: $1, head: 20) } == [true, false, true, true, false, false])
    }

    @Test func `a restart is no rewind, and a store that is behind its mark or a copy is`() {
        let mark = HighWaterMark(store: "s", term: "b", head: 20)
        #expect(!isRewind { $0.mark = mark })
        #expect(isRewind(head: 19) { $0.mark = mark })
        #expect(isRewind { $0.mark = HighWaterMark(store: "s", term: "lost", head: 15) })
        #expect(isRewind(lineage: "db/1/copy") { $0.mark = mark })
    }

    @Test func `a promoted replica is whole only to a daemon that knows how far it had to come`() {
        let watched = HighWaterMark(store: "s", term: "", head: 1)
        #expect(!isRewind(lineage: "db/2/t") { $0.mark = HighWaterMark(store: "s", term: "b", head: 20) })
        #expect(!isRewind(lineage: "db/2/t") { ($0.mark, $0.wasSeenReplicated) = (watched, true) })
        #expect(isRewind(lineage: "db/2/t") { $0.mark = watched })
        #expect(isRewind(lineage: "db/2/t") { _ in })
    }

    @Test func `a digest compares secret data only under its own key`() {
        let (digest, other) = (SecretDigest(key: SecretDigest.newKey()), SecretDigest(key: SecretDigest.newKey()))
        let data = RawJSON(trusted: #"{"user":"u","password":"swordfish"}"#)
        let stored = digest(data, id: "1")
        #expect(
            digest.compare(RawJSON(trusted: #"{"password":"swordfish", "user":"u"}"#), id: "1", with: stored) == .same)
        #expect(digest.compare(RawJSON(trusted: #"{"user":"u","password":"x"}"#), id: "1", with: stored) == .different)
        #expect(other.compare(data, id: "1", with: stored) == .unknown)
        #expect(digest(data, id: "2") != stored && other(data, id: "1") != stored)
    }
}
