import BusbarJSON

/// The moments at which an expression fires in a zone. Times are milliseconds since 1970.
///
/// | Local times that | With a star for the minute or hour | Otherwise |
/// |---|---|---|
/// | Are skipped | Do not fire | Fire once, at the jump |
/// | Come twice | Fire both times | Fire the first time |
package struct Cron {
    private let expression: CronExpression
    private let zone: Zone

    /// The rarest expression, a leap day on one day of the week, fires within 40 years.
    private static let horizonMinutes: Int64 = 41 * 366 * 1440
    /// No zone has moved its clocks by more than a day at once.
    private static let jumpSeconds: Int64 = 26 * 3600

    package init(_ expression: CronExpression, in zone: Zone) {
        self.expression = expression
        self.zone = zone
    }

    /// Fails if the zone has left the database since the two were checked.
    package init?(expression: Bytes, zone: Bytes) {
        guard let expression = try? CronExpression(expression.string), let zone = Zone(named: zone.string) else {
            return nil
        }
        self.init(expression, in: zone)
    }

    /// The first firing at or after a time, if there is one.
    package func next(from milliseconds: Int64) -> Int64? {
        let start = (max(milliseconds, 0) + 999) / 1000
        var minute = max((start + (offsets(around: start).min() ?? 0)) / 60, 0)
        var end = min(minute + Self.horizonMinutes, Timestamp.latest.milliseconds / 60_000 + 1440)
        var best = Int64.max
        // Where clocks go back, a later local time can be an earlier moment.
        while let match = expression.firstMatch(from: minute, through: end) {
            minute = match + 1
            let moments = zone.moments(ofLocal: match * 60)
            let firings =
                !expression.isFrequent ? [moments.first] : moments.count == 0 ? [] : [moments.first, moments.last]
            guard let firing = firings.first(where: { $0 >= start }), firing < best else { continue }
            best = firing
            end = (best + (offsets(around: best).max() ?? 0)) / 60
        }
        return best <= Timestamp.latest.milliseconds / 1000 ? best * 1000 : nil
    }

    /// The first five firings at or after a time.
    package func upcoming(from milliseconds: Int64) -> [Timestamp] {
        guard let first = next(from: milliseconds) else { return [] }
        return sequence(first: first) { next(from: $0 + 1) }.prefix(5).map(Timestamp.init(milliseconds:))
    }

    private func offsets(around moment: Int64) -> [Int64] {
        [moment - Self.jumpSeconds, moment, moment + Self.jumpSeconds].map(zone.offset)
    }
}
