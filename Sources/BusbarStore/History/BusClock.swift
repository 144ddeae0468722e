import BusbarJSON

/// One look at a machine's clocks.
package struct ClockSample: Sendable {
    /// Names the boot in which `uptime` counts.
    package let boot: Bytes
    /// Microseconds on a clock that never steps.
    package let uptime: Int64
    package let time: Timestamp

    package init(boot: Bytes, uptime: Int64, time: Timestamp) {
        self.boot = boot
        self.uptime = uptime
        self.time = time
    }
}

/// The three clocks of a store, which differ in how far they trust the machine's time of day.
///
/// | Clock | Follows a step of the machine's clock | Counts downtime across a reboot | Is for |
/// |---|---|---|---|
/// | `time` | Yes | Yes | What is shown, and timers for a time of day |
/// | `steady` | No | Yes, as the machine's clock tells it | Timers for a delay |
/// | `measured` | No | No | Forgetting ids, and pruning |
///
/// Within one boot, the uptime measures downtime for all three. From one machine to another, `steady` asks the
/// database's clock too, and believes whichever tells of less, so that a clock which is ahead ends no lease.
package final class BusClock {
    /// The time of day, as of the last `advance`.
    package private(set) var time: Timestamp
    /// Milliseconds that have certainly passed, from an arbitrary start.
    package private(set) var measured: Int64
    /// Whether the time of day was found behind where the last run left it.
    package let wasSetBack: Bool

    private let boot: Bytes
    private let origin: ClockRow.Origin
    private let databaseOffset: Int64?
    private var uptime: Int64
    /// How many milliseconds the time of day is ahead of each of the other two clocks.
    private var steadyLag: Int64
    private var measuredLag: Int64
    /// The uptime at which the clocks are next to be stored.
    private var nextSaving: Int64 = 0

    /// A smaller difference between the two clocks of the machine is taken for the noise of reading them.
    private static let noiseMicroseconds: Int64 = 3000
    private static let savingIntervalMicroseconds: Int64 = 600_000_000

    /// Goes on from the stored row, if there is one. `end` is the end of the journal.
    init(resuming row: ClockRow?, at sample: ClockSample, databaseOffset: Int64? = nil, end: Place) {
        let now = sample.time.milliseconds
        self.databaseOffset = databaseOffset
        boot = sample.boot
        uptime = sample.uptime
        time = sample.time
        guard let row else {
            let start = max(end.position == 0 ? now : min(now, end.milliseconds), 0)
            origin = ClockRow.Origin(position: end.position, milliseconds: start)
            measured = start
            measuredLag = now - start
            steadyLag = 0
            wasSetBack = false
            return
        }
        origin = row.origin
        let journaled = max(origin.plausible(end).milliseconds - row.measured, 0)
        let isSameBoot = !boot.isEmpty && boot == row.boot && uptime / 1000 >= row.uptime
        var certain = isSameBoot ? max(uptime / 1000 - row.uptime, journaled) : journaled
        if abs(now - row.time - certain) <= Self.noiseMicroseconds / 1000 { certain = max(now - row.time, journaled) }
        var estimates = isSameBoot ? [] : [now - row.time]
        if !isSameBoot, let databaseOffset, row.databaseTime > 0 {
            estimates.append(databaseOffset + uptime / 1000 - row.databaseTime)
        }
        let likely = estimates.filter { $0 >= certain }.min() ?? certain
        measured = row.measured + certain
        measuredLag = now - measured
        steadyLag = now - (row.steady + likely)
        wasSetBack = now < row.time + certain
    }

    /// The clock on which delays are counted.
    package var steady: Timestamp { Timestamp(microseconds: time.microseconds - steadyLag * 1000) }

    /// The time of day at which the steady clock shows so many milliseconds.
    package func time(ofSteady milliseconds: Int64) -> Timestamp { Timestamp(milliseconds: milliseconds + steadyLag) }

    /// The time of day at which the measured clock shows so many milliseconds.
    package func time(ofMeasured milliseconds: Int64) -> Timestamp {
        Timestamp(milliseconds: milliseconds + measuredLag)
    }

    /// Moves all three clocks on by what the uptime has gained.
    package func advance(to newUptime: Int64) {
        time.microseconds += newUptime - uptime
        uptime = newUptime
        measured = max(measured, time.milliseconds - measuredLag)
    }

    /// Follows the machine's clock, as read at the last `advance`. Returns how far that has stepped, if it has.
    func follow(_ machineTime: Timestamp) -> Duration? {
        let microseconds = machineTime.microseconds - time.microseconds
        guard abs(microseconds) > Self.noiseMicroseconds else { return nil }
        let step = microseconds / 1000
        time.microseconds += step * 1000
        steadyLag += step
        measuredLag += step
        nextSaving = 0
        return .milliseconds(step)
    }

    /// The row to store with the next commit, unless a recent one will do.
    func rowIfDue() -> ClockRow? { uptime >= nextSaving ? row : nil }

    var row: ClockRow {
        ClockRow(
            boot: boot, uptime: uptime / 1000, time: max(time.milliseconds, 0), steady: max(steady.milliseconds, 0),
            measured: measured, databaseTime: max(databaseOffset.map { $0 + uptime / 1000 } ?? 0, 0), origin: origin)
    }

    /// Hears that a commit has the row.
    func didSeal() { nextSaving = uptime + Self.savingIntervalMicroseconds }

    /// Hears that the last commit did not happen.
    func didNotCommit() { nextSaving = 0 }

    /// The place, with a stamp on the measured clock.
    func plausible(_ place: Place) -> Place { origin.plausible(place) }
}

/// What the clocks of a store showed at one moment, in milliseconds.
struct ClockRow: MetaRow {
    /// Where the measured clock began. Format 1 stamped the places up to there with the time of day.
    struct Origin {
        let position: Int64
        let milliseconds: Int64

        /// The place, without a stamp that a wrong clock has put in the future.
        func plausible(_ place: Place) -> Place {
            var place = place
            if place.position <= position { place.milliseconds = min(place.milliseconds, milliseconds) }
            return place
        }
    }

    static let name: Bytes = "clock"

    let boot: Bytes
    let uptime: Int64
    let time: Int64
    let steady: Int64
    let measured: Int64
    /// 0 if the store is no database's.
    let databaseTime: Int64
    let origin: Origin

    func encode(into buffer: inout Buffer) {
        buffer.append(field: boot)
        for number in [uptime, time, steady, measured, databaseTime, origin.position, origin.milliseconds] {
            buffer.append(number: number)
        }
    }
}

extension ClockRow {
    init(from reader: inout BinaryReader) throws(StoreError) {
        self.init(
            boot: try reader.field(), uptime: try reader.number(), time: try reader.number(),
            steady: try reader.number(), measured: try reader.number(), databaseTime: try reader.number(),
            origin: Origin(position: try reader.number(), milliseconds: try reader.number()))
    }
}
