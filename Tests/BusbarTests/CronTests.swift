import BusbarCron
import BusbarJSON
import Testing

struct CronTests {
    private func firings(_ expression: Bytes, in zone: Bytes = "Europe/Berlin", from time: Bytes) throws -> [String] {
        let start = try #require(Timestamp(rfc3339: time))
        let cron = try #require(Cron(expression: expression, zone: zone))
        return cron.upcoming(from: start.milliseconds).prefix(3).map { String($0.description.prefix(16)) }
    }

    @Test func `a time that is skipped fires at the jump, unless it has a star`() throws {
        #expect(
            try firings("30 2 * * *", from: "2026-03-28T00:00:00Z") == [
                "2026-03-28T01:30", "2026-03-29T01:00", "2026-03-30T00:30",
            ])
        #expect(
            try firings("30 * * * *", from: "2026-03-29T00:00:00Z") == [
                "2026-03-29T00:30", "2026-03-29T01:30", "2026-03-29T02:30",
            ])
    }

    @Test func `a time that comes twice fires once, unless it has a star`() throws {
        #expect(
            try firings("30 2 * * *", from: "2026-10-24T12:00:00Z") == [
                "2026-10-25T00:30", "2026-10-26T01:30", "2026-10-27T01:30",
            ])
        #expect(
            try firings("30 * * * *", from: "2026-10-25T00:00:00Z") == [
                "2026-10-25T00:30", "2026-10-25T01:30", "2026-10-25T02:30",
            ])
    }

    @Test func `a day of the month and a day of the week each suffice`() throws {
        #expect(
            try firings("0 0 13 * fri", in: "UTC", from: "2026-01-08T00:00:00Z") == [
                "2026-01-09T00:00", "2026-01-13T00:00", "2026-01-16T00:00",
            ])
    }

    @Test(arguments: ["", "* * * *", "60 * * * *", "* * 0 * *", "*/0 * * * *", "* * * foo *"])
    func `a malformed expression is refused`(text: String) {
        #expect(throws: CronExpression.Malformed.self) { try CronExpression(text) }
    }

    @Test(arguments: ["Mars/Olympus", "../passwd", "/etc/localtime", "posixrules", ""])
    func `only an IANA name is a zone`(name: String) {
        #expect(Zone(named: name) == nil)
    }
}
