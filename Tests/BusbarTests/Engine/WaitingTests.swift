import BusbarJSON
import Testing

@testable import BusbarEngine

/// The owners of what waits: for a moment, an entity, a worker or a topic.
struct WaitingTests {
    private final class Item {}

    @Test(arguments: 0..<5 as Range<UInt64>)
    func `alarms fire in order, unless they are cancelled`(seed: UInt64) {
        var random = SeededRandom(seed: seed)
        let queue = DeadlineQueue(now: 0)
        var fired: [Int] = []
        let alarms = (0..<300).map { number in queue.at(Int64(random.number(below: 100))) { fired.append(number) } }
        let cancelled = Set(alarms.indices.filter { _ in random.oneIn(3) })
        for number in cancelled.sorted() { queue.cancel(alarms[number]) }
        let expected = alarms.indices.filter { !cancelled.contains($0) }.sorted {
            (alarms[$0].moment, $0) < (alarms[$1].moment, $1)
        }
        queue.fireDue(at: 49)
        #expect(fired == expected.filter { alarms[$0].moment <= 49 })
        queue.fireDue(at: 99)
        #expect(fired == expected && queue.next == nil)
    }

    @Test(arguments: 0..<5 as Range<UInt64>)
    func `a claim holds its entities exactly when no earlier claim wants one of them`(seed: UInt64) throws {
        var random = SeededRandom(seed: seed)
        var locks = EntityLocks<Item>()
        var live: [(item: Item, keys: Set<Bytes>, claim: EntityLocks<Item>.Claim)] = []
        var holders: [Item] = []
        for round in 0..<600 {
            if round < 300, !random.oneIn(3) {
                let (item, keys) = (
                    Item(), Set((0...random.number(below: 3)).map { _ in Bytes("\(random.number(below: 9))") })
                )
                if keys.allSatisfy({ locks.claimCount(of: $0) == 0 }) { holders.append(item) }
                live.append((item, keys, locks.claim(Array(keys), for: item)))
            } else if !live.isEmpty {
                let ended = live.remove(at: random.number(below: live.count))
                locks.release(ended.claim)
                holders.removeAll { $0 === ended.item }
            }
            while let item = locks.nextGranted() { holders.append(item) }
            let first = live.indices.filter { index in
                live[..<index].allSatisfy { $0.keys.isDisjoint(with: live[index].keys) }
            }
            try #require(Set(holders.map(ObjectIdentifier.init)) == Set(first.map { ObjectIdentifier(live[$0].item) }))
        }
        #expect(locks.isEmpty)
    }

    @Test func `an item whose lease ends goes first, and all its tokens hold until it is removed`() {
        let deadlines = DeadlineQueue(now: 0)
        var tokens: [Bytes] = ["third", "second", "first"]
        let queue = LeaseQueue<Item>(deadlines: deadlines, makeToken: { tokens.removeLast() }, didOffer: {})
        let (slow, other) = (Item(), Item())
        let entry = queue.add(slow)
        _ = queue.add(other)
        #expect(queue.takeNext() === slow && queue.lease(entry, for: .seconds(1)) == "first")
        deadlines.fireDue(at: 1_000_000)
        #expect(queue.takeNext() === slow && queue.lease(entry, for: .seconds(1)) == "second")
        #expect(queue.item(under: "first") === slow && !queue.undoLease(under: "first"))
        #expect(queue.undoLease(under: "second") && entry.leases == 1 && queue.offeredCount == 2)
        queue.remove(entry)
        #expect(queue.item(under: "first") == nil && queue.takeNext() === other && queue.takeNext() == nil)
        #expect(deadlines.next == nil)
    }

    @Test func `a release is present while it asks or holds a lease, and for a lease after its last answer`() {
        let roster = WorkerRoster()
        let (old, new) = (WorkerRoster.Identity(name: "", release: 0), WorkerRoster.Identity(name: "b", release: 1))
        roster.beginRequest(of: new, wantsTasks: false, at: 0)
        roster.endRequest(of: new, wantsTasks: false, at: 0, lease: .microseconds(10))
        #expect(!roster.isSuperseded(old, at: 0))
        roster.beginRequest(of: new, wantsTasks: true, at: 0)
        #expect(roster.isSuperseded(old, at: 100) && !roster.isSuperseded(new, at: 100))
        roster.endRequest(of: new, wantsTasks: true, at: 100, lease: .microseconds(10))
        #expect(roster.highest(at: 109)?.leaves == 110)
        let endLease = roster.leases(of: new)()
        #expect(roster.isSuperseded(old, at: 200) && roster.json(at: 200).array?.map { $0["out"] } == [1])
        endLease()
        #expect(!roster.isSuperseded(old, at: 200))
    }

    @Test func `a topic wakes those that wait for a prefix of it, once`() {
        var index = TopicIndex<String>()
        for (serial, prefix) in ["kv/", "", "kv/a", "kv/ab", "counter/", "kv/"].enumerated() {
            index.insert("\(serial) \(prefix)", serial: serial, prefix: Bytes(prefix))
        }
        index.remove(serial: 0, prefix: "kv/")
        #expect(index.take(matching: "kv/a") == ["1 ", "5 kv/", "2 kv/a"])
        #expect(index.take(matching: "kv/a") == [])
        #expect(index.takeAll() == ["3 kv/ab", "4 counter/"] && index.isEmpty)
    }
}
