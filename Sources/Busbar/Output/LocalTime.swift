import BusbarCron
import BusbarJSON
import Glibc

/// Times as a person at this machine reads and writes them.
extension Timestamp {
    /// Such as `2026-03-02 09:15:00.250 CET`.
    var localText: String {
        var (seconds, parts) = (time_t((Double(milliseconds) / 1000).rounded(.down)), tm())
        tzset()
        localtime_r(&seconds, &parts)
        let local = (self + .seconds(parts.tm_gmtoff)).description
        return
            "\(local.prefix(10)) \(local.dropFirst(11).prefix(12)) \(parts.tm_zone.map { String(cString: $0) } ?? "")"
    }

    /// Such as `Mon 2026-03-02 06:30 +01:00`.
    func text(in zone: Zone) -> String {
        let offset = zone.offset(at: milliseconds / 1000)
        let local = self + .seconds(offset)
        let weekday = ["Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed"][
            Int(max(local.milliseconds, 0) / 86_400_000 % 7)]
        let distance = Timestamp(milliseconds: abs(offset) * 1000).description.dropFirst(11).prefix(5)
        return
            "\(weekday) \(local.description.prefix(10)) \(local.description.dropFirst(11).prefix(5)) \(offset < 0 ? "-" : "+")\(distance)"
    }

    /// Reads a local `2026-03-02`, `2026-03-02 09:15` or `2026-03-02 09:15:00.250`.
    init?(local text: String) {
        let whole = text + (text.count == 10 ? " 00:00:00" : text.count == 16 ? ":00" : "")
        guard let asUTC = Timestamp(rfc3339: Bytes(whole + "Z")) else { return nil }
        var (seconds, parts) = (time_t((Double(asUTC.milliseconds) / 1000).rounded(.down)), tm())
        gmtime_r(&seconds, &parts)
        parts.tm_isdst = -1
        self = asUTC + .seconds(mktime(&parts) - seconds)
    }
}

extension JSON {
    /// A cron schedule's next firings, on the clocks of its zone if this machine knows that.
    func firings(in name: String) -> [String] {
        let zone = Zone(named: name)
        return (self["upcoming"]?.array ?? []).compactMap(\.string).map { text in
            zone.flatMap { Timestamp(rfc3339: Bytes(text))?.text(in: $0) } ?? text
        }
    }

    /// A member that is a time, for a table's cell.
    func localTime(_ name: String) -> String { Timestamp(rfc3339: Bytes(cell(name)))?.localText ?? cell(name) }
}
