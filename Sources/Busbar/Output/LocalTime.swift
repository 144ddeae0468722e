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
    /// A member that is a time, for a table's cell.
    func localTime(_ name: String) -> String { Timestamp(rfc3339: Bytes(cell(name)))?.localText ?? cell(name) }
}
