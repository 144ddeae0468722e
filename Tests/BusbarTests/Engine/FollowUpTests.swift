import BusbarJSON
import Testing

@testable import BusbarEngine
@testable import BusbarStore

/// The owners of follow-ups' order, flows and timers.
struct FollowUpTests {
    private static func followUp(_ serial: UInt32, command: Bytes = "p.c", due: Int64 = 0) -> FollowUp {
        var followUp = FollowUp(
            ticket: Ticket(due: due, position: 1, serial: serial), id: "~", command: command, key: "k", data: "{}")
        followUp.flowPosition = 1
        return followUp
    }

    @Test func `a flow settles after its last step, and not between two`() {
        var flows = FlowTracker()
        let (first, second) = (Self.followUp(1), Self.followUp(2))
        flows.apply([.add(first)])
        let isWatched = flows.watch(1)
        flows.apply([.finish(first), .add(second)])
        let meanwhile = flows.takeStopped()
        #expect(isWatched && meanwhile == [] && !flows.isSettled(1))
        flows.apply([.park(second)])
        let stopped = flows.takeStopped()
        #expect(stopped == [1] && !flows.isSettled(1))
        flows.apply([.discard(second)])
        #expect(flows.isSettled(1))
    }

    @Test func `follow-ups keep their order within a pair, and go to an entity one at a time`() {
        var queue = FollowUpQueue()
        let quota = queue.quota(of: "p")
        let all = [(pair: 1, target: 1), (1, 1), (2, 1), (3, 2)].enumerated().map { serial, way in
            QueuedFollowUp(
                ticket: Self.followUp(UInt32(serial)).ticket, pair: UInt64(way.0), target: UInt64(way.1), quota: quota)
        }
        func drain() -> [UInt32] { Array(AnyIterator { queue.next()?.ticket.serial }) }
        for queued in all { queue.add(queued) }
        #expect(drain() == [0, 3])
        // The first has failed. It makes way at its entity, but not in its pair.
        queue.leaveTarget(all[0])
        #expect(drain() == [2])
        queue.leaveTarget(all[2])
        #expect(drain() == [])
        queue.leavePair(all[0])
        #expect(drain() == [1])
    }

    @Test func `the timers of a plugin without room hold up no other's, and are found once it has room`() throws {
        let rows = try Rows(store: MemoryStore(), hash: KeyedHash(key: "0123456789abcdef"), budget: 1 << 20)
        for (serial, command) in (["absent.c", "p.c", "absent.c", "p.c"] as [Bytes]).enumerated() {
            let timer = Self.followUp(UInt32(serial), command: command, due: Int64(serial + 1) * 100)
            rows.write(timer.ticket.key(in: .followUps), value: timer.row)
        }
        var index = TimerIndex(rows: rows, followsClock: false)
        func find(at now: Int64, without full: Bytes) throws -> [UInt32] {
            var found: [UInt32] = []
            let receiver = TimerIndex.Receiver(
                hasRoom: { $0 != full }, take: { found.append($0.ticket.serial) }, onDamage: { Issue.record($0) })
            try index.findDue(at: now, for: receiver)
            return found
        }
        #expect(try find(at: 350, without: "absent") == [1])
        #expect(
            index.hasFound(dueBy: 350, of: "p") && !index.hasFound(dueBy: 350, of: "absent") && index.nextLook == 400)
        #expect(try find(at: 400, without: "") == [0, 2, 3])
        #expect(try find(at: 500, without: "") == [])
    }

    @Test func `a schedule skips missed beats, and neither stops nor doubles when the clock is set back`() {
        let (hour, day): (Int64, Int64) = (3_600_000, 86_400_000)
        func every(_ interval: Int64, due: Int64) -> Recurrence? {
            var schedule = Self.followUp(0, due: due)
            schedule.everyMilliseconds = interval
            return Recurrence(of: schedule)
        }
        let now = day - hour
        #expect(every(10, due: 100)?.next(now: 135) == 140)
        #expect(every(1000, due: day + 1000)?.resumed(now: now) == now + 1000)
        #expect(every(day, due: day + day)?.resumed(now: now) == day + day)
    }
}
