import BusbarJSON
import Testing

@testable import BusbarStore

extension ClockSample {
    /// The clocks of a machine whose uptime is so many milliseconds, and whose time of day is that plus `error`.
    static func at(_ milliseconds: Int64, error: Int64 = 0, boot: Bytes = "first") -> ClockSample {
        ClockSample(boot: boot, uptime: milliseconds * 1000, time: Timestamp(milliseconds: milliseconds + error))
    }
}

struct ClockTests {
    private static let start: Int64 = 100_000_000
    private static let hour: Int64 = 3_600_000
    private let clock = BusClock(resuming: nil, at: .at(start), databaseOffset: 7, end: Place())

    /// How far the steady and the measured clock have come, in a run that begins after `clock`'s.
    private func elapsed(at sample: ClockSample, databaseOffset: Int64? = nil) -> [Int64] {
        let next = BusClock(resuming: clock.row, at: sample, databaseOffset: databaseOffset, end: Place())
        return [next.steady.milliseconds - Self.start, next.measured - Self.start]
    }

    @Test(arguments: [hour, -hour])
    func `a step moves the time of day and no duration`(step: Int64) {
        #expect(clock.follow(Timestamp(milliseconds: Self.start + step)) == .milliseconds(step))
        clock.advance(to: (Self.start + 500) * 1000)
        #expect(clock.time.milliseconds == Self.start + step + 500)
        #expect(clock.steady.milliseconds == Self.start + 500 && clock.measured == Self.start + 500)
        #expect(clock.time(ofSteady: Self.start + 900).milliseconds == Self.start + step + 900)
    }

    @Test(arguments: [hour, 0, -hour])
    func `within one boot the uptime measures downtime`(error: Int64) {
        #expect(elapsed(at: .at(Self.start + 500, error: error)) == [500, 500])
    }

    @Test func `across a reboot downtime counts for delays, and nothing is forgotten for it`() {
        #expect(elapsed(at: .at(Self.start + 500, boot: "second")) == [500, 0])
        #expect(elapsed(at: .at(Self.start + 500, error: -Self.hour, boot: "second")) == [0, 0])
    }

    @Test(arguments: [hour, -hour])
    func `another machine's wrong clock is overruled by the database's`(error: Int64) {
        #expect(elapsed(at: .at(Self.start + 500, error: error, boot: "other"), databaseOffset: 7) == [500, 0])
    }
}
