import BusbarJSON
import BusbarZeroMQ
import Testing

struct FrameCounterTests {
    private static func frame(flags: UInt8, _ body: [UInt8]) -> [UInt8] {
        guard body.count > 255 else { return [flags, UInt8(body.count)] + body }
        return [flags | 2] + withUnsafeBytes(of: UInt64(body.count).bigEndian, Array.init) + body
    }

    private static func frame(flags: UInt8, size: Int) -> [UInt8] {
        frame(flags: flags, .init(repeating: 7, count: size))
    }

    /// A counter that has been given a greeting and the frames, in pieces of that size.
    private func counter(mechanism: String = "NULL", piece: Int = 1 << 20, _ frames: [UInt8]...) -> FrameCounter {
        var greeting: [UInt8] = [0xFF, 0, 0, 0, 0, 0, 0, 0, 1, 0x7F, 3, 1] + repeatElement(0, count: 52)
        greeting.replaceSubrange(12..<12 + mechanism.count, with: mechanism.utf8)
        let stream = Bytes(greeting + frames.joined())
        var counter = FrameCounter()
        for start in stride(from: 0, to: stream.count, by: piece) {
            _ = counter.count(stream.slice(start..<min(start + piece, stream.count)))
        }
        return counter
    }

    @Test(arguments: [1, 7, 1 << 20])
    func `a message counts until its last frame, however it is cut up`(piece: Int) {
        let (long, empty) = (Self.frame(flags: 1, size: 1000), Self.frame(flags: 1, size: 0))
        #expect(counter(piece: piece, long, empty).arrivingBytes == 1000 + 2 * 96)
        #expect(counter(piece: piece, long, empty, Self.frame(flags: 0, size: 3)).arrivingBytes == 0)
    }

    @Test func `a heartbeat neither counts nor ends a message, and a command that claims more counts`() {
        let ping = Self.frame(flags: 4, [4] + Array("PING".utf8) + [0, 0])
        let pinged = counter(Self.frame(flags: 1, size: 10), ping)
        #expect(pinged.arrivingBytes == 106 && pinged.sendsHeartbeats)
        #expect(counter(Self.frame(flags: 5, size: 10)).arrivingBytes == 106)
    }

    @Test func `the greeting of ZeroMQ 3 is shorter`() {
        var old = FrameCounter()
        _ = old.count(
            Bytes(
                [0xFF, 0, 0, 0, 0, 0, 0, 0, 1, 0x7F, 1, 1] + Self.frame(flags: 0, size: 0)
                    + Self.frame(flags: 1, size: 100)))
        #expect(old.arrivingBytes == 196 && old.hasGreeted)
    }

    @Test func `under CURVE a message counts until it is taken`() {
        var encrypted = counter(mechanism: "CURVE", Self.frame(flags: 0, size: 100 + 33))
        #expect(encrypted.arrivingBytes == FrameCounter.cost(ofFrame: 100))
        encrypted.didTake(cost: FrameCounter.cost(ofFrame: 100), leavingAtMost: .max)
        #expect(encrypted.arrivingBytes == 0)
    }
}
