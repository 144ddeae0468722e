import BusbarJSON
import BusbarStore
import BusbarSystem
import Testing

@testable import BusbarDaemon

struct InputSpoolTests {
    /// What a daemon of 0.2.0 kept of one pushed command and one reading.
    private static func released() throws -> Bytes {
        try File(reading: ProjectTests.root + "/Tests/Stores/format-2/kept-inputs").readAll(limit: 1 << 10)
    }

    private func take(_ contents: Bytes) throws -> InputSpool.Contents? {
        let folder = try Path.makeTemporaryFolder(in: "/tmp", prefix: "busbar-spool-")
        defer { Path.remove(folder) }
        try File(writing: folder + "/inputs").write(contents)
        defer { #expect(Path.entries(of: folder).isEmpty) }
        return try InputSpool(path: folder + "/inputs").take { _, _ in }
    }

    @Test func `the inputs that a release has kept are read whole`() throws {
        let kept = try #require(try take(Self.released()))
        try #require(kept.inputs.map(\.source) == ["push", "rooms"])
        #expect(kept.place == ("cdc609fd695900f2cf38738214574dcb", 0))
        let (pushed, reading) = (kept.inputs[0].held, kept.inputs[1].held)
        #expect(pushed.request.command.text == "oven.heat" && pushed.request.id == "first")
        #expect(pushed.request.data.text == #"{"to": 180}"# && pushed.request.meta == #"{"by":"till"}"#)
        #expect(pushed.request.expect == 0 && pushed.request.expires == Timestamp(rfc3339: "2999-01-01T00:00:00Z"))
        #expect(pushed.keyField == nil && !pushed.keepsOnlyLatest)
        #expect(reading.request.key == "hall" && reading.keepsOnlyLatest)
        #expect(reading.keyField?.name == "room" && reading.keyField?.dataWithout.text == #"{"celsius":21}"#)
    }

    @Test func `any bytes under a right checksum are read or refused`() throws {
        let original = Array(try Self.released().slice(from: 8))
        var random = SeededRandom(seed: 1)
        var refusals = 0
        for _ in 0..<300 {
            var body = original
            for _ in 0...random.number(below: 3) {
                body[random.number(below: body.count)] = UInt8(random.number(below: 256))
            }
            let checksum = Buffer.build { $0.append(bigEndian: Bytes(body).checksum(), width: 8) }
            if (try? take(checksum + Bytes(body))) == nil { refusals += 1 }
        }
        #expect((1..<300).contains(refusals))
    }
}
