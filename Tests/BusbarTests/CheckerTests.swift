import BusbarJSON
import BusbarSoak
import Testing

/// The soak and the simulation are only as good as their checker, so it is fed the histories of broken daemons.
struct CheckerTests {
    private func violations(_ history: (inout Checker) -> Void) -> Set<Checker.Violation> {
        var checker = Checker()
        for id: Bytes in ["a", "b"] { checker.sent(id) }
        history(&checker)
        checker.finish(followers: [])
        return Set(checker.counts.keys)
    }

    @Test func `a sound history passes, whether the reply or the journal is seen first`() {
        let found = violations {
            $0.acknowledged("a", seq: 1)
            $0.add(["a", "b"])
            $0.acknowledged("b", seq: 2)
        }
        #expect(found == [])
    }

    @Test func `a reply before the sync shows as lost`() {
        let found = violations {
            $0.add(["a"], acknowledging: true)
            $0.acknowledged("b", seq: 2)
        }
        #expect(found == [.lost])
    }

    @Test func `ids forgotten at a restart show as doubled`() {
        #expect(violations { $0.add(["a", "b", "a"], acknowledging: true) }.contains(.doubled))
        let found = violations {
            $0.add(["a", "b"], acknowledging: true)
            $0.repeated("a", firstSeq: 1, reply: (["ok": true, "seq": 3] as JSON).raw)
        }
        #expect(found == [.doubled])
    }

    @Test func `an overtaken command is out of order, unless it was sent again`() {
        #expect(violations { $0.add(["b", "a"], acknowledging: true) } == [.outOfOrder])
        let found = violations {
            $0.sent("a")
            $0.add(["b", "a"], acknowledging: true)
        }
        #expect(found == [])
    }

    @Test(arguments: [(0, [.flow]), (1, []), (2, [.doubled, .flow])] as [(Int, Set<Checker.Violation>)])
    func `a follow-up must run exactly once`(times: Int, expected: Set<Checker.Violation>) {
        let found = violations { checker in
            checker.add(["a"], acknowledging: true)
            checker.journaled(
                ([
                    "seq": 2, "prev": 0, "plugin": "bank", "key": "x", "command": "bank.transfer", "id": "b",
                    "state": -5,
                ] as JSON).raw)
            checker.acknowledged("b", seq: 2)
            for time in 0..<times {
                let credit: JSON = [
                    "seq": JSON(3 + time), "prev": JSON(time * 3), "plugin": "bank", "key": "y", "cause": "b",
                    "state": JSON(5 + 5 * time),
                ]
                checker.journaled(credit.raw)
            }
        }
        #expect(found == expected)
    }

    @Test func `a rewound journal, a gap, a stray follower and silence are each caught`() {
        func after(_ fault: (inout Checker) -> Void) -> Set<Checker.Violation> {
            violations {
                $0.add(["a", "b"], acknowledging: true)
                fault(&$0)
            }
        }
        #expect(after { $0.reread(nil) } == [.lost])
        #expect(after { $0.journaled((["seq": 9, "plugin": "kv", "key": "k", "cause": "x"] as JSON).raw) } == [.feed])
        #expect(after { $0.finish(followers: [FeedDigest()]) } == [.feed])
        #expect(after { $0.sent("c") } == [.conduct])
    }

    @Test func `a group that skips a change, or hands one out early, is caught`() {
        let (first, second): (JSON, JSON) = (
            ["changes": [["key": "k", "seq": 1, "prev": 0]]], ["changes": [["key": "k", "seq": 2, "prev": 1]]]
        )
        var checker = GroupChecker()
        checker.journaled(key: "k", seq: 2)
        checker.delivered(first)
        #expect(checker.problems == [])
        checker.delivered(second)
        checker.handled(1, of: first)
        #expect(checker.problems.count == 1 && checker.unhandled != nil)
        checker.handled(1, of: second)
        #expect(checker.unhandled == nil)
    }
}

extension Checker {
    /// Journals one addition to one counter for each id.
    fileprivate mutating func add(_ ids: [String], acknowledging: Bool = false) {
        for id in ids {
            let seq = JSON(head + 1)
            journaled(
                ([
                    "seq": seq, "prev": JSON(head), "plugin": "counter", "key": "k", "id": .string(id),
                    "state": ["value": seq],
                ] as JSON).raw)
            if acknowledging { acknowledged(Bytes(id), seq: head) }
        }
    }
}
