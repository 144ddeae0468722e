import BusbarJSON
import BusbarSystem
import BusbarZeroMQ

/// Keeps a number of commands in flight on one connection, each with a new id and a random key.
package enum Benchmark {
    package struct Load {
        let command: Bytes
        let data: RawJSON
        let keys: Int
        let window: Int
        let duration: Duration

        package init(command: Bytes, data: RawJSON, keys: Int, window: Int, duration: Duration) {
            self.command = command
            self.data = data
            self.keys = keys
            self.window = window
            self.duration = duration
        }
    }

    package struct Result {
        package var latencies = Latencies()
        package var failures = 0
        package var firstError: String?
        /// Successes per second.
        package var rate = 0.0
    }

    /// Returns `nil` if the daemon falls silent for longer than `timeout`.
    package static func run(
        _ load: Load, against endpoint: String, curve: (server: CurveKey, secret: CurveKey)?, timeout: Duration
    ) throws -> Result? {
        let socket = try Socket(dealerFor: endpoint, curve: curve, in: Context())
        try socket.connect(endpoint)
        var poller = Poller()
        poller.add(socket)

        var (result, random) = (Result(), SeededRandom(seed: .random(in: 0...UInt64.max)))
        var request = Buffer()
        let (began, end) = (SystemClock.uptime, Deadline(after: load.duration))
        var sent = 0
        repeat {
            // The envelope carries the time of sending, and comes back with the reply.
            let stamp = withUnsafeBytes(of: SystemClock.uptime) { Bytes(copying: $0) }
            for _ in 0..<(end.hasPassed && sent > 0 ? 0 : load.window - sent + result.latencies.count) {
                request.removeAll()
                write(load, to: &request, random: &random)
                socket.send(stamp, more: true)
                _ = request.lend { socket.send($0) }
                sent += 1
            }
            poller.wait(timeout)
            guard poller.isReady(0) else { return nil }
            let now = SystemClock.uptime
            while socket.receiveFrame() {
                let sentAt = socket.lendFrame {
                    $0.count == 8 ? $0.withUnsafeBytes { $0.loadUnaligned(as: Int64.self) } : now
                }
                result.latencies.add(microseconds: now - sentAt)
                guard socket.receiveFrame(), !socket.lendFrame(to: { $0.hasPrefix(#"{"ok":true"#) }) else { continue }
                result.failures += 1
                result.firstError = result.firstError ?? socket.frame.string
            }
        } while result.latencies.count < sent || !end.hasPassed
        result.rate = Double(sent - result.failures) * 1e6 / Double(SystemClock.uptime - began)
        return result
    }

    private static func write(_ load: Load, to request: inout Buffer, random: inout SeededRandom) {
        request.append("{")
        request.member("command", string: load.command)
        request.member("key", json: "\"bench-")
        request.append(decimal: Int64.random(in: 0..<Int64(load.keys), using: &random))
        request.append("\"")
        request.member("data", json: load.data.text)
        request.member("id", json: "\"")
        for _ in 0..<2 { request.append(decimal: random.next() >> 12, width: 16) }
        request.append("\"}")
    }
}
